"""Finding the CT volumes under some folders: NIfTI files, and DICOM files sorted into series."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfcyto.data.images import list_files
from tfcyto.files import require_exists
from tfcyto.ingest.slicing.dicom_files import CAPTURE, DicomVolume, Frame, NotUsedError, read_frames
from tfcyto.ingest.slicing.stacks import Stack, sort_into_stacks
from tfcyto.ingest.slicing.volumes import BadScanError, Volume, is_nifti, open_nifti
from tfcyto.progress import track, warn
from tfcyto.wording import count

FEWEST_SECONDARY_SLICES = 3  # fewer are the pages of a report, and not a scan that a converter has saved


@dataclass
class FoundVolumes:
    volumes: list[Volume] = field(default_factory=list)
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))  # by reason
    problems: list[str] = field(default_factory=list)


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

    def compartment(frame: Frame) -> Hashable:
        if apart_at_depth is None:
            return None
        return frame.file.parent.parts[: len(source_of[frame.file].parts) + apart_at_depth]

    for stack in sort_into_stacks(frames, compartment):
        _add(stack, source_of, found)
    found.volumes.sort(key=lambda volume: volume.file)
    return found


def _add(stack: Stack, source_of: dict[Path, Path], found: FoundVolumes) -> None:
    def pass_over(reason: str, frames: list[Frame]) -> None:
        if frames:
            found.passed_over[reason] += dict.fromkeys(frame.file for frame in frames)

    first = min(stack.frames, key=lambda frame: frame.file)
    pass_over("a copy of another file", stack.copies)
    if first.secondary and len(stack.frames) < FEWEST_SECONDARY_SLICES:
        pass_over(CAPTURE, [*stack.frames, *stack.repeats])
        return
    if stack.is_mixed:
        found.problems.append(
            f"The series of {first.file} has more than one image at {count(len(stack.repeats), 'position')}, and "
            "its headers do not say which images belong together. It seems to hold several scans: put each one "
            "in a folder of its own."
        )
        return
    pass_over("an image at a position that was scanned again", stack.repeats)
    if stack.gaps:
        warn(
            f"The series of {first.file} has {count(stack.gaps, 'gap')} between its slices. If files are "
            "missing, copy them too: without them, the slices above a gap get numbers that are too low."
        )
    if first.inverted:
        warn(
            f"{first.file} is MONOCHROME1, so its series is inverted, as a viewer shows it. Look at its slices."
        )
    found.volumes.append(
        DicomVolume(first.file, source_of[first.file], first.person, first.inverted, tuple(stack.frames))
    )
