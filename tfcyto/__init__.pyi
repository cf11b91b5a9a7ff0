# The public names. `__init__.py` reads this file, and imports each name when it is first used.
from . import keras as keras
from .analysis.compare import compare as compare
from .audit.run import audit_data as audit_data
from .data.cache import cache_entries as cache_entries
from .data.cache import prune_cache as prune_cache
from .data.images import read_image as read_image
from .errors import TfcytoWarning as TfcytoWarning
from .errors import UserError as UserError
from .events import Event as Event
from .inference.embedding.run import embed as embed
from .inference.export import export_model as export_model
from .inference.overlays import gradcam as gradcam
from .inference.overlays import list_layers as list_layers
from .inference.predict import predict as predict
from .inference.predictor import load_predictor as load_predictor
from .inference.screening import screen_slides as screen_slides
from .inference.severity import score_severity as score_severity
from .ingest.labelling import hand_out as hand_out
from .ingest.labelling import merge_answers as merge_answers
from .ingest.slicing import slice_scans as slice_scans
from .ingest.tiling import preview_slides as preview_slides
from .ingest.tiling import tile_slides as tile_slides
from .models.listing import list_networks as list_networks
from .report.study import write_report as write_report
from .rounds.finding import hand_out_round as hand_out_round
from .rounds.reviewing import hand_out_review as hand_out_review
from .study import dry_run as dry_run
from .study import external as external
from .study import kfold as kfold
from .study import train as train
from .study.template import write_study_file as write_study_file
from .training.detector.run import train_detector as train_detector

__version__: str
