"""Images with 16 bits a channel: reading all their bits, and bringing them down to the 8 that a network sees."""

import io
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from tfcyto.config.schema import ValueRange

WHITE = 65535
STEP = 257  # from one 8-bit level to the next
PNG_DEPTH_AT = 24  # the byte of a PNG's header that gives its bits a channel


def may_be_16_bit(file: Path) -> bool:
    """Judged by the header alone. A file that cannot be read is reported elsewhere."""
    try:
        with file.open("rb") as opened:
            start = opened.read(PNG_DEPTH_AT + 1)
            if not start.startswith((b"II", b"MM")):
                return start.startswith(b"\x89PNG") and start[PNG_DEPTH_AT:] == b"\x10"
            with Image.open(opened, formats=["TIFF"]) as image:
                # Its first page may be an 8-bit thumbnail.
                return (
                    image.mode.startswith("I")
                    or has_deep_colour(image, start)
                    or getattr(image, "is_animated", False)
                )
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return False


def has_deep_colour(image: Image.Image, content: bytes) -> bool:
    """Pillow gives only the upper 8 bits of these."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImageFile):
        return 16 in image.tag_v2.get(BITSPERSAMPLE, ())
    return image.format == "PNG" and content[PNG_DEPTH_AT] == 16


def read_deep_colour(image: Image.Image, content: bytes) -> np.ndarray | None:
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


def narrowest(values: np.ndarray) -> np.ndarray:
    """An 8-bit picture that was only saved with 16 bits is given back as 8-bit."""
    return values if (values % STEP).any() else to_8_bit(values)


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
