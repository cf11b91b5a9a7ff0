"""Finding the CT volumes under some folders: NIfTI files, and DICOM frames sorted into scans from the feet up."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfcyto.data.images import list_files
from tfcyto.files import require_exists
from tfcyto.ingest.slicing.dicom_files import CAPTURE, DicomVolume, Frame, NotUsedError, read_frames
from tfcyto.ingest.slicing.volumes import BadScanError, Volume, is_nifti, open_nifti
from tfcyto.iterables import grouped
from tfcyto.progress import track, warn
from tfcyto.wording import count

FEWEST_SECONDARY_SLICES = 3  # fewer are the pages of a report, and not a scan that a converter has saved
SAME_DIRECTION = 0.011  # in a cosine: headers round them, some to two decimals
SAME_HEIGHT = 0.1  # of a pixel's width
MOST_SHARED = 0.25  # of its slices, for a table step that goes on from the last one and is no second pass
GAP = 1.5  # times the spacing of the slices nearby


@dataclass
class FoundVolumes:
    volumes: list[Volume] = field(default_factory=list)
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by reason
    problems: list[str] = field(default_factory=list)

    def pass_over(self, reason: str, frames: list[Frame]) -> None:
        if frames:
            self.passed_over[reason] += dict.fromkeys(frame.file for frame in frames)


def find_volumes(
    sources: Sequence[Path], apart_at_depth: int | None = None, leave_out: Path | None = None
) -> FoundVolumes:
    """Folders `apart_at_depth` below a source are patients or classes, and never share a series."""
    source_of: dict[Path, Path] = {}
    ours = leave_out and leave_out.resolve()
    for source in sources:
        require_exists(source)
        full = source.resolve() if source.is_dir() else source.absolute()
        for file in list_files(full) if full.is_dir() else [full]:
            if not (ours and file.is_relative_to(ours)):
                source_of.setdefault(file, full)
    found, frames = FoundVolumes(), []
    for file in track(source_of, "Reading headers"):
        try:
            if is_nifti(file):
                found.volumes.append(open_nifti(file, source_of[file]))
            else:
                frames += read_frames(file)
        except NotUsedError as reason:
            found.passed_over[str(reason)].append(file)
        except BadScanError as error:
            found.problems.append(str(error))
        except OSError as error:
            found.problems.append(f"{file}: {error.strerror}.")

    def series(frame: Frame) -> Hashable:
        """A series may be spread over folders; anonymised ones may share a UID, or have none."""
        depth = 0 if apart_at_depth is None else len(source_of[frame.file].parts) + apart_at_depth
        folder = frame.file.parent
        return folder.parts[:depth], frame.person, frame.series or folder, frame.shape, frame.secondary

    for whole in (parallel for each in _split(frames, series) for parallel in _by_direction(each)):
        folders = _passes(whole, lambda frame: frame.file.parent)
        # Folders are joined only if all of them make one scan, since they may hold different people.
        for in_folder in folders if len(folders) == 1 else _split(whole, lambda frame: frame.file.parent):
            alike = _split(in_folder, lambda frame: (frame.instance, frame.height))
            found.pass_over("a copy of another file", [copy for _, *copies in alike for copy in copies])
            for scan in _passes([first for first, *_ in alike], lambda frame: frame.acquisition):
                _add(scan, source_of, found)
    found.volumes.sort(key=lambda volume: volume.file)
    return found


def _add(scan: list[Frame], source_of: dict[Path, Path], found: FoundVolumes) -> None:
    """Make a volume of one frame at each position: the one that was made last."""
    in_order = sorted(scan, key=lambda f: (f.height, f.acquisition, f.number, f.file, f.index))
    places = _split(in_order, lambda frame: frame.height)
    kept, repeats = [place[-1] for place in places], [frame for place in places for frame in place[:-1]]
    first = min(kept, key=lambda frame: frame.file)
    if first.secondary and len(kept) < FEWEST_SECONDARY_SLICES:
        found.pass_over(CAPTURE, [*kept, *repeats])
        return
    unexplained = len(scan) - len({(frame.height, frame.acquisition) for frame in scan})
    if unexplained > max(MOST_SHARED * len(kept), min(1, len(kept) - 1)):
        found.problems.append(
            f"The series of {first.file} has more than one image at {count(len(repeats), 'position')}, and "
            "its headers do not say which images belong together. It seems to hold several scans. Put each one "
            "in a folder of its own."
        )
        return
    found.pass_over("an image at a position that was scanned again", repeats)
    if gaps := _gaps([frame.height for frame in kept]):
        warn(
            f"The series of {first.file} has {count(gaps, 'gap')} between its slices. If files are "
            "missing, copy them too. Without them, the slices above a gap get numbers that are too low."
        )
    if first.inverted:
        warn(
            f"{first.file} is MONOCHROME1, so its series is inverted, as a viewer shows it. Look at its slices."
        )
    volume = DicomVolume(
        file=first.file,
        source=source_of[first.file],
        files=tuple(dict.fromkeys(frame.file for frame in kept)),
        has_intercept=tuple(frame.rescale[1] != 0 for frame in kept),
        person=first.person,
        part=kept[0].index,
        inverted=first.inverted,
        frames=tuple(kept),
    )
    found.volumes.append(volume)


def _split(frames: list[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    return list(grouped(frames, key).values())


def _by_direction(frames: list[Frame]) -> Iterator[list[Frame]]:
    while frames:
        directions = np.array([frame.directions for frame in frames])
        parallel = ~(np.abs(directions - directions[0]).max(axis=1) > SAME_DIRECTION)
        yield _with_heights(list(itertools.compress(frames, parallel)))
        frames = list(itertools.compress(frames, ~parallel))


def _with_heights(frames: list[Frame]) -> list[Frame]:
    """Heights that differ only by rounding are made equal."""
    normal = np.cross(frames[0].directions[:3], frames[0].directions[3:])
    exact = np.array([frame.position for frame in frames]) @ normal * np.sign(normal[2])
    heights, level, tolerance = exact.copy(), -np.inf, SAME_HEIGHT * min(frames[0].spacing)
    for index in exact.argsort():
        heights[index] = level = exact[index] if exact[index] - level > tolerance else level
    return [replace(frame, height=height) for frame, height in zip(frames, heights.tolist(), strict=True)]


def _passes(frames: list[Frame], key: Callable[[Frame], Any]) -> list[list[Frame]]:
    """Where positions repeat, parts with different keys are table steps of one scan, or passes over one place."""

    def levels(part: list[Frame]) -> np.ndarray:
        return np.unique([frame.height for frame in part])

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


def _gaps(heights: list[float]) -> int:
    """A step that is wider than those around it. A change from thin to thick slices is none."""
    steps = np.diff(heights)
    if len(steps) < 2:
        return 0
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 2, constant_values=np.nan), 5)
    return int((steps > GAP * np.nanmedian(nearby, axis=1)).sum())
