"""The table that a merge writes: the manifest with its new labels, and with how each image came to be rated."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from tfcyto.data import draws
from tfcyto.data.sources import Source
from tfcyto.ingest.file_names import folder_name
from tfcyto.ingest.labelling.handing_out import can_write_in
from tfcyto.ingest.labelling.key import LABELLED, REVIEWED, UNCLASSIFIABLE, RatingKey, Round
from tfcyto.output_folder import OwnTables
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column


def relabel(
    rows: pd.DataFrame, rated: pd.DataFrame, given: pd.DataFrame, class_of: Callable[[str], str]
) -> pd.DataFrame:
    """An image that nobody answered keeps the label that it had, merged like the others."""
    rows = rows.assign(label=[class_of(label) or label for label in rows["label"]])
    replaced = rows["path"].isin(answered(given))
    replaced |= rows["path"].isin(rated.index) & (rows["label"] == "")
    for name in rated:
        rows[name] = rows[name].mask(replaced, rows["path"].map(rated[name]))
    return _with_cells(rows, given.add_prefix("rater_"))


def answered(given: pd.DataFrame) -> pd.Index:
    return given.index[(given != "").any(axis=1)]


def with_draws(rows: pd.DataFrame, rounds: Sequence[Round], given: pd.DataFrame) -> pd.DataFrame:
    drawn: dict[str, tuple[str, str]] = {}
    seen, sampled = set(answered(given)), []
    for number, each in enumerate(rounds, 1):
        drawn |= {path: (how, str(number)) for path, how in each["drawn"].items()}
        fresh = [path for path in each["random_sample"] if path in each["drawn"]]
        earlier = [path for path in each["random_sample"] if path not in each["drawn"]]
        # Images with earlier labels are rich in the class. They join the sample only as fast as the others do.
        done = len(seen.intersection(fresh)) / len(fresh) if fresh else 1
        sampled += fresh + earlier[: round(done * len(earlier))]
    rows = _with_cells(rows, pd.DataFrame.from_dict(drawn, "index", columns=[draws.HOW_DRAWN, draws.ROUND]))
    return _with_cells(rows, pd.DataFrame({draws.RANDOM_SAMPLE: draws.YES}, sampled, dtype=str))


def reviewed(
    rows: pd.DataFrame,
    why: Mapping[str, str],
    column: str,
    rated: pd.DataFrame,
    given: pd.DataFrame,
    class_of: Callable[[str], str],
) -> pd.DataFrame:
    """A label changes only when the raters have settled on an answer. The first label is kept beside it."""
    before = rows.drop_duplicates("path").set_index("path").loc[rated.index]
    was_reviewed = draws.cells_of(before, draws.REVIEW) != ""
    earlier = before[column].mask(was_reviewed, before.get(draws.EARLIER_LABEL, ""))
    is_settled = (rated["label"] != "") | (rated["label_note"] == UNCLASSIFIABLE)
    is_same = rated["label"].map(spelling_key) == earlier.map(class_of).map(spelling_key)
    outcome = pd.Series(draws.CHANGED, rated.index).mask(is_same, draws.KEPT)
    outcome = outcome.mask(rated["label"] == "", draws.REMOVED).where(is_settled, "")
    cells = {
        column: earlier.mask(is_settled & ~is_same, rated["label"]),
        draws.EARLIER_LABEL: earlier,
        draws.REVIEW: outcome,
        draws.WHY_REVIEWED: pd.Series(why),
        draws.REVIEW_NOTE: rated["label_note"],
    }
    if spelling_key(column) == "label" and (notes := find_column(rows, "label_note")):
        cells[notes] = before[notes].mask(is_settled & ~is_same, outcome + " on review")
    rows = _with_cells(rows, pd.DataFrame(cells).join(given.add_prefix("reviewer_")))
    merged = {label: class_of(label) or label for label in rows[column].unique()}
    return rows.assign(**{column: rows[column].map(merged)})


def _with_cells(rows: pd.DataFrame, by_path: pd.DataFrame) -> pd.DataFrame:
    """The other rows keep what they have in these columns."""
    return rows.assign(
        **{name: rows["path"].map(by_path[name]).astype(str).fillna(rows.get(name, "")) for name in by_path}
    )


def write_labelled(rows: pd.DataFrame, source: Source, key: RatingKey, out: Path) -> Path:
    is_beside = source.path.is_file() and can_write_in(source.root)
    folder = source.root if is_beside else out
    if not is_beside:
        # A table's paths start from its own folder, and this one is not beside the images.
        files = zip(rows["path"], source.files(rows["path"]), strict=True)
        rows = rows.assign(path=[path and file.absolute().as_posix() for path, file in files])
    return OwnTables(folder).write(rows, _table_name(folder, source, key, out))


def _table_name(folder: Path, source: Source, key: RatingKey, out: Path) -> str:
    """Rounds and reviews keep one table from merge to merge, and never take over that of another folder."""
    plain = REVIEWED if key.review else LABELLED
    stem = f"{Path(plain).stem}-{folder_name(out.absolute().name)}"
    if not (key.model or key.review):
        return f"{stem}.csv" if (folder / plain).exists() and source.path.samefile(folder / plain) else plain
    names = itertools.chain([plain, f"{stem}.csv"], (f"{stem}-{number}.csv" for number in itertools.count(2)))
    return key.table or next(name for name in names if not (folder / name).exists())
