"""What every HTML page shares: the templates, embedded pictures and figures, and a place for its files.

A page's template extends base.html and fills `content`; parts.html has macros for tables, figures and pictures.
"""

import base64
import io
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from tfcyto import __version__
from tfcyto.files import write_text

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tfcyto.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str, title: str, **values: object) -> Path:
    write_text(path, TEMPLATES.get_template(template).render(title=title, version=__version__, **values))
    return path


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def image_uri(pixels: np.ndarray, longest: int = 256) -> str:
    """An RGB or grey uint8 picture for an <img>, reduced if a side is over `longest`."""
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((longest, longest))
    image.save(content, "JPEG", quality=88)
    return data_uri(content.getvalue(), "image/jpeg")


@dataclass(frozen=True)
class Picture:
    uris: list[str]  # one image, or several side by side
    lines: list[str]


@dataclass(frozen=True)
class Gallery:
    caption: str
    pictures: list[Picture]


@dataclass
class Section:
    """A part of the study's report. Blocks are shown in order, and text is escaped unless it is Markup.

    A block is a paragraph (str), Markup, a `table.Table`, a `plots.Plot`, a `Gallery`, or an inner `Section`,
    which opens with a click. The report saves each table and plot beside the page.
    """

    title: str
    blocks: list[object] = field(default_factory=list)
