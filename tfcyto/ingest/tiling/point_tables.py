"""A table of marked points, with the columns `slide`, `x`, `y` and `label`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.scale import MeasuredSlide
from tfcyto.ingest.tiling.slide_names import SlideFinder
from tfcyto.ingest.tiling.slide_table import PHOTOGRAPH_HEADINGS, SLIDE_HEADINGS
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column, read_table, require_column
from tfcyto.wording import count, some_of

LABEL_HEADINGS = ("label", "class", "classification")
AXIS_HEADINGS = {"x": ("centre x", "center x", "x"), "y": ("centre y", "center y", "y")}


def read_point_table(
    path: Path, slides: Sequence[MeasuredSlide], paths: Sequence[Path]
) -> dict[str, pd.DataFrame]:
    """The `x`, `y` and `label` of each file's points. `paths` also has the files that could not be read."""
    table = read_table(path, ["x", "y", "slide", "label", *AXIS_HEADINGS["x"], *AXIS_HEADINGS["y"]])
    points = pd.DataFrame({axis: _coordinates(table, axis, path) for axis in "xy"})
    if points.empty:
        raise UserError(f"{path} has no rows below its header.")
    label = find_column(table, *LABEL_HEADINGS)
    points["label"] = table[label] if label else ""
    names = _files_meant(table, slides, paths, path)
    return {str(name): rows for name, rows in points.groupby(names) if name}


def _coordinates(table: pd.DataFrame, axis: str, path: Path) -> pd.Series:
    heading = find_column(table, *AXIS_HEADINGS[axis]) or require_column(table, axis, path)
    cells = table[heading]
    # 1,234 and 1.234 are either a thousand or about one. Any other use of the mark in the column tells which.
    for mark, thousands in ((",", r"[1-9]\d{0,2},\d{3}"), (".", r"[1-9]\d?\.\d{3}")):
        marked = cells[cells.str.contains(mark, regex=False)]
        if len(marked) and marked.str.fullmatch(thousands).all():
            raise UserError(
                f"{path}, row {marked.index[0]}: {heading} is '{marked.iloc[0]}', where '{mark}' may mark "
                "thousands or decimals. Save the column as plain whole numbers."
            )
    numbers = pd.to_numeric(cells.map(spelling_key).astype(str).str.replace(",", "."), errors="coerce")
    if len(bad := cells[~np.isfinite(numbers.astype(float))]):
        raise UserError(
            f"{path}, row {some_of(bad.index)}: {heading} is '{bad.iloc[0]}'. Expected a number of pixels."
        )
    return numbers.astype(float)


def _files_meant(
    table: pd.DataFrame, slides: Sequence[MeasuredSlide], paths: Sequence[Path], path: Path
) -> pd.Series:
    """Each row's file, or "" if it names none of them."""
    find = SlideFinder(paths)
    slide_heading = find_column(table, *SLIDE_HEADINGS)
    if slide_heading is None:
        if len(paths) > 1:
            require_column(table, "slide", path)
        return pd.Series(slides[0].parts[0].name, table.index)
    heading = find_column(table.drop(columns=slide_heading), *PHOTOGRAPH_HEADINGS)
    rows = list(zip(table[slide_heading], table[heading] if heading else [""] * len(table), strict=True))
    joined = {spelling_key(slide.name): slide for slide in slides if slide.photographs}
    finders = {name: SlideFinder([part.path for part in slide.parts]) for name, slide in joined.items()}
    name_of = {file: name for name, file in find.paths.items()}

    slides_with = Counter(photograph for _, photograph in set(rows))

    def file_meant(slide: str, photograph: str) -> str:
        if not (whole := joined.get(spelling_key(slide))):
            found = (photograph and find(f"{slide}/{photograph}")) or find(slide)
            # A camera's name for a file says nothing if the table has it under several slides.
            return found or (find(photograph) if slides_with[photograph] == 1 else "")
        if photograph:
            within = finders[spelling_key(slide)]
            return name_of[within.paths[found]] if (found := within(photograph)) else ""
        if len(whole.parts) > 1:
            raise UserError(
                f"{path} has points on {slide}, which is made of {len(whole.parts):,} photographs. Add a "
                "`photograph` column that says which one each point is on."
            )
        return whole.parts[0].name

    meant = {row: file_meant(*row) for row in dict.fromkeys(rows)}
    names = pd.Series([meant[row] for row in rows], table.index)
    unknown = ["/".join(filter(None, row)) or "(empty)" for row, name in meant.items() if not name]
    if len(unknown) == len(meant):
        raise UserError(
            f"No row of {path} names a slide that you gave. It has {some_of(unknown)}, and the slides are "
            f"{some_of(find.paths)}."
        )
    if unknown:
        warn(
            f"Skipped {count(int((names == '').sum()), 'point')} in {path} on slides that you did not give: "
            f"{some_of(unknown)}."
        )
    return names
