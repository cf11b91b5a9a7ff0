"""One DICOM file: whether it is a CT slice, where its frames lie in the patient, and their pixels."""

import functools
import math
import os
import re
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from tfcyto.ingest.slicing.hounsfield import RawSlice, wrap_of
from tfcyto.ingest.slicing.volumes import (
    MAX_DEFLATE_RATIO,
    MAX_SLICE_SIDE,
    MAX_SLICES,
    BadScanError,
    Person,
    Volume,
)

MIN_AXIAL = 0.8  # the cosine of the steepest tilt that is still axial: gantries reach 30°
MIN_COMPRESSED_BYTES = 32  # of a frame
CAPTURE = "a screen capture or a dose report, which may show the patient's name"

_DAMAGE = re.compile(r".*(corrupt|premature).*", re.IGNORECASE)
_CAPTURE_TYPE = re.compile(r"SCREEN|DOSE.?(INFO|REPORT)|REPORT|SUMMARY|\bPROT(OCOL)?\b")
_CAPTURE_DESCRIPTION = re.compile(
    r"(?<!low.)(?<!low)dos(e|is).?(report|record|info|summary|sheet|bericht)|^patient.?proto[ck]ol+$"
    r"|screen.?(save|capture|shot)",
    re.IGNORECASE,
)
# Dual-energy scanners also store maps of iodine, atomic number or electron density as CT images.
_OTHER_UNIT = re.compile(r"MGML|Z.?EFF.*|EDW?|PCT|OD|%|.*G/(ML|CM|CC).*", re.IGNORECASE)
# What can differ between two passes over one place. The order in which they were made comes first.
_ACQUISITION = ("AcquisitionNumber", "TemporalPositionIdentifier", "TemporalPositionIndex", "StackID")


class NotUsedError(Exception):
    """A sound file that is no axial CT slice. The message is the reason."""


@dataclass(frozen=True)
class Frame:
    file: Path
    index: int
    person: Person
    series: str
    instance: tuple  # the same for two copies of one image
    number: int  # rises in the order in which the images were made
    acquisition: tuple  # differs between two passes over the same place
    shape: tuple[int, int]
    directions: tuple[float, ...]  # of a row and of a column, in DICOM's left, back and head axes
    position: tuple[float, ...]  # of its first pixel, in mm
    spacing: tuple[float, ...]  # mm between rows and between columns
    rescale: tuple[float, float]  # slope and intercept
    inverted: bool
    secondary: bool  # saved by a workstation or a converter, which may have drawn it
    height: float = 0.0  # mm along the slices' normal, once the rest of its series is known


@dataclass(frozen=True, kw_only=True)
class DicomVolume(Volume):
    frames: tuple[Frame, ...]

    def reader(self) -> Callable[[int], RawSlice]:
        dataset = functools.lru_cache(1)(_read_dataset)
        return lambda index: _read_slice(self.frames[index], dataset(self.frames[index].file))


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
        if _is_capture(header):
            raise NotUsedError(CAPTURE)
        first = _frame(file, header, 0)
        return [first, *(_frame(file, header, index) for index in range(1, _count_frames(file, header)))]


def _read_slice(frame: Frame, dataset: pydicom.Dataset) -> RawSlice:
    """A frame of the file that `dataset` was read from, turned the way that `Volume` describes."""
    slope, intercept = frame.rescale
    with _reading(frame.file):
        stored = _decode(frame, dataset)
        has_table = bool(dataset.get("ModalityLUTSequence")) and frame.rescale == (1, 0)
        mapped = pixels.apply_modality_lut(stored, dataset) if has_table else stored
        values = mapped.astype(np.float32) * slope + intercept
        ends = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
        if isinstance(ends[0], int):
            # Writers mix up the sign of these tags, so they are read in the way that the pixels are.
            limits = np.array([end for end in ends if isinstance(end, int)]).astype(stored.dtype)
            values[(stored >= limits.min()) & (stored <= limits.max())] = np.nan
        wrap = wrap_of(stored, dataset.BitsStored, slope, intercept)
    along_row, along_column, (down, across) = frame.directions[:3], frame.directions[3:], frame.spacing
    if abs(along_row[1]) > abs(along_row[0]):
        values, along_row, along_column, down, across = values.T, along_column, along_row, across, down
    upright = values[:: 1 if along_column[1] > 0 else -1, :: 1 if along_row[0] > 0 else -1]
    return RawSlice(upright, (down, across), wrap)


def _read_dataset(file: Path) -> pydicom.Dataset:
    with _reading(file):
        dataset = pydicom.dcmread(file, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def _is_secondary(header: pydicom.Dataset) -> bool:
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    return "Secondary Capture" in getattr(kind, "name", "")


def _is_capture(header: pydicom.Dataset) -> bool:
    return bool(
        str(header.get("BurnedInAnnotation")).upper() == "YES"
        or header.get("SamplesPerPixel", 1) != 1
        or header.get("PhotometricInterpretation") == "PALETTE COLOR"
        or _CAPTURE_TYPE.search(str(header.get("ImageType")).upper())
        or _CAPTURE_DESCRIPTION.search(str(header.get("SeriesDescription")))
        or (_is_secondary(header) and header.get("BitsAllocated") == 8)
    )


def _count_frames(file: Path, header: pydicom.Dataset) -> int:
    """The header's number of frames, once it is known that the file can hold them."""
    frames = int(header.get("NumberOfFrames") or 1)
    claim = f"{frames:,} × {header.Rows:,} × {header.Columns:,} pixels"
    if not (0 < frames <= MAX_SLICES and 0 < max(header.Rows, header.Columns) <= MAX_SLICE_SIDE):
        raise BadScanError(
            f"The header of {file} claims {claim}. Expected up to {MAX_SLICES:,} frames, of up to "
            f"{MAX_SLICE_SIDE:,} pixels a side. Export it again."
        )
    if frames > 1:
        element: Any = header.get_item("PixelData", keep_deferred=True)
        size = file.stat().st_size
        if element.length == 0xFFFFFFFF:  # compressed
            fits = frames * MIN_COMPRESSED_BYTES <= size
        else:
            is_deflated = header.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian
            room = min(element.length, size * (MAX_DEFLATE_RATIO if is_deflated else 1))
            fits = frames * header.Rows * header.Columns * header.BitsAllocated <= 8 * room
        if not fits:
            raise ValueError(f"it is too short for the {claim} that its header claims")
    return frames


def _decode(frame: Frame, dataset: pydicom.Dataset) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8:
        return _decode_12_bit_jpeg(frame, dataset)
    try:
        readable = pixels.get_decoder(syntax).is_available
    except NotImplementedError:
        readable = False
    if not readable:
        raise BadScanError(
            f"{frame.file} is compressed as '{syntax.name}', which tfcyto does not read. Export the scan "
            "again as uncompressed DICOM, or convert it to NIfTI."
        )
    with _decoder_complaints():
        return pixels.pixel_array(dataset, index=frame.index)


def _decode_12_bit_jpeg(frame: Frame, dataset: pydicom.Dataset) -> np.ndarray:
    """pydicom cannot have GDCM read this."""
    frames = int(dataset.get("NumberOfFrames") or 1)
    stream = encaps.get_frame(dataset.PixelData, frame.index, number_of_frames=frames)
    if b"\xff\xd9" not in stream[-16:]:
        raise ValueError("its pixels are incomplete")
    stored = imagecodecs.jpeg8_decode(stream, out=np.empty(frame.shape, np.uint16))
    spare_bits = 16 - dataset.BitsStored
    return (stored << spare_bits).view(np.int16) >> spare_bits if dataset.PixelRepresentation else stored


def _frame(file: Path, header: pydicom.Dataset, index: int) -> Frame:
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    shared = header.get("SharedFunctionalGroupsSequence")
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
    position = np.array(position, float).reshape(3)
    if index and not per_frame:
        position += normal * index * float(header.get("SpacingBetweenSlices") or header.SliceThickness)
    if not np.isfinite(position).all():
        raise ValueError("its position is not a number")
    spacing = tuple(map(float, value("PixelMeasuresSequence", "PixelSpacing") or (1, 1)))
    if len(spacing) != 2 or not all(1e-6 < each < math.inf for each in spacing):
        raise ValueError(f"its pixel spacing is {spacing}")
    slope, intercept, unit = (
        value("PixelValueTransformationSequence", f"Rescale{name}") for name in ("Slope", "Intercept", "Type")
    )
    if _OTHER_UNIT.fullmatch(str(unit).strip()):
        raise NotUsedError(f"its values are in {unit}, and are not Hounsfield units")

    def text(name: str) -> str:
        return str(header.get(name) or "").strip()

    traits = text("PatientName"), text("PatientBirthDate"), text("PatientSex")
    return Frame(
        file=file,
        index=index,
        person=Person(text("PatientID"), text("StudyInstanceUID"), traits),
        series=text("SeriesInstanceUID"),
        instance=(text("SOPInstanceUID") or file.stat().st_size, text("InstanceNumber"), index),
        number=_whole_number(header.get("InstanceNumber")),
        acquisition=(
            *(_whole_number(value("FrameContentSequence", name)) for name in _ACQUISITION),
            str(value("CTReconstructionSequence", "ConvolutionKernel")),
        ),
        shape=(header.Rows, header.Columns),
        directions=directions,
        position=tuple(position.tolist()),
        spacing=spacing,
        rescale=(float(slope or 1), float(intercept or 0)),
        inverted=header.get("PhotometricInterpretation") == "MONOCHROME1",
        secondary=_is_secondary(header),
    )


def _whole_number(value: object) -> int:
    """Some tags that order images hold text. Any number will do for those, if it is always the same one."""
    text = str(value or 0)
    return int(text) if text.isdecimal() else zlib.crc32(text.encode())


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """pydicom parses lazily and raises nearly any error for a bad file. It also warns of harmless things."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (NotUsedError, BadScanError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300] or "it claims more data than fits in memory"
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
            raise ValueError("its pixels are damaged") from None
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.seek(0)
        if complaint := _DAMAGE.search(log.read().decode(errors="replace")):
            raise ValueError(f"its pixels are damaged: {complaint[0]}")
