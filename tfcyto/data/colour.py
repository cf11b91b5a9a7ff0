"""Whether images have colour, and Reinhard's normalisation of a stain's colours."""

from collections.abc import Iterable

import cv2
import numpy as np

# In OpenCV's 8-bit L*a*b*: a mid purple. It is fixed, so no image of a study, tested or not, can change it.
TARGET_MEAN, TARGET_SPREAD = (166, 136, 120), (38, 7, 7)
MOST_GAIN = 3  # a channel with little spread is mostly noise
BLANK_SPREAD = 2
# A pixel has colour if its channels differ by this much, of 255. One cell on glass gives an image colour, and an
# arrow on a scan does not.
LEAST_TINT, COLOURED_PIXELS, GREY_IMAGES = 12, 0.02, 0.8


def are_grey(images: Iterable[np.ndarray]) -> bool:
    """Whether nearly all of these RGB uint8 images are grey."""
    shares = (np.mean(np.ptp(each[::4, ::4], axis=2) >= LEAST_TINT) for each in images)
    return bool(np.mean([share < COLOURED_PIXELS for share in shares]) >= GREY_IMAGES)


def reinhard(pixels: np.ndarray) -> np.ndarray:
    """Give an RGB uint8 image the target's mean and spread. Empty glass stays empty, and grey stays grey."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)
    mean, spread = (each.ravel() for each in cv2.meanStdDev(lab))
    if spread.max() < BLANK_SPREAD:
        return pixels
    gain = TARGET_SPREAD / np.maximum(spread, np.divide(TARGET_SPREAD, MOST_GAIN))
    levels = np.arange(256)[:, None]
    table = np.round((levels - mean) * gain + TARGET_MEAN).clip(0, 255).astype(np.uint8)
    if not spread[1:].any():
        table[:, 1:] = levels
    return cv2.cvtColor(cv2.LUT(lab, table[None]), cv2.COLOR_Lab2RGB)


def describe_reinhard() -> str:
    """How to do what `reinhard` does, for someone who runs an exported model without tfcyto."""
    return (
        "Then convert the uint8 image with cv2.COLOR_RGB2Lab, and take each channel's mean and standard "
        f"deviation (SD) with cv2.meanStdDev. If all three SDs are below {BLANK_SPREAD}, keep the RGB image as it "
        f"was. Otherwise subtract the means, multiply by {TARGET_SPREAD} / SD but by at most {MOST_GAIN}, add "
        f"{TARGET_MEAN}, round, clip to uint8 and convert back with cv2.COLOR_Lab2RGB. If the SDs of a and b are "
        "both 0, change L only."
    )
