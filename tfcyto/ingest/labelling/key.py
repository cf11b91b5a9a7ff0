"""The key that says which image each id stands for. It stays with the researcher."""

import json
import re
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypedDict

from tfcyto.arguments import PathLike, as_path
from tfcyto.data.sources import Source
from tfcyto.errors import UserError
from tfcyto.files import write_text
from tfcyto.ingest.file_names import folder_name
from tfcyto.output_folder import read_record

KEY = "key.json"
LABELLED, REVIEWED = "labelled.csv", "reviewed.csv"
UNCLASSIFIABLE, DISAGREE = "unclassifiable", "raters disagree"

# No vowels, so that a spreadsheet never takes an id for a date or a number.
_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID = re.compile(rf"[{_LETTERS}]{{5}}\d{{4,}}")


class Round(TypedDict):
    drawn: dict[str, str]  # how each path that was handed out was drawn
    random_sample: list[
        str
    ]  # the paths that it added to the fair sample, with those that had a label already


class Review(TypedDict):
    column: str  # of the labels
    why: dict[str, str]  # by path


@dataclass(frozen=True, kw_only=True)
class RatingKey:
    classes: list[str]
    panel: list[str]  # the first raters; a deciding rater may join later
    form: str
    seed: int
    ids: dict[str, dict[str, str]] = field(default_factory=dict)  # by rater, each id's path
    cut_from: list[str] = field(default_factory=list)  # where the user said that the source slides are
    surroundings: bool = True
    accepted: list[str] = field(default_factory=list)  # findings of low agreement that the user confirmed
    rounds: list[Round] = field(default_factory=list)
    model: str = ""  # the network whose features choose the rounds' images
    review: Review | None = None
    # From the last merge: each answered path's label or `unclassifiable`, its --class, and the table's name.
    settled: dict[str, str] = field(default_factory=dict)
    merged_classes: dict[str, list[str]] = field(default_factory=dict)
    table: str = ""

    @property
    def paths(self) -> set[str]:
        return {path for ids in self.ids.values() for path in ids.values()}

    @property
    def choices(self) -> list[str]:
        return [*self.classes, UNCLASSIFIABLE]

    def save(self, out: Path) -> None:
        write_text(out / KEY, json.dumps(asdict(self), indent=1))


def read_key(out: Path) -> RatingKey:
    if not (stored := read_record(out / KEY, "Restore it from a backup.")):
        raise UserError(
            f"{out} has no {KEY}. Hand the images out first with --rater, or give the same --out as you did then."
        )
    return RatingKey(**stored)


def labelling_folder(source: Source, out: PathLike | None) -> Path:
    return as_path(out) if out else source.root / "labelling"


def review_folder(source: Source, out: PathLike | None) -> Path:
    """Inside a folder of class folders, the raters' pictures would be read as one more class."""
    if source.path.is_dir() and (not out or as_path(out).resolve().is_relative_to(source.path.resolve())):
        raise UserError(
            f"Every folder in {source.path} is read as a class. Name a folder outside it with --out."
        )
    return as_path(out) if out else source.root / "review"


def packet_folder(out: Path, rater: str) -> Path:
    return out / "raters" / folder_name(rater)


def new_ids(number: int) -> list[str]:
    """Ids with a prefix of their own, so that an answer is never credited to the wrong rater or round."""
    prefix = "".join(secrets.choice(_LETTERS) for _ in range(5))
    return [f"{prefix}{position:0{max(4, len(str(number)))}}" for position in range(1, number + 1)]


def id_in(text: str) -> str:
    """A file manager may have added ' - Copy' or ' (2)'."""
    found = _ID.search(text.lower())
    return found[0] if found else text
