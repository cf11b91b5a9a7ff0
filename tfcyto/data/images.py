"""From an image file to the pixels that a network sees. Training and prediction share this code."""

import hashlib
import io
import itertools
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TILEWIDTH, TiffImageFile

from tfcyto.arguments import PathLike
from tfcyto.config.schema import Preprocessing, ValueRange
from tfcyto.data.colour import describe_reinhard, reinhard
from tfcyto.data.feature_files import is_feature_file
from tfcyto.errors import UserError
from tfcyto.files import is_clutter

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff"})
SLIDE_SUFFIXES = frozenset({".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".czi"})
SCAN_SUFFIXES = frozenset({".dcm", ".nii", ".gz"})
MAX_PIXELS = 50_000_000
MAX_FILE_BYTES = 512 * 1024**2
MOST_PAGES = 8  # a picture and its thumbnails
NEW_SUBFILE_TYPE, REDUCED_RESOLUTION = 254, 1  # a TIFF tag, and its bit that marks a thumbnail
MOST_OUT_OF_RANGE = 0.75  # padding round a scan is less of an image than this
FEW_LEVELS = 6
WHITE = 65535
STEP = 257  # from one 8-bit level to the next
PNG_DEPTH_AT = 24  # the byte of a PNG's header that gives its bits a channel
CLAHE_CLIP_LIMIT = 2.0
CLAHE_GRID = (8, 8)

USE_TILE = "Cut a whole slide into tiles with `tfcyto tile`."


class BadImageError(UserError):
    """Why one image cannot be used. The caller knows which file it was."""


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # as `read_image` gives them
    format: str
    mode: str


def list_files(folder: Path) -> list[Path]:
    """Every file under a folder, in a stable order, less what operating systems leave about."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        # A link back to a folder above would be walked for ever.
        above = {place.resolve() for place in (here, *here.parents)} if folders else set()
        folders[:] = [n for n in folders if not is_clutter(n) and (here / n).resolve() not in above]
        found += [here / name for name in names if not is_clutter(name)]
    return sorted(found)


def may_be_16_bit(file: Path) -> bool:
    """Judged by the header alone. A file that cannot be read is reported elsewhere."""
    try:
        with file.open("rb") as opened:
            start = opened.read(PNG_DEPTH_AT + 1)
            if not start.startswith((b"II", b"MM")):
                return start.startswith(b"\x89PNG") and start[PNG_DEPTH_AT:] == b"\x10"
            with Image.open(opened, formats=["TIFF"]) as image:
                # Its first page may be an 8-bit thumbnail.
                has_pages = getattr(image, "is_animated", False)
                return image.mode.startswith("I") or _has_deep_colour(image, start) or has_pages
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def read_bytes(path: Path) -> bytes:
    suffix = path.suffix.lower()
    if suffix in SLIDE_SUFFIXES:
        raise BadImageError(f"this is a whole slide. {USE_TILE}")
    if is_feature_file(path):
        raise BadImageError(
            "this is a file of features, and not an image. Only a study of bags can learn from it."
        )
    if suffix in SCAN_SUFFIXES:
        raise BadImageError("this looks like a scan. Turn DICOM or NIfTI into images with `tfcyto slices`.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadImageError(
                f"it is larger than the {MAX_FILE_BYTES >> 20} MB that an image may be. {USE_TILE}"
            )
        return path.read_bytes()
    except OSError as error:
        raise BadImageError(str(error.strerror).lower()) from None


def decode(content: bytes) -> Decoded:
    too_large = f"it has more than the {MAX_PIXELS:,} pixels that one image may have. {USE_TILE}"
    try:
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "BMP", "TIFF"]) as image:
            # A camera's JPEG may hold a preview as a second frame.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                _seek_past_thumbnails(image)
            if image.width * image.height > MAX_PIXELS:
                raise BadImageError(too_large)
            return Decoded(_upright_pixels(image, content), str(image.format), image.mode)
    except Image.DecompressionBombError:
        raise BadImageError(too_large) from None
    except UnidentifiedImageError:
        why = "not a PNG, JPEG, BMP or TIFF image" if content else "the file is empty"
        raise BadImageError(why) from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise BadImageError(f"the file is damaged ({error})") from None


def read_image(path: PathLike) -> np.ndarray:
    """Reads an image file in the way that a study does. Give the result to a predictor.

    The image is turned upright and converted to RGB, but it is not resized.

    Args:
        path: A PNG, JPEG, BMP or TIFF file.

    Returns:
        An array of height × width × 3 `uint8` values. A 16-bit file gives its own `uint16` values, as
        height × width if it is grey.

    Example:
        >>> import pandas as pd
        >>> import tfcyto
        >>> first = pd.read_csv("tiles/manifest.csv")["path"][0]
        >>> pixels = tfcyto.read_image(f"tiles/{first}")
        >>> pixels.ndim, pixels.dtype.name
        (3, 'uint8')
    """
    try:
        return decode(read_bytes(Path(path).expanduser())).pixels
    except BadImageError as error:
        raise UserError(f"{path}: {error}") from None


def read_picture(path: Path, value_range: ValueRange | None) -> np.ndarray:
    """RGB uint8, to show to a person."""
    return to_8_bit(read_image(path), value_range)


def to_8_bit(pixels: np.ndarray, value_range: ValueRange | None = None) -> np.ndarray:
    """RGB uint8. The range's ends become black and white; without one, 0 and 65,535 do."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = value_range or (0, WHITE)
    if value_range is None and pixels.ndim == 3:
        return (pixels >> 8).astype(np.uint8)  # as Pillow does, and so as stored models expect
    levels = np.round((np.arange(WHITE + 1) - low) * 255 / (high - low)).clip(0, 255).astype(np.uint8)
    scaled = levels[pixels]
    return np.dstack([scaled] * 3) if scaled.ndim == 2 else scaled


def preprocess(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Bring to 8 bits, resize to a square, normalise the stain, then equalise the luminance."""
    if pixels.dtype == np.uint16 and preprocessing.value_range:
        _require_in_range(pixels, *preprocessing.value_range)
    pixels = to_8_bit(pixels, preprocessing.value_range)
    size = preprocessing.image_size
    if pixels.shape[:2] != (size, size):
        shrinks = min(pixels.shape[:2]) >= size
        # OpenCV averages only when both sides shrink, so a long thin image is done a side at a time.
        if not shrinks and max(pixels.shape[:2]) > size:
            smaller = (min(pixels.shape[1], size), min(pixels.shape[0], size))
            pixels = cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA)
        interpolation = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        pixels = cv2.resize(pixels, (size, size), interpolation=interpolation)
    if preprocessing.stain == "reinhard":
        pixels = reinhard(pixels)
    if preprocessing.equalize == "none":
        return pixels
    luminance, *colour = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    if preprocessing.equalize == "clahe":
        luminance = cv2.createCLAHE(CLAHE_CLIP_LIMIT, CLAHE_GRID).apply(luminance)
    else:
        luminance = cv2.equalizeHist(luminance)
    return cv2.cvtColor(cv2.merge([luminance, *colour]), cv2.COLOR_YCrCb2RGB)


def describe_preprocessing(preprocessing: Preprocessing) -> str:
    """How to do what `preprocess` does, for someone who runs an exported model without tfcyto."""
    size, (low, high) = preprocessing.image_size, preprocessing.value_range or (0, WHITE)
    clahe = f"cv2.createCLAHE({CLAHE_CLIP_LIMIT}, {CLAHE_GRID})"
    equalizer = {"none": None, "histogram": "cv2.equalizeHist", "clahe": clahe}[preprocessing.equalize]
    return (
        f"In a 16-bit image, scale {low} to 0 and {high} to 255, clip and round. "
        f"Resize to {size} × {size} with cv2.INTER_AREA, or cv2.INTER_LINEAR to enlarge."
        + (f" {describe_reinhard()}" if preprocessing.stain == "reinhard" else "")
        + (f" Then apply {equalizer} to the Y of YCrCb." if equalizer else "")
    )


def pixel_hash(pixels: np.ndarray, value_range: ValueRange | None = None) -> str:
    """The same for one picture in any lossless format, and under any range that gives it contrast."""
    # Rounded in one way for all, so that models with different ranges know the same image.
    hashed = to_8_bit(pixels)
    has_range = value_range and pixels.dtype == np.uint16
    if has_range and np.count_nonzero(np.bincount(hashed.ravel())) < FEW_LEVELS:
        hashed = pixels  # different images could round to the same
    digest = hashlib.sha256(str(hashed.shape).encode())
    digest.update(np.ascontiguousarray(hashed).data)
    return digest.hexdigest()[:24]


def is_nearly_blank(pixels: np.ndarray, value_range: ValueRange | None = None) -> bool:
    """Empty glass or air looks the same in every patient, so it says nothing about who is who."""
    return bool(cv2.meanStdDev(to_8_bit(pixels, value_range))[1].max() < 2)


def _require_in_range(values: np.ndarray, low: int, high: int) -> None:
    beyond = (values < low - (high - low) / 2) | (values > high + (high - low) / 2)
    if beyond.mean() > MOST_OUT_OF_RANGE:
        raise BadImageError(
            f"its values, {values.min():,} to {values.max():,}, lie far outside the range of the training images, "
            f"{low:,} to {high:,}. Save it with the same number of bits and the same offset as those."
        )


def _seek_past_thumbnails(image: Image.Image) -> None:
    """Go to a TIFF's largest page, if the others only show it smaller. Any other page would be lost."""
    several = BadImageError(f"it has several pages. Save each as its own image. {USE_TILE}")
    if not isinstance(image, TiffImageFile):
        raise several
    pages = [
        (page.width * page.height, bool(image.tag_v2.get(NEW_SUBFILE_TYPE, 0) & REDUCED_RESOLUTION))
        for page in itertools.islice(ImageSequence.Iterator(image), MOST_PAGES + 1)
    ]
    largest = max(range(len(pages)), key=lambda at: pages[at][0])
    area = pages[largest][0]
    image.seek(largest)
    if len(pages) > MOST_PAGES or TILEWIDTH in image.tag_v2 or area > MAX_PIXELS:
        raise several  # a stack, or a slide's pyramid
    for at, (own_area, marked) in enumerate(pages):
        if at != largest and not (own_area < area and (marked or _pages_alike(image, at, largest))):
            raise several
    image.seek(largest)


def _pages_alike(image: Image.Image, *pages: int) -> bool:
    """Some cameras do not mark their thumbnail as one."""
    small = []
    for page in pages:
        image.seek(page)
        small.append(np.asarray(image.convert("F").resize((16, 16), Image.Resampling.BOX)))
    return cv2.computeECC(*small) >= 0.9


def _upright_pixels(image: Image.Image, content: bytes) -> np.ndarray:
    if _has_deep_colour(image, content) and (deep := _read_deep_colour(image, content)) is not None:
        return _narrowest(deep)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        values = np.asarray(image)
        if values.min() < 0 or values.max() > WHITE:
            raise BadImageError("its values do not fit 16 bits. Save it as an 8-bit or 16-bit image.")
        return _narrowest(values.astype(np.uint16))
    if image.mode == "F":
        raise BadImageError("floating-point pixels have no fixed scale. Save it as an 8-bit or 16-bit image.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _has_deep_colour(image: Image.Image, content: bytes) -> bool:
    """Pillow gives only the upper 8 bits of these."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImageFile):
        return 16 in image.tag_v2.get(BITSPERSAMPLE, ())
    return image.format == "PNG" and content[PNG_DEPTH_AT] == 16


def _read_deep_colour(image: Image.Image, content: bytes) -> np.ndarray | None:
    """Height × width × 3 uint16, upright. None if parts are transparent, which no camera writes."""
    import imagecodecs
    import tifffile

    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if isinstance(image, TiffImageFile):
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            page = tiff.pages[image.tell()]
            values = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
    else:
        values = imagecodecs.png_decode(content)
    if image.mode == "RGBA" and values[..., -1].min() < WHITE:
        return None
    values = values[..., :3] if values.shape[-1] >= 3 else values[..., [0, 0, 0]]
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return np.ascontiguousarray(values[:, ::-1] if orientation in (2, 3, 6, 7) else values)


def _narrowest(values: np.ndarray) -> np.ndarray:
    """An 8-bit picture that was only saved with 16 bits is given back as 8-bit."""
    return values if (values % STEP).any() else to_8_bit(values)


# Our own limit is lower than Pillow's, and its message says what to do.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
