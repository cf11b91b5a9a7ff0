"""A CT volume, whatever its format, and NIfTI as one."""

import errno
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import nibabel
import numpy as np

from tfcyto.errors import UserError
from tfcyto.ingest.slicing.hounsfield import NotHounsfieldError, RawSlice, find_correction, wrap_of

NIFTI_ENDINGS = (".nii.gz", ".nii")
MAX_SLICE_SIDE = 4096
MAX_SLICES = 20_000
MAX_VOXELS = 2**31
MAX_DEFLATE_RATIO = 1032  # no gzip file unpacks to more than this many times its size


class BadScanError(UserError):
    """One scan cannot be read. The others go on."""


@dataclass(frozen=True)
class Person:
    """What a scan's header says of its patient. None of it is written beside the images."""

    id: str = ""
    study: str = ""
    traits: tuple[str, ...] = ()  # name, date of birth and sex, to tell apart two people with one id

    @property
    def name(self) -> str:
        return self.traits[0] if self.traits else ""


@dataclass(frozen=True, kw_only=True)
class Volume(ABC):
    """Axial slices from the feet up, each seen from the feet: front at the top, the patient's right on the left."""

    file: Path  # its first or only file, in full
    source: Path  # the argument under which it was found, in full
    files: tuple[Path, ...]
    # For each slice, whether its header says how far its stored numbers are from Hounsfield units.
    has_intercept: tuple[bool, ...]
    person: Person = field(default_factory=Person)
    part: int = 0  # tells apart the scans that one file holds
    inverted: bool = False  # meant to be shown with low values white

    @property
    def name(self) -> str:
        name = self.file.name
        return next((name[: -len(e)] for e in (*NIFTI_ENDINGS, ".dcm") if name.lower().endswith(e)), name)

    def __len__(self) -> int:
        return len(self.has_intercept)

    @abstractmethod
    def reader(self) -> Callable[[int], RawSlice]: ...

    def hounsfield(
        self, indices: Sequence[int], offset: float | None = None, notes: list[str] | None = None
    ) -> Iterator[np.ndarray]:
        """These slices, with square pixels. What had to be corrected is added to `notes`."""
        read, corrections, sampled = self.reader(), {}, dict[int, RawSlice]()

        def sample(index: int) -> RawSlice:
            if index not in sampled:
                sampled[index] = read(index)
            return sampled[index]

        # Some files of a series may have lost their intercept while the others have kept it.
        for has_intercept in sorted({self.has_intercept[index] for index in indices}):
            alike = [index for index, each in enumerate(self.has_intercept) if each == has_intercept]
            try:
                corrections[has_intercept] = find_correction(sample, alike, has_intercept, offset)
            except NotHounsfieldError as found:
                raise BadScanError(
                    f"The scan {self.file} holds {found}, which are not Hounsfield units (air is -1000 and water "
                    "is 0). It may be a mask, an MR scan or a rescaled copy. If it is CT and you know how much "
                    "too high its values are, give that number as --hu-offset."
                ) from None
        if notes is not None:
            notes += filter(None, map(str, corrections.values()))
        for index in indices:
            raw = sampled.get(index) or read(index)
            yield square_pixels(corrections[self.has_intercept[index]].apply(raw), *raw.spacing)


class NiftiVolume(Volume):
    def reader(self) -> Callable[[int], RawSlice]:
        try:
            image: Any = nibabel.load(self.file)
            stored = np.asanyarray(image.dataobj.get_unscaled()).reshape(image.shape[:3])
        except Exception as error:  # as in `open_nifti`
            if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
                raise BadScanError(f"{self.file} is too large for this computer's memory.") from None
            raise BadScanError(f"{self.file} is damaged ({error}). Copy it again.") from None
        slope, intercept = float(image.dataobj.slope), float(image.dataobj.inter)
        wrap = wrap_of(stored, 16, slope, intercept) if stored.itemsize == 2 else None
        axes = nibabel.io_orientation(image.affine)
        # NIfTI's axes run to the right, the front and the head; a picture's run to the back and the left.
        upright = nibabel.apply_orientation(stored, axes)[::-1, ::-1]
        across, down, _ = nibabel.affines.voxel_sizes(image.affine)[np.argsort(axes[:, 0])]
        return lambda index: RawSlice(
            upright[:, :, index].T.astype(np.float32) * slope + intercept, (down, across), wrap
        )


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI_ENDINGS)


def open_nifti(file: Path, source: Path) -> NiftiVolume:
    try:
        image: Any = nibabel.load(file)
        axes = nibabel.io_orientation(image.affine)[:, 0]
    except Exception as error:  # a broken header fails in nibabel with almost any error
        reason = str(error) or "its header is too large"
        raise BadScanError(f"{file} is damaged, or is not NIfTI ({reason}).") from None
    shape, dtype = " × ".join(map(str, image.shape)), image.get_data_dtype()
    if len(image.shape) < 3 or math.prod(image.shape[3:]) != 1 or dtype.kind not in "iuf":
        raise BadScanError(f"{file} is {shape} of {dtype}. Expected one 3D volume of numbers.")
    if min(image.shape) < 1 or math.prod(image.shape) > MAX_VOXELS:
        raise BadScanError(f"{file} is {shape}. Expected 1 to {MAX_VOXELS:,} voxels.")
    room = file.stat().st_size * (MAX_DEFLATE_RATIO if file.suffix.lower() == ".gz" else 1)
    if image.dataobj.offset + math.prod(image.shape) * dtype.itemsize > room:
        raise BadScanError(f"{file} is damaged (it is too short for {shape} voxels). Copy it again.")
    if not (image.header["sform_code"] or image.header["qform_code"]) or np.isnan(axes).any():
        raise BadScanError(
            f"{file} does not say which way the patient lies (it has no sform or qform), so its slices could "
            "come out mirrored or upside down. Convert it from DICOM again, or give the DICOM files."
        )
    *sides, length = (image.shape[axis] for axis in np.argsort(axes))
    if max(sides) > MAX_SLICE_SIDE or length > MAX_SLICES:
        raise BadScanError(
            f"{file} is {shape}. Expected up to {MAX_SLICES:,} slices, of up to {MAX_SLICE_SIDE:,} pixels a side."
        )
    # NIfTI's own intercept only packs the numbers, and promises no unit.
    return NiftiVolume(file=file, source=source, files=(file,), has_intercept=(False,) * length)


def square_pixels(values: np.ndarray, down_mm: float, across_mm: float) -> np.ndarray:
    if math.isclose(down_mm, across_mm, rel_tol=0.01):
        return values
    finer = min(down_mm, across_mm)
    size = [round(values.shape[1] * across_mm / finer), round(values.shape[0] * down_mm / finer)]
    shrink = min(1, MAX_SLICE_SIDE / max(size))
    return cv2.resize(values, [max(1, round(side * shrink)) for side in size], interpolation=cv2.INTER_LINEAR)
