"""Grad-CAM (Selvaraju et al.): the parts of an image that raised a class's score."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfcyto.data.images import preprocess
from tfcyto.data.overlay import is_empty, overlay

if TYPE_CHECKING:
    from tfcyto.models.saved import SavedModel

__all__ = ["gradcam", "is_empty", "overlay"]


def gradcam(
    saved_model: "SavedModel",
    images: Sequence[np.ndarray],
    class_index: int | Sequence[int] | np.ndarray,
    layer: str | None = None,
) -> np.ndarray:
    """Raw maps on the layer's grid, for images as `read_image` gives them. `Predictor.gradcam` serves ensembles."""
    from tfcyto.inference.engine import Engine

    engine = Engine(saved_model.model)
    prepared = np.stack([preprocess(image, saved_model.card.preprocessing) for image in images])
    return engine.gradcam(
        engine.present_weights(), prepared, np.broadcast_to(class_index, len(images)), layer
    )
