"""Running a detector over the occupied parts of a slide, one small window at a time."""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
import shapely

from tfcyto.ingest.encoding import resized
from tfcyto.ingest.tiling.survey import Survey
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.parallel import in_parallel
from tfcyto.progress import track

if TYPE_CHECKING:
    from tfcyto.ingest.nuclei.detector import Detector

# Windows are made of whole squares of this many of the detector's pixels. So every window is resampled in the
# same way, and meets the network's strides in the same way.
SQUARE = 16
# The side of the largest window. With its margin, it just goes through the detector in one piece.
REGION_SQUARES = 52
# In the detector's pixels. Two windows may place a nucleus on their border a little differently. So each also
# reports those just beyond its border, and two reports that are this close count once.
SLACK, SAME_NUCLEUS = 3, 4


class Window(NamedTuple):
    column: int
    row: int
    owned: np.ndarray  # rows × columns: the squares whose nuclei this window reports


class NucleusSearch:
    def __init__(self, detector: "Detector", reader: TileReader, survey: Survey) -> None:
        self._detector, self._reader, self._survey = detector, reader, survey
        self._level = reader.coarsest_level(detector.mpp)
        downsample = reader.slide.downsamples[self._level]
        self._stored_side = max(1, round(SQUARE * detector.mpp / (reader.slide_mpp * downsample)))
        self._side = self._stored_side * downsample  # of a square, in level-0 pixels
        self._margin = math.ceil(detector.margin / SQUARE)

    def run(self, name: str, workers: int | None, region: int = REGION_SQUARES) -> np.ndarray:
        """A row for each nucleus: x and y in level-0 pixels, and the detector's score."""
        windows = list(self._windows(self._occupied(), region))
        results = in_parallel(self._find, windows, workers)
        with closing(results), closing(track(results, f"{name}: finding cells", len(windows))) as done:
            found = np.concatenate([np.zeros((0, 4)), *done])
        found = _once_each(found, SAME_NUCLEUS * self._side / SQUARE)
        return found[self._reader.slide.contains(found[:, :2])]

    def _occupied(self) -> np.ndarray:
        """The squares that touch an occupied spot of the survey."""
        occupied, ratio = self._survey.occupied_spots(), self._side / self._survey.spot_side
        width, height = self._reader.slide.bounds[2:]
        for length in (height, width):
            edges = np.minimum(ratio * np.arange(math.ceil(length / self._side) + 1), len(occupied))
            before = np.pad(occupied, ((1, 0), (0, 0))).cumsum(axis=0, dtype=np.int32)
            occupied = (before[np.ceil(edges[1:]).astype(int)] > before[edges[:-1].astype(int)]).T
        return occupied

    def _windows(self, occupied: np.ndarray, region: int) -> Iterator[Window]:
        """In each region, a window for each island of occupied squares, or one for all if that is less work."""
        for row, column in itertools.product(*(range(0, side, region) for side in occupied.shape)):
            if not (part := occupied[row : row + region, column : column + region].astype(np.uint8)).any():
                continue
            _, islands, stats, _ = cv2.connectedComponentsWithStats(part)
            boxes, whole = stats[1:, :4], cv2.boundingRect(part)
            if (boxes[:, 2:] + 2 * self._margin).prod(axis=1).sum() >= np.add(
                whole[2:], 2 * self._margin
            ).prod():
                islands, boxes = part, np.array([whole])
            for number, (x, y, width, height) in enumerate(boxes.tolist(), 1):
                yield Window(column + x, row + y, islands[y : y + height, x : x + width] == number)

    def _find(self, window: Window) -> np.ndarray:
        """x, y, score, and 1 if the nucleus is in one of the window's own squares."""
        owned = np.pad(window.owned, self._margin)
        corner = self._survey.origin + (np.array(window[:2]) - self._margin) * self._side
        squares = np.array(owned.shape[::-1])
        place = [*corner.round().astype(int).tolist(), *(squares * self._stored_side).tolist()]
        pixels = self._reader.read_pixels(self._level, *place)
        found = self._detector.find(resized(pixels, *(squares * SQUARE).tolist()))

        def is_owned(shift: tuple[int, ...]) -> np.ndarray:
            columns, rows = ((found[:, :2] + shift) // SQUARE).astype(int).clip(0, squares - 1).T
            return owned[rows, columns]

        is_near = np.any([is_owned(shift) for shift in itertools.product((-SLACK, SLACK), repeat=2)], axis=0)
        places = corner + found[:, :2].astype(float) * self._side / SQUARE
        return np.column_stack([places, found[:, 2], is_owned((0, 0))])[is_near]


def _once_each(found: np.ndarray, distance: float) -> np.ndarray:
    """Of two reports of one nucleus, the one from its own window, or else the one with the higher score."""
    found = found[np.lexsort((-found[:, 2], -found[:, 3]))]
    points = shapely.points(found[:, :2])
    better, worse = shapely.STRtree(points).query(points, "dwithin", distance=distance)
    return np.delete(found, worse[better < worse], axis=0)[:, :3]
