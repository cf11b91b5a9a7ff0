"""CT scans to slices: `series` finds the scans, `patients` says whose they are, and `windowing` draws them."""

from typing import TYPE_CHECKING

from tfcyto.lazy import lazy_names

if TYPE_CHECKING:
    from tfcyto.ingest.slicing.converting import slice_scans as slice_scans

__getattr__ = lazy_names(__name__, slice_scans="converting")
