"""From the network's two maps to the places of nuclei. The settings were chosen on CRIC's validation part."""

import cv2
import numpy as np

from tfcyto.ingest.nuclei.architecture import MAP_STRIDE

# In the detector's pixels.
SMOOTHING, PEAK_REACH, NUCLEUS_REACH = 1.0, 3, 6
LEAST_HEIGHT = 0.05
RARE_ODDS = np.e  # how much a rare kind of nucleus, such as an abnormal one, raises the odds of being kept


def nuclei_in(logits: np.ndarray) -> np.ndarray:
    """A float32 row of x, y and a score from 0 to 1 for each possible nucleus."""
    heights, rarity = (0.5 + 0.5 * np.tanh(logits[..., each] / 2) for each in (0, 1))
    heights = cv2.resize(heights, None, fx=MAP_STRIDE, fy=MAP_STRIDE, interpolation=cv2.INTER_CUBIC)
    heights = cv2.GaussianBlur(heights, (0, 0), SMOOTHING)
    peaks = _peaks(heights, PEAK_REACH)
    # The peaks of touching nuclei merge into a ridge. What stays high away from its top is another nucleus.
    for x, y in peaks[:, :2].astype(int).tolist():
        cv2.circle(heights, (x, y), NUCLEUS_REACH, (0,), cv2.FILLED)
    x, y, height = np.concatenate([peaks, _peaks(heights, NUCLEUS_REACH)]).T
    height = height.clip(max=1)
    favoured = height * RARE_ODDS ** rarity[y.astype(int) // MAP_STRIDE, x.astype(int) // MAP_STRIDE]
    return np.column_stack([x, y, favoured / (favoured + 1 - height)]).astype(np.float32)


def _peaks(heights: np.ndarray, reach: int) -> np.ndarray:
    """The x, y and height of each local maximum. The pixels next to it move it by up to half a pixel."""
    highest = cv2.dilate(heights, np.ones((2 * reach + 1,) * 2, np.uint8))
    rows, columns = np.divmod(
        np.flatnonzero((heights >= highest) & (heights > LEAST_HEIGHT)), heights.shape[1]
    )
    top = heights[rows, columns]

    def to_vertex(down: int, across: int) -> np.ndarray:
        """Of the parabola through the maximum and its two neighbours."""
        before, after = (
            heights.flat[
                np.ravel_multi_index((rows + side * down, columns + side * across), heights.shape, "clip")
            ]
            for side in (-1, 1)
        )
        return (0.5 * (after - before) / (2 * top - before - after + 1e-9)).clip(-0.49, 0.49)

    return np.column_stack([columns + 0.5 + to_vertex(0, 1), rows + 0.5 + to_vertex(1, 0), top])
