"""Stain augmentation: random changes of colour in optical density, where the amounts of dyes add up.

All three channels are mixed, since Papanicolaou's stain has more than the two dyes of Macenko's method.
"""

import cv2
import numpy as np

# At strength 1, each change is drawn evenly from plus or minus these.
LOG_DARKNESS = 0.4  # how heavily the slide is stained
LOG_CHANNEL_GAIN = 0.25  # how much of each dye it took up
MIXING = 0.12  # the dyes' hues
OFFSET = 0.15  # the lamp and the white balance

LEVELS = 256
DENSITY_OF_LEVEL = -np.log(np.arange(1, LEVELS + 1, dtype=np.float32) / LEVELS)


def draw_stains(images: int, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Images × 3 × 4: affine maps from a pixel's optical densities to its new ones."""

    def within(limit: float, *shape: int) -> np.ndarray:
        return strength * limit * rng.uniform(-1, 1, (images, *shape))

    gain = np.exp(within(LOG_DARKNESS, 1, 1) + within(LOG_CHANNEL_GAIN, 3, 1))
    mixing = gain * np.eye(3) + within(MIXING, 3, 3)
    return np.concatenate([mixing, within(OFFSET, 3, 1)], axis=2).astype(np.float32)


def restain_on_host(images: np.ndarray, stains: np.ndarray) -> np.ndarray:
    """RGB uint8 images, of any height and width, in the colours that `draw_stains` planned."""
    restained = np.empty(images.shape, np.uint8)
    for image, stain, out in zip(images, stains, restained, strict=True):
        light = cv2.exp(cv2.transform(cv2.LUT(image, DENSITY_OF_LEVEL), -stain))
        cv2.addWeighted(light, LEVELS, light, 0, -1, out, cv2.CV_8U)  # rounds and clips in one pass
    return restained
