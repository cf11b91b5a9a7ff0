"""A CT volume, whatever its format, and NIfTI as one."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import nibabel
import numpy as np

from tfcyto.errors import UserError

NIFTI_ENDINGS = (".nii.gz", ".nii")
MAX_SLICE_SIDE = 4096
MAX_VOXELS = 2**31

_NIFTI_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    nibabel.filebasedimages.ImageFileError,
    nibabel.spatialimages.HeaderDataError,
    nibabel.orientations.OrientationError,
)


class BadScanError(UserError):
    """One scan cannot be read. The others go on."""


@dataclass(frozen=True)
class Person:
    """What a scan's header says of its patient. None of it is written beside the images."""

    id: str = ""
    study: str = ""
    traits: tuple[str, ...] = ()  # name, date of birth and sex, to tell apart two people with one id


@dataclass(frozen=True)
class Volume(ABC):
    """Axial slices from the feet up, each seen from the feet: front at the top, the patient's right on the left."""

    file: Path  # its first or only file, in full
    source: Path  # the argument under which it was found, in full
    person: Person
    inverted: bool  # meant to be shown with low values white

    @property
    def name(self) -> str:
        name = self.file.name
        return next((name[: -len(e)] for e in (*NIFTI_ENDINGS, ".dcm") if name.lower().endswith(e)), name)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def hounsfield(self, indices: Sequence[int]) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class NiftiVolume(Volume):
    length: int

    def __len__(self) -> int:
        return self.length

    def hounsfield(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        try:
            image: Any = nibabel.load(self.file)
            stored = np.asanyarray(image.dataobj.get_unscaled()).reshape(image.shape[:3])
        except _NIFTI_ERRORS as error:
            raise BadScanError(f"{self.file} is damaged ({error}). Copy it again.") from None
        slope, intercept = float(image.dataobj.slope), float(image.dataobj.inter)
        require_air(self.file, np.array([np.nanmin(stored), np.nanmax(stored)], float) * slope + intercept)
        axes = nibabel.io_orientation(image.affine)
        # NIfTI's axes run to the right, the front and the head; a picture's run to the back and the left.
        upright = nibabel.apply_orientation(stored, axes)[::-1, ::-1]
        across, down, _ = nibabel.affines.voxel_sizes(image.affine)[np.argsort(axes[:, 0])]
        for index in indices:
            values = upright[:, :, index].T.astype(np.float32) * slope + intercept
            yield square_pixels(np.nan_to_num(values, nan=-1024), down, across)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI_ENDINGS)


def open_nifti(file: Path, source: Path) -> NiftiVolume:
    try:
        image: Any = nibabel.load(file)
        axes = nibabel.io_orientation(image.affine)[:, 0]
    except _NIFTI_ERRORS as error:
        raise BadScanError(f"{file} is damaged, or is not NIfTI ({error}).") from None
    shape = " × ".join(map(str, image.shape))
    if len(image.shape) < 3 or math.prod(image.shape[3:]) != 1 or image.get_data_dtype().kind not in "iuf":
        raise BadScanError(
            f"{file} is {shape} of {image.get_data_dtype()}. Expected one 3D volume of numbers."
        )
    if not 0 < math.prod(image.shape) <= MAX_VOXELS:
        raise BadScanError(f"{file} is {shape}. Expected 1 to {MAX_VOXELS:,} voxels.")
    if not (image.header["sform_code"] or image.header["qform_code"]) or np.isnan(axes).any():
        raise BadScanError(
            f"{file} does not say which way the patient lies (it has no sform or qform), so its slices could "
            "come out mirrored or upside down. Convert it from DICOM again, or give the DICOM files."
        )
    return NiftiVolume(file, source, Person(), False, image.shape[axes.tolist().index(2)])


def require_air(file: Path, values: np.ndarray) -> None:
    low, high = values.min(), values.max()
    if not (low < 0 and high - low >= 100):
        raise BadScanError(
            f"{file} holds values from {low:.4g} to {high:.4g}, which are not Hounsfield units (air is -1000). "
            "It may be a mask, an MR scan or a rescaled copy: leave it out."
        )


def square_pixels(values: np.ndarray, down_mm: float, across_mm: float) -> np.ndarray:
    if math.isclose(down_mm, across_mm, rel_tol=0.01):
        return values
    finer = min(down_mm, across_mm)
    size = [round(values.shape[1] * across_mm / finer), round(values.shape[0] * down_mm / finer)]
    shrink = min(1, MAX_SLICE_SIDE / max(size))
    return cv2.resize(values, [max(1, round(side * shrink)) for side in size], interpolation=cv2.INTER_LINEAR)
