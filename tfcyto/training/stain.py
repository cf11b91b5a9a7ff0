"""Stain augmentation: random changes of colour in optical density, where the amounts of dyes add up.

All three channels are mixed, since Papanicolaou's stain has more than the two dyes of Macenko's method.

A *stain* here is 3 × 5 numbers. They give a pixel's three new densities from its three old ones, the number 1,
and the mean density of its image.
"""

import cv2
import numpy as np

# At strength 1, `draw_dyes` takes each change evenly from plus or minus these.
LOG_DARKNESS = 0.4  # how heavily the slide is stained
LOG_CHANNEL_GAIN = 0.25  # how much of each dye it took up
MIXING = 0.12  # the dyes' hues
OFFSET = 0.15  # the white balance
# A study's recipe. Cameras differ more in contrast and light than dyes do in hue, and hue helps a diagnosis.
DYE_STRENGTH, LOG_CONTRAST, LIGHT = 0.4, 0.7, 0.3
# Of the images. The others keep the laboratory's own colours, so that those are learnt too.
CHANGED_SHARE = 0.5

TERMS = 5
LEVELS = 256
DENSITY_OF_LEVEL = -np.log(np.arange(1, LEVELS + 1, dtype=np.float32) / LEVELS)


def draw_dyes(images: int, strength: float, rng: np.random.Generator) -> np.ndarray:
    """A stain for each image, as from other amounts and hues of the dyes."""

    def within(limit: float, *shape: int) -> np.ndarray:
        return strength * limit * rng.uniform(-1, 1, (images, *shape))

    gain = np.exp(within(LOG_DARKNESS, 1, 1) + within(LOG_CHANNEL_GAIN, 3, 1))
    mixing = gain * np.eye(3) + within(MIXING, 3, 3)
    return np.concatenate([mixing, within(OFFSET, 3, 1), np.zeros((images, 3, 1))], axis=2, dtype=np.float32)


def draw_stains(images: int, strength: float, rng: np.random.Generator) -> np.ndarray:
    """For `train.augment.stain`: a new contrast about the image's mean, a new brightness, and then new dyes."""
    stains = draw_dyes(images, DYE_STRENGTH * strength, rng)
    contrast = np.exp(strength * LOG_CONTRAST * rng.uniform(-1, 1, (images, 1)))
    of_grey = stains[:, :, :3].sum(axis=2)
    stains[:, :, :3] *= contrast[:, :, None]
    stains[:, :, 3] += of_grey * strength * LIGHT * rng.uniform(-1, 1, (images, 1))
    stains[:, :, 4] = of_grey * (1 - contrast)
    stains[rng.random(images) >= CHANGED_SHARE] = np.eye(3, TERMS)
    return stains


def restain_on_host(images: np.ndarray, stains: np.ndarray) -> np.ndarray:
    """RGB uint8 images, of any height and width, each in its stain."""
    restained = np.empty(images.shape, np.uint8)
    for image, stain, out in zip(images, stains, restained, strict=True):
        density, affine = cv2.LUT(image, DENSITY_OF_LEVEL), -stain[:, :4]
        affine[:, 3] -= stain[:, 4] * np.mean(cv2.mean(density)[:3])
        light = cv2.exp(cv2.transform(density, affine))
        cv2.addWeighted(light, LEVELS, light, 0, -1, out, cv2.CV_8U)  # rounds and clips in one pass
    return restained
