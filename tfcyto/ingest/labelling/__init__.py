"""`tfcyto label`: handing images to raters, and bringing their answers back into the manifest."""

from tfcyto.ingest.labelling.handing_out import hand_out
from tfcyto.ingest.labelling.merging import merge_answers

__all__ = ["hand_out", "merge_answers"]
