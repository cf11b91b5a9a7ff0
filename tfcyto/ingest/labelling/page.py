"""The labelling page: the files that a rater opens, and the file of answers that comes back."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from pydantic import BaseModel, Field

from tfcyto.errors import UserError
from tfcyto.files import write_text

PAGE = "label.html"
PARTS = "page"  # the folder of its style and scripts
PACKET_START = "const PACKET = "  # a page that is opened from a file can load a script, but not JSON
FORMAT = "tfcyto answers 1"
MAX_FILE_BYTES = 100 * 1024**2


class TimedAnswer(BaseModel):
    answer: str  # empty if the rater took it back
    time: int = Field(ge=0)  # milliseconds since 1970


class AnswerFile(BaseModel):
    format: str
    answers: dict[str, TimedAnswer]


def write_page(
    folder: Path,
    rater: str,
    choices: Sequence[str],
    ids: Sequence[str],
    surrounded: Sequence[str],
    usual_side: int,
    centred: bool,
) -> None:
    """A page that is there already gains the new images, and so keeps the answers that a browser holds for it."""
    script = folder / PARTS / "packet.js"
    earlier = _read_packet(script) if script.exists() else {}
    packet = {
        "format": FORMAT,
        "rater": rater,
        "choices": choices,
        "centred": centred,  # a crop of one cell often shows its neighbours too
        "usualSide": max(earlier.get("usualSide", 0), usual_side),
        "ids": [*earlier.get("ids", []), *ids],
        "surrounded": [*earlier.get("surrounded", []), *surrounded],
    }
    for part in (resources.files(__package__) / "templates").iterdir():
        place = folder if part.name == PAGE else folder / PARTS
        write_text(place / part.name, part.read_text("utf-8"))
    write_text(script, f"{PACKET_START}{json.dumps(packet)}\n")


def _read_packet(script: Path) -> dict:
    try:
        return json.loads(script.read_text("utf-8").removeprefix(PACKET_START))
    except ValueError:
        raise UserError(f"{script} is damaged. Restore it from the rater's copy of the folder.") from None


def is_answer_file(file: Path) -> bool:
    """By its name or else its start, so that neither a damaged nor a renamed file is passed over."""
    if file.suffix.lower() == ".json" and file.name.lower().startswith("answers"):
        return True
    with file.open("rb") as opened:
        start = opened.read(200)
    return FORMAT.encode() in start and PACKET_START.encode() not in start


def read_answer_file(file: Path) -> dict[str, TimedAnswer]:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{file} is larger than the {MAX_FILE_BYTES >> 20} MB that a file of answers may be.")
    try:
        saved = AnswerFile.model_validate(json.loads(file.read_bytes()))
    except (ValueError, RecursionError):
        raise UserError(
            f"{file} is damaged, or was not saved by the labelling page. Remove it, and ask the rater to save "
            "the answers again."
        ) from None
    if saved.format != FORMAT:
        raise UserError(f"{file} has the format '{saved.format}'. This tfcyto reads only '{FORMAT}'.")
    return saved.answers


def write_answer_file(file: Path, answers: dict[str, TimedAnswer]) -> None:
    write_text(file, AnswerFile(format=FORMAT, answers=answers).model_dump_json())
