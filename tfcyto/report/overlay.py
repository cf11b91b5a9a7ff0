"""Drawing a Grad-CAM map over its image, for `gradcam`, screening and the report alike."""

import cv2
import numpy as np

OPACITY = 0.55


def is_empty(raw_map: np.ndarray) -> bool:
    """Whether nothing in the image speaks for the class. Scaling such a map up would only show noise."""
    return not raw_map.max() > 1e-12


def overlay(image: np.ndarray, raw_map: np.ndarray) -> np.ndarray:
    """The map over the image, at the image's size, scaled to its own peak. Where it is 0 the image is clear."""
    if is_empty(raw_map):
        return image
    heat = _resized(raw_map / raw_map.max(), image.shape)
    share = OPACITY * np.minimum(1, 3 * heat)
    return cv2.blendLinear(_colours(heat), image, share, 1 - share)


def scaled_to_image(raw_map: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The map at an image's height and width, from 0 to 1."""
    heat = _resized(raw_map, shape)
    return np.zeros_like(heat) if is_empty(heat) else heat / heat.max()


def colour_bar(width: int = 160, height: int = 12) -> np.ndarray:
    """The overlay's colours, from 0 on the left to a map's peak."""
    return _colours(np.tile(np.linspace(0, 1, width), (height, 1)))


def _colours(heat: np.ndarray) -> np.ndarray:
    # Viridis is even in lightness, so it reads the same in grey print and with colour blindness.
    colours = cv2.applyColorMap(cv2.convertScaleAbs(heat, alpha=255), cv2.COLORMAP_VIRIDIS)
    return cv2.cvtColor(colours, cv2.COLOR_BGR2RGB)


def _resized(raw_map: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(raw_map.astype(np.float32), shape[1::-1])
