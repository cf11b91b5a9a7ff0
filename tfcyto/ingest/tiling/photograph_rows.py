"""Which photographs the rows of a table of slides join, and into which slides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import pandas as pd

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.readers.formats import TIFF_SUFFIXES
from tfcyto.ingest.tiling.readers.photograph import is_photograph
from tfcyto.ingest.tiling.slide_names import SlideFinder, name_slides, path_ends
from tfcyto.iterables import grouped
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.wording import count, some_of

FOLDERS_UP = 2  # a slide's folder holds its photographs, or folders of them


@dataclass(frozen=True)
class Member:
    """A file's place in a joined slide."""

    slide: str
    photograph: str  # its name within that slide
    row: int | None = field(default=None, compare=False)  # of the table that says so


def may_be_joined(path: Path) -> bool:
    """Some cameras store a photograph in tiles, like a slide."""
    return path.suffix.lower() in TIFF_SUFFIXES or is_photograph(path)


def find_members(
    slides: pd.Series, photographs: pd.Series, files: Sequence[Path], source: Path
) -> dict[str, Member]:
    """By each file's own name, from two columns of a table. A row with no photograph may name a folder."""
    slides = unify_spellings(slides[slides != ""])
    find = SlideFinder(files)
    joinable = {name: path for name, path in find.paths.items() if may_be_joined(path)}
    in_folder = _folder_contents(joinable)
    # For each file, the rows that could mean it. The closest match counts, which has the lowest number.
    claims: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for row, slide in slides.items():
        text = photographs[row] or slide
        for closeness, name in enumerate([find(f"{slide}/{text}") if photographs[row] else "", find(text)]):
            if name in joinable:
                claims[name].append((closeness, row))
        folders = [spelling_key(end) for end in path_ends(PureWindowsPath(text))]
        for name, depth in next((in_folder[end] for end in folders if end in in_folder), {}).items():
            claims[name].append((2 + depth, row))

    chosen = {}
    for name, found in claims.items():
        closest = min(found)[0]
        rows = [row for closeness, row in found if closeness == closest]
        if slides[rows].nunique() > 1:
            raise UserError(
                f"{source}: the rows {some_of(rows)} put {joinable[name]} on different slides. If they mean "
                "different files, write each photograph with its folder, such as S-014/IMG_0001.jpg."
            )
        chosen[name] = rows[0]
    members: dict[str, Member] = {}
    for slide, names in grouped(chosen, lambda name: slides[chosen[name]]).items():
        if names == [find(slide)]:
            continue  # an ordinary row, for a file that is a slide by itself
        within = name_slides([joinable[name] for name in names])
        members |= {name: Member(slide, within[joinable[name]].name, chosen[name]) for name in names}
    for slide in {each.slide for each in members.values()}:
        if (namesake := find(slide)) and namesake not in members:
            raise UserError(
                f"{source} joins photographs into the slide {slide}, but {find.paths[namesake]} has that name too. "
                "Rename one of them."
            )
    _warn_of_missing(slides, photographs, members, source)
    return members


def _folder_contents(files: Mapping[str, Path]) -> dict[str, dict[str, int]]:
    """For each name that means one folder only: the photographs under it, and how far down they are."""
    contents: dict[Path, dict[str, int]] = defaultdict(dict)
    for name, path in files.items():
        if is_photograph(path):
            for depth, folder in enumerate(path.absolute().parents[:FOLDERS_UP]):
                contents[folder][name] = depth
    meanings = defaultdict(list)
    for folder in contents:
        for end in path_ends(folder):
            meanings[spelling_key(end)].append(folder)
    return {end: contents[folders[0]] for end, folders in meanings.items() if len(folders) == 1}


def _warn_of_missing(
    slides: pd.Series, photographs: pd.Series, members: Mapping[str, Member], source: Path
) -> None:
    """Photographs that are listed for a slide which is about to be read without them."""
    rows = pd.DataFrame({"slide": slides, "photograph": photographs[slides.index]}).drop_duplicates()
    is_read = rows["slide"].isin({each.slide for each in members.values()}) & (rows["photograph"] != "")
    missing = rows[is_read & ~rows.index.isin([each.row for each in members.values()])]
    if len(missing):
        warn(
            f"{source} lists {count(len(missing), 'photograph')} that you did not give, so the slides "
            f"{some_of(missing['slide'].unique())} are not complete: {some_of(missing['photograph'])}."
        )
