"""Parts for your own Keras 3 code, on TensorFlow or JAX.

Import this package before `keras.saving.load_model`, so that Keras knows tfcyto's layers and models.
"""

from tfcyto.keras.data import Fold, dataset, folds
from tfcyto.keras.maps import gradcam
from tfcyto.keras.sam import SAMModel
from tfcyto.keras.schedule import WarmupStepDecay
from tfcyto.models import transformer as _transformer  # noqa: F401  (registers the layers of saved ViTs)
from tfcyto.models.gabor import GaborConv2D
from tfcyto.models.pooling_layers import GatedAttentionPooling, MeanPooling, TopKPooling

__all__ = [
    "Fold",
    "GaborConv2D",
    "GatedAttentionPooling",
    "MeanPooling",
    "SAMModel",
    "TopKPooling",
    "WarmupStepDecay",
    "dataset",
    "folds",
    "gradcam",
]
