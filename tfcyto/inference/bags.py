"""Which bag each input of a bag model is in. Whatever is not as in the model's study is said."""

from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.bags import (
    BAG,
    NOUNS,
    bag_column,
    bag_noun,
    differing,
    list_differences,
    members_of,
    require_one_patient_each,
)
from tfcyto.data.patient_ids import EXACT_IDS_OPTION, check_spellings, patient_cells
from tfcyto.data.sources import Source
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.progress import note, warn
from tfcyto.spelling import text_key, unify_spellings
from tfcyto.tables import find_column, require_column
from tfcyto.wording import count, some_of


def choose_bag_column(source: Source, own: str, chosen: str | None) -> tuple[str, str]:
    """The table's column of bags, and a sentence that says so. `own` formed the bags in the model's study."""
    rows, noun = source.rows, bag_noun(own)
    of_kind = {each: bag_column(rows, each) for each in NOUNS}
    alike = (
        require_column(rows, chosen, source.path) if chosen else find_column(rows, own) or of_kind.get(noun)
    )
    if not (heading := alike or of_kind["patient"] or of_kind["slide"] or of_kind["scan"]):
        raise UserError(
            f"The model judges a whole {noun}, but {source.path} does not say which {noun} each image is from. "
            f"Add a column '{own}', or name the column with --bag. The columns are: {some_of(rows, 30)}."
        )
    missing = (
        "" if alike else f"The model's study had a bag for each '{own}', but this table has no such column. "
    )
    return heading, f"{missing}Rows with the same '{heading}' are judged together, as one bag."


def bags_from_table(source: Source, own: str, chosen: str | None, exact_ids: bool) -> pd.Series:
    heading, sentence = choose_bag_column(source, own, chosen)
    bags = patient_cells(source.rows[heading], exact=exact_ids)
    if (bags == "").any():
        raise UserError(
            f"{source.path}, row {some_of(bags.index[bags == ''])}: the column '{heading}' names no "
            f"{bag_noun(heading)}, so the image belongs to no bag. Fill it in, or remove the row."
        )
    note(sentence)
    return bags


def settle_bags(table: pd.DataFrame, paths: list[Path], own: str, is_features: bool, exact_ids: bool) -> None:
    """Give a bag to the rows of `table` that came from no table, and give each bag one patient and one label."""
    table[BAG] = unify_spellings(table[BAG], text_key)
    if not exact_ids:
        check_spellings(table[BAG].unique(), some_of(paths), advice=EXACT_IDS_OPTION)
    if (unlisted := table[BAG] == "").any():
        names = _names_by_place(table[unlisted], is_features, set(table[BAG]))
        table.loc[unlisted, BAG] = names
        what = "each feature file is" if is_features else "the images in each folder are"
        note(
            f"No table was given to name the {bag_noun(own)}s, so {what} judged as one {bag_noun(own)}. "
            f"That makes {count(names.nunique(), 'bag')}: {some_of(sorted(set(names)))}. To group them in another "
            f"way, give a table with the columns 'path' and '{own}'."
        )
    require_one_patient_each(table, paths[0], own)
    labels = table["label"].mask(table["label"] == "", table["given_label"])
    if len(mixed := differing(labels, table[BAG])):
        # To score the other bags alone would leave out just those with a finding.
        warn(
            f"No metrics are computed, because the images of {count(len(mixed), 'bag')} have different labels: "
            f"{list_differences(mixed)}. Name the column that has each bag's diagnosis with --label."
        )
        table[["label", "given_label"]] = ""
    for name in ("group", "label", "given_label"):
        table[name] = table[name].groupby(table[BAG]).transform("max")


def _names_by_place(table: pd.DataFrame, is_features: bool, taken: set[str]) -> pd.Series:
    """A folder's or a feature file's own name, or its whole path if another has that name too."""
    places = table["file"].map(lambda file: file.with_suffix("") if is_features else file.parent)
    whole = places.map({place: place.resolve() for place in places.unique()})
    names = whole.map(lambda place: place.name)
    is_shared = (whole.groupby(names).transform("nunique") > 1) | names.isin(taken)
    return names.mask(is_shared, places.map(Path.as_posix).groupby(whole.map(str)).transform("min"))


def warn_of_small_bags(bags: pd.Series, study: StudyFolder) -> None:
    """A model gives a confident answer from three cells too. `bags` has a row for each image, or each tile."""
    smallest = int(study.images[BAG].iloc[study.image_rows].value_counts().min())
    if len(small := bags.value_counts().loc[lambda sizes: 2 * sizes < smallest].sort_index()):
        listed = some_of(f"{bag} ({size:,})" for bag, size in small.items())
        warn(
            f"The smallest bag in the model's study had {count(smallest, 'image')}. These have fewer than half as "
            f"many, so their answers are less reliable: {listed}."
        )


def members_in_order(bags: pd.Series, content: pd.Series) -> list[np.ndarray]:
    """Each bag's positions. Bags are in the order of their names, and images in that of their content."""
    order = content.argsort(kind="stable").to_numpy()
    return [order[rows] for rows in members_of(pd.DataFrame({BAG: bags.to_numpy()[order]}))]
