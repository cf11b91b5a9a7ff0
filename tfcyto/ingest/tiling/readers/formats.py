"""The formats of slides, and why one is not read: it is damaged, or it is sound and must be converted."""

import re
from contextlib import suppress
from pathlib import Path

from tfcyto.data.images import IMAGE_SUFFIXES, SLIDE_SUFFIXES
from tfcyto.errors import UserError
from tfcyto.tables import TABLE_SUFFIXES

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".qptiff"})
PICTURE_SUFFIXES = (IMAGE_SUFFIXES - TIFF_SUFFIXES) | {".gif", ".webp", ".heic"}
_ANNOTATION_SUFFIXES = (".json", ".geojson", ".xml", ".ndpa", ".qpdata", ".qpproj")
DOCUMENT_SUFFIXES = frozenset({*TABLE_SUFFIXES, *_ANNOTATION_SUFFIXES, ".xls", ".md", ".pdf", ".docx"})
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

EXPORT = "Export it from the scanner's software as SVS, or as a tiled TIFF with a pyramid."
CONVERT = "Open it in QuPath and choose File > Export images > OME-TIFF, with a tile size of 256 or 512."
# By file ending: the format's name, and the way to one that is read.
UNREAD_FORMATS = {
    ".kfb": ("KFBIO", EXPORT),
    ".sdpc": ("Sqray SDPC", EXPORT),
    ".isyntax": ("Philips iSyntax", EXPORT),
    ".i2syntax": ("Philips iSyntax", EXPORT),
    ".mds": ("Motic", EXPORT),
    ".mdsx": ("Motic", EXPORT),
    ".tmap": ("UNIC TMAP", EXPORT),
    ".tron": ("Intemedic TRON", EXPORT),
    ".dmetrix": ("DMetrix", EXPORT),
    ".ibl": ("IBL", EXPORT),
    ".zyp": ("ZYP", EXPORT),
    ".csp": ("CSP", EXPORT),
    ".vmic": ("PreciPoint", EXPORT),
    ".dzi": ("DeepZoom", EXPORT),
    ".szi": ("DeepZoom", EXPORT),
    ".zif": ("Zoomify", EXPORT),
    ".vsi": ("Olympus VSI", CONVERT),
    ".oir": ("Olympus OIR", CONVERT),
    ".nd2": ("Nikon ND2", CONVERT),
    ".lif": ("Leica LIF", CONVERT),
    ".zvi": ("Zeiss ZVI", CONVERT),
    ".afi": ("Aperio fluorescence", CONVERT),
    ".ndpis": ("Hamamatsu fluorescence", CONVERT),
    ".jp2": ("JPEG 2000", CONVERT),
    ".zarr": ("Zarr", CONVERT),
}
# OpenSlide has one kind of error, so its words must tell a feature that it lacks from a fault in the file.
_LACKING = re.compile(
    r"Unsupported (TIFF compression|transfer syntax|photometric)|not supported|unexpected image"
    r"|BitsAllocated|BitsStored|SamplesPerPixel|PlanarConfiguration|DimensionOrgani"
)


class BadSlideError(UserError):
    """One slide cannot be read. The others go on."""


def file_start(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(512)
    return b""


def is_dicom(path: Path) -> bool:
    return file_start(path)[128:132] == b"DICM"


def not_read(path: Path, what: str, advice: str = CONVERT) -> BadSlideError:
    return BadSlideError(f"{path} {what}, which tfcyto does not read. {advice}")


def damaged(path: Path, cause: object) -> BadSlideError:
    return BadSlideError(f"{path} is damaged ({cause}). Copy it from the scanner again.")


def explain_failure(path: Path, error: Exception) -> BadSlideError:
    """For a file in a format that OpenSlide knows."""
    if "FocalPlanes" in str(error):
        return not_read(path, "is a DICOM slide with several focal planes", CONVERT)
    if _LACKING.search(str(error)):
        return not_read(
            path,
            f"uses an option of its format ({error})",
            f"There are two ways to convert it. {CONVERT} {EXPORT}",
        )
    return damaged(path, error)


def explain_unknown(path: Path) -> BadSlideError:
    """For a file that no reader recognises."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_FORMATS:
        name, advice = UNREAD_FORMATS[suffix]
        return not_read(path, f"is in the {name} format", advice)
    if suffix in PICTURE_SUFFIXES:
        return not_read(path, f"is a {suffix} picture", "Save it as JPEG, PNG, BMP or TIFF.")
    if suffix in (".zip", ".7z", ".rar", ".tar", ".gz"):
        return not_read(path, "is an archive", "If it holds slides, unpack it.")
    if suffix == ".mrxs" and not path.with_suffix("").is_dir():
        return BadSlideError(f"{path} needs its folder {path.stem}, with the pixels. Copy that beside it.")
    if suffix in SLIDE_SUFFIXES | TIFF_SUFFIXES:
        return damaged(path, f"it does not begin as a {suffix} file does")
    return not_read(path, "is in an unknown format", f"If it is a slide: {EXPORT}")
