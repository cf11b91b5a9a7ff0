"""Finding the CT volumes under some folders: NIfTI files, and DICOM files sorted into series."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfcyto.console import track, warn
from tfcyto.data.images import list_files
from tfcyto.errors import UserError, count
from tfcyto.ingest.dicom_files import Frame, NotUsedError, hounsfield, read_dataset, read_frames
from tfcyto.ingest.volumes import BadScanError, Volume, is_nifti, open_nifti


@dataclass(frozen=True)
class DicomVolume(Volume):
    frames: tuple[Frame, ...]

    def __len__(self) -> int:
        return len(self.frames)

    def hounsfield(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        opened = None
        for frame in (self.frames[index] for index in indices):
            if frame.file != opened:
                opened, dataset = frame.file, read_dataset(frame.file)
            yield hounsfield(frame, dataset)


@dataclass
class Found:
    volumes: list[Volume] = field(default_factory=list)
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by reason
    problems: list[str] = field(default_factory=list)


def find_volumes(sources: Sequence[Path], apart_at_depth: int | None = None) -> Found:
    """Folders `apart_at_depth` below a source are patients or classes, and never share a series."""
    source_of: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise UserError(f"{source}: there is no such file or folder.")
        full = source.resolve() if source.is_dir() else source.absolute()
        for file in list_files(full) if full.is_dir() else [full]:
            source_of.setdefault(file, full)
    found, frames = Found(), []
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

    def compartment(frame: Frame) -> Hashable:
        if apart_at_depth is None:
            return None
        return frame.file.parent.parts[: len(source_of[frame.file].parts) + apart_at_depth]

    for stack in (each for part in _split(frames, compartment) for each in _stacks(part, found)):
        stack.sort(key=lambda frame: frame.height)
        first = min(stack, key=lambda frame: frame.file)
        if _overlaps(stack):
            found.problems.append(
                f"The series of {first.file} has different images at one position, so they cannot be put in "
                "order. Put each scan in a folder of its own."
            )
            continue
        _warn_of_oddities(stack, first)
        volume = DicomVolume(first.file, source_of[first.file], first.person, first.inverted, tuple(stack))
        found.volumes.append(volume)
    found.volumes.sort(key=lambda volume: volume.file)
    return found


def _stacks(frames: list[Frame], found: Found) -> Iterator[list[Frame]]:
    """A series may be spread over folders; anonymised ones may share a UID, or have none."""

    def series(frame: Frame) -> Hashable:
        directions = tuple(round(each, 2) for each in frame.directions)
        return frame.person, frame.series or frame.file.parent, frame.shape, directions

    for whole in _split(frames, series):
        for in_folder in _split(whole, lambda f: f.file.parent) if _overlaps(whole) else [whole]:
            distinct: dict[Hashable, Frame] = {}
            for frame in in_folder:
                if (
                    distinct.setdefault((frame.instance, frame.height), frame) is not frame
                    and not frame.index
                ):
                    found.passed_over["a copy of another file"].append(frame.file)
            stack = list(distinct.values())
            yield from _split(stack, lambda f: f.acquisition) if _overlaps(stack) else [stack]


def _split(frames: list[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    parts = defaultdict(list)
    for frame in frames:
        parts[key(frame)].append(frame)
    return list(parts.values())


def _overlaps(frames: list[Frame]) -> bool:
    return len({frame.height for frame in frames}) < len(frames)


def _warn_of_oddities(stack: list[Frame], first: Frame) -> None:
    steps = np.diff([frame.height for frame in stack])
    if len(steps) > 1 and (gaps := int((steps > 1.5 * np.median(steps)).sum())):
        warn(
            f"The series of {first.file} has {count(gaps, 'gap')}. If files are missing, slice numbers are off."
        )
    if first.unit.upper() != "HU":
        warn(
            f"{first.file} does not say that its values are Hounsfield units (its rescale type is {first.unit})."
        )
    if first.inverted:
        warn(
            f"{first.file} is MONOCHROME1, so its series is inverted, as a viewer shows it. Look at its slices."
        )
