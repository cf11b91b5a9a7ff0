"""Sorting DICOM frames into scans, each with one frame at each position from the feet up."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcyto.ingest.slicing.dicom_files import Frame

SAME_DIRECTION = 0.011  # in a cosine: headers round them, some to two decimals
SAME_HEIGHT = 0.1  # of a pixel's width
MOST_SHARED = 0.25  # of its slices, for a table step that goes on from the last one and is no second pass
GAP = 1.5  # times the spacing of the slices nearby

Heights = dict[int, float]  # mm along the slices' normal, by the `id` of a frame


@dataclass(frozen=True)
class Stack:
    frames: list[Frame]
    copies: list[Frame]
    repeats: list[Frame]  # other images at the positions of `frames`, made earlier
    is_mixed: bool  # so many positions repeat that this must be several scans
    gaps: int


def sort_into_stacks(frames: list[Frame], compartment: Callable[[Frame], Hashable]) -> Iterator[Stack]:
    """A series may be spread over folders; anonymised ones may share a UID, or have none."""

    def series(frame: Frame) -> Hashable:
        return (
            compartment(frame),
            frame.person,
            frame.series or frame.file.parent,
            frame.shape,
            frame.secondary,
        )

    for whole in (parallel for each in _split(frames, series) for parallel in _by_direction(each)):
        heights = _heights(whole)
        folders = _passes(whole, lambda frame: frame.file.parent, heights)
        # Folders are joined only if all of them make one scan, since they may hold different people.
        for in_folder in folders if len(folders) == 1 else _split(whole, lambda frame: frame.file.parent):
            distinct, copies = _without_copies(in_folder, heights)
            for scan in _passes(distinct, lambda frame: frame.acquisition, heights):
                yield _stack(scan, copies, heights)
                copies = []


def _split(frames: list[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    parts = defaultdict(list)
    for frame in frames:
        parts[key(frame)].append(frame)
    return list(parts.values())


def _by_direction(frames: list[Frame]) -> Iterator[list[Frame]]:
    while frames:
        directions = np.array([frame.directions for frame in frames])
        parallel = ~(np.abs(directions - directions[0]).max(axis=1) > SAME_DIRECTION)
        yield [frame for frame, is_in in zip(frames, parallel, strict=True) if is_in]
        frames = [frame for frame, is_in in zip(frames, parallel, strict=True) if not is_in]


def _heights(frames: list[Frame]) -> Heights:
    """Heights that differ only by rounding are made equal."""
    normal = np.cross(frames[0].directions[:3], frames[0].directions[3:])
    exact = np.array([frame.position for frame in frames]) @ normal * np.sign(normal[2])
    heights, level, tolerance = {}, -np.inf, SAME_HEIGHT * min(frames[0].spacing)
    for index in exact.argsort():
        level = exact[index] if exact[index] - level > tolerance else level
        heights[id(frames[index])] = level
    return heights


def _without_copies(frames: list[Frame], heights: Heights) -> tuple[list[Frame], list[Frame]]:
    alike = _split(frames, lambda frame: (frame.instance, heights[id(frame)]))
    return [first for first, *_ in alike], [copy for _, *copies in alike for copy in copies]


def _passes(frames: list[Frame], key: Callable[[Frame], Any], heights: Heights) -> list[list[Frame]]:
    """Where positions repeat, parts with different keys are table steps of one scan, or passes over one place."""

    def levels(part: list[Frame]) -> np.ndarray:
        return np.unique([heights[id(frame)] for frame in part])

    if len(levels(frames)) == len(frames):
        return [frames]
    scans, number = sorted(_split(frames, key), key=lambda part: key(part[0])), 0
    # More than once, because a scanner that numbers every slice anew leaves parts too small to judge at first.
    while len(scans) != number:
        number, parts, scans = len(scans), scans[1:], scans[:1]
        for part in parts:
            if _goes_on(levels(scans[-1]), levels(part)):
                scans[-1] += part
            else:
                scans.append(part)
    # One slice that was taken again is no scan of its own.
    if len(scans) == 2 and min(map(len, scans)) == 1 and len(levels(frames)) > 2:
        return [frames]
    return scans


def _goes_on(scan: np.ndarray, part: np.ndarray) -> bool:
    """Whether the slices at two sorted sets of heights show mostly different places."""
    fewer, more = sorted((scan, part), key=len)
    reach = 0.75 * np.quantile(np.diff(more), 0.25, method="lower") if len(more) > 1 else 0
    near = np.searchsorted(more, fewer + reach, "right") > np.searchsorted(more, fewer - reach, "left")
    return bool(near.sum() <= max(MOST_SHARED * len(fewer), min(2, len(fewer) // 2)))


def _stack(frames: list[Frame], copies: list[Frame], heights: Heights) -> Stack:
    in_order = sorted(frames, key=lambda f: (heights[id(f)], f.acquisition, f.number, f.file, f.index))
    places = _split(in_order, lambda frame: heights[id(frame)])
    kept, repeats = [place[-1] for place in places], [frame for place in places for frame in place[:-1]]
    unexplained = len(frames) - len({(heights[id(frame)], frame.acquisition) for frame in frames})
    is_mixed = unexplained > max(MOST_SHARED * len(kept), min(1, len(kept) - 1))
    return Stack(kept, copies, repeats, is_mixed, _gaps([heights[id(frame)] for frame in kept]))


def _gaps(heights: list[float]) -> int:
    """A step that is wider than those around it. A change from thin to thick slices is none."""
    steps = np.diff(heights)
    if len(steps) < 2:
        return 0
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 2, constant_values=np.nan), 5)
    return int((steps > GAP * np.nanmedian(nearby, axis=1)).sum())
