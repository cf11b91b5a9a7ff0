"""Grad-CAM maps for a user's own model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfcyto.errors import UserError
from tfcyto.iterables import in_batches
from tfcyto.report.overlay import scaled_to_image
from tfcyto.runtime import backend
from tfcyto.runtime.gradcam import GradCam
from tfcyto.runtime.model import SMALLEST_BATCH, call_padded

BATCH_SIZE = 16


def gradcam(
    model: keras.Model,
    images: Any,
    layer: str | keras.Layer | None = None,
    *,
    class_index: int | Sequence[int] | np.ndarray | None = None,
) -> np.ndarray:
    """Shows which parts of each image raised the model's score for a class (Grad-CAM; Selvaraju et al. 2017).

    Args:
        model: Any Keras image classifier, also a `SAMModel` or one with a nested backbone. It may end in
            logits, a softmax or a sigmoid.
        images: An array of N × height × width × channels, exactly as you would give it to `model.predict`.
            A batch `(images, labels)` from a `tf.data` pipeline also works.
        layer: The layer to look at, or its name. By default this is the last convolutional map with at
            least 4 × 4 cells. In a transformer it is the tokens that enter the last attention layer.
        class_index: The class to explain, for all images or for each. By default, the predicted class.
            A model with one sigmoid output has the classes 0 and 1.

    Returns:
        An array of N × height × width. Each map has the size of its image, and runs from 0 to 1. A map is
        all zeros if nothing in the image speaks for the class.

    Example:
        >>> import keras
        >>> import numpy as np
        >>> from tfcyto.keras import gradcam
        >>> model = keras.Sequential([
        ...     keras.Input((32, 32, 3)),
        ...     keras.layers.Conv2D(8, 3, activation="relu"),
        ...     keras.layers.GlobalAveragePooling2D(),
        ...     keras.layers.Dense(2, "softmax"),
        ... ])
        >>> gradcam(model, np.random.rand(5, 32, 32, 3)).shape
        (5, 32, 32)
    """
    images = _as_array(images)
    explainer = GradCam(model, images.shape[1:])
    found = explainer.find_layer(layer)
    classes = _classes(class_index, len(images), explainer.classes)

    def explain(batch: tuple[Any, Any]) -> Any:
        return explainer.maps(found, ops.cast(batch[0], "float32"), batch[1])

    batches = zip(in_batches(images, BATCH_SIZE), in_batches(classes, BATCH_SIZE), strict=True)
    raw_maps = call_padded(backend.compiled_for_few_calls(explain), batches, SMALLEST_BATCH)
    return np.stack([scaled_to_image(raw, images.shape[1:3]) for batch in raw_maps for raw in batch])


def _as_array(images: Any) -> np.ndarray:
    if hasattr(images, "as_numpy_iterator"):
        # A data set may shuffle, so its maps could not be matched to its images.
        raise UserError(
            "gradcam takes one batch of images, not a whole data set. Use `for batch in dataset:`."
        )
    is_batch = isinstance(images, tuple) and images and np.ndim(images[0]) == 4
    images = np.asarray(images[0] if is_batch else images)
    if images.ndim != 4 or not len(images):
        raise UserError(
            f"gradcam needs images as N × height × width × channels, but their shape is {images.shape}. "
            "For one image, pass image[None]."
        )
    return images


def _classes(class_index: Any, images: int, classes: int) -> np.ndarray:
    if class_index is None:
        return np.full(images, -1, np.int32)
    wanted = np.ravel(class_index)
    if len(wanted) not in (1, images) or not np.isin(wanted, range(classes)).all():
        raise UserError(
            f"class_index must be a number from 0 to {classes - 1}, or one such number for each of the "
            f"{images} images, but it is {class_index}."
        )
    return np.broadcast_to(wanted, images).astype(np.int32)
