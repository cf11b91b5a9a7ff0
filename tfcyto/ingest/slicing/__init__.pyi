from .converting import slice_scans as slice_scans
