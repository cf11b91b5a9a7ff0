"""One DICOM file: where its frames lie in the patient, and their pixels in Hounsfield units."""

import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import pixels

from tfcyto.ingest.volumes import MAX_SLICE_SIDE, BadScanError, Person, require_air, square_pixels

MIN_AXIAL = 0.8  # the cosine of the steepest tilt that is still axial: gantries reach 30°
_DAMAGE = re.compile(r".*(corrupt|premature).*", re.IGNORECASE)


class NotUsedError(Exception):
    """A sound file that is no axial CT slice. The message is the reason."""


@dataclass(frozen=True)
class Frame:
    file: Path
    index: int
    person: Person
    series: str
    instance: tuple  # the same for two copies of one image
    acquisition: tuple  # differs between two passes over the same place
    shape: tuple[int, int]
    directions: tuple[float, ...]  # of a row and of a column, in DICOM's left, back and head axes
    height: float  # mm along the slices' normal, rising towards the head
    spacing: tuple[float, ...]  # mm between rows and between columns
    rescale: tuple[float, float] | None  # slope and intercept
    unit: str
    padding: int | None
    inverted: bool


def read_frames(file: Path) -> list[Frame]:
    with file.open("rb") as stream:
        start = stream.read(132)
    # Old archives leave out the preamble, and start straight away with group 2 or 8.
    if start[128:] != b"DICM" and start[:2] not in (b"\x02\x00", b"\x08\x00"):
        if file.suffix.lower() == ".dcm":
            raise BadScanError(f"{file} is damaged, or is not DICOM. Copy it again.")
        raise NotUsedError("not DICOM or NIfTI")
    with _reading(file):
        # Large values stay on the disk, yet it shows whether the file goes on as far as its pixels.
        header = pydicom.dcmread(file, defer_size="16 KB", force=True)
        if "PixelData" not in header:
            if "CT Image" in getattr(header.file_meta.get("MediaStorageSOPClassUID"), "name", ""):
                raise ValueError("it ends before its pixels")
            raise NotUsedError("no image, such as a DICOMDIR or a report")
        if (modality := header.get("Modality") or "CT") != "CT":
            raise NotUsedError(f"{modality}, not CT")
        if "LOCALIZER" in (header.get("ImageType") or ""):
            raise NotUsedError("a localiser")
        if header.get("BurnedInAnnotation") == "YES" or header.get("SamplesPerPixel", 1) != 1:
            raise NotUsedError("a screen capture, or text burnt into the picture")
        if max(header.Rows, header.Columns) > MAX_SLICE_SIDE:
            raise BadScanError(f"{file} has slices of more than {MAX_SLICE_SIDE} pixels a side.")
        return [_frame(file, header, index) for index in range(int(header.get("NumberOfFrames") or 1))]


def hounsfield(frame: Frame, dataset: pydicom.Dataset) -> np.ndarray:
    """A frame of the file that `dataset` was read from, turned the way that `Volume` describes."""
    with _reading(frame.file), _decoder_complaints():
        stored = pixels.pixel_array(dataset, index=frame.index)
    if frame.rescale:
        values = stored.astype(np.float32) * frame.rescale[0] + frame.rescale[1]
    else:
        values = pixels.apply_modality_lut(stored, dataset).astype(np.float32)
        require_air(frame.file, values)
    if frame.padding is not None:
        values[stored == frame.padding] = -1024
    along_row, along_column, spacing = frame.directions[:3], frame.directions[3:], frame.spacing
    if abs(along_row[1]) > abs(along_row[0]):
        values, along_row, along_column, spacing = values.T, along_column, along_row, spacing[::-1]
    return square_pixels(
        values[:: 1 if along_column[1] > 0 else -1, :: 1 if along_row[0] > 0 else -1], *spacing
    )


def read_dataset(file: Path) -> pydicom.Dataset:
    with _reading(file):
        dataset = pydicom.dcmread(file, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def _frame(file: Path, header: pydicom.Dataset, index: int) -> Frame:
    per_frame, shared = (
        header.get("PerFrameFunctionalGroupsSequence"),
        header.get("SharedFunctionalGroupsSequence"),
    )
    groups = [*([per_frame[index]] if per_frame else []), *(shared or [])]

    def value(group: str, name: str) -> Any:
        """Enhanced CT keeps in functional groups what other files keep at the top."""
        places = [*(each.get(group)[0] for each in groups if each.get(group)), header]
        return next((place.get(name) for place in places if place.get(name) not in (None, "")), None)

    directions = value("PlaneOrientationSequence", "ImageOrientationPatient")
    position = value("PlanePositionSequence", "ImagePositionPatient")
    if directions is None or position is None:
        raise NotUsedError("no position or orientation in the patient")
    directions = tuple(map(float, directions))
    normal = np.cross(directions[:3], directions[3:])
    if not abs(normal[2]) >= MIN_AXIAL:
        raise NotUsedError("not axial")
    height = float(np.dot(normal, np.array(position, float)))
    if index and not per_frame:
        height += index * float(header.get("SpacingBetweenSlices") or header.SliceThickness)
    spacing = tuple(map(float, value("PixelMeasuresSequence", "PixelSpacing") or (1, 1)))
    if len(spacing) != 2 or not min(spacing) > 0:
        raise ValueError(f"its pixel spacing is {spacing}")
    slope, intercept, unit = (
        value("PixelValueTransformationSequence", f"Rescale{name}") for name in ("Slope", "Intercept", "Type")
    )

    def text(name: str) -> str:
        return str(header.get(name) or "").strip()

    return Frame(
        file=file,
        index=index,
        person=Person(
            text("PatientID"),
            text("StudyInstanceUID"),
            tuple(map(text, ("PatientName", "PatientBirthDate", "PatientSex"))),
        ),
        series=text("SeriesInstanceUID"),
        instance=(text("SOPInstanceUID") or file.stat().st_size, text("InstanceNumber"), index),
        acquisition=tuple(
            str(value("FrameContentSequence", name))
            for name in (
                "AcquisitionNumber",
                "TemporalPositionIdentifier",
                "TemporalPositionIndex",
                "StackID",
            )
        ),
        shape=(header.Rows, header.Columns),
        directions=directions,
        height=round(height * float(np.sign(normal[2])), 2),
        spacing=spacing,
        rescale=None if intercept is None else (float(slope or 1), float(intercept)),
        unit=str(unit or "HU"),
        padding=padding if isinstance(padding := header.get("PixelPaddingValue"), int) else None,
        inverted=header.get("PhotometricInterpretation") == "MONOCHROME1",
    )


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """pydicom parses lazily and raises nearly any error for a bad file. It also warns of harmless things."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (NotUsedError, BadScanError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise BadScanError(f"{file} cannot be read ({reason}). Copy or export it again.") from None


@contextmanager
def _decoder_complaints() -> Iterator[None]:
    """GDCM returns wrong pixels for a damaged JPEG stream, and says so only on the process's standard error."""
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield
        except RuntimeError:
            raise ValueError(
                "its pixels are damaged, or compressed in a way that GDCM does not read"
            ) from None
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        if complaint := _DAMAGE.search(log.read().decode(errors="replace")):
            raise ValueError(f"its pixels are damaged: {complaint[0]}")
