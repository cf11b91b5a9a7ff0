"""Finding a table's bags and their labels, and checking that each bag has one label and one patient."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.bags import (
    BAG,
    IMAGE_LABEL,
    NOUNS,
    bag_column,
    bag_noun,
    diagnosis_column,
    diagnosis_columns,
    differing,
    has_diagnoses_only,
    list_differences,
    own_labels,
    require_one_patient_each,
)
from tfcyto.data.grouping import groups_from_paths
from tfcyto.data.patient_ids import (
    EXACT_IDS_SETTING,
    check_patient_ids,
    find_patient_column,
    patient_cells,
    patient_columns,
)
from tfcyto.data.sources import Source, read_labels
from tfcyto.data.vocabulary import SUBFOLDER, site_words
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.tables import find_column, require_column
from tfcyto.wording import count, some_of

DIAGNOSIS_HEADINGS = ("diagnosis", "final diagnosis", "dx")
SAMPLE_HEADINGS = [
    name + ending for name in ("case", "specimen", "sample") for ending in ("", "id", "no", "number")
]
BAG_STUDY = "tfcyto kfold --config slide_labels.yaml --data TABLE"


@dataclass(frozen=True, kw_only=True)
class Bags:
    source: Source  # in its rows, a label, patient, site or split that was typed once fills its whole bag
    settings: DataSettings  # as they apply to those rows
    column: str
    label_column: str
    names: pd.Series  # each row's bag, or ""

    @property
    def noun(self) -> str:
        return bag_noun(self.column)

    def require_one_patient_each(self, patients: pd.Series) -> None:
        """`patients` is for the rows that are used."""
        table = pd.DataFrame({BAG: self.names[patients.index], "group": patients})
        require_one_patient_each(table, self.source.path, self.column)

    def image_labels(self) -> tuple[str | None, pd.Series | None]:
        """The column for the labels that images have of their own, and those labels if there are any."""
        rows, chosen = self.source.rows, self.settings.image_label
        is_off = spelling_key(chosen or "") == "none"
        named = require_column(rows, chosen, self.source.path) if chosen and not is_off else None
        if named == self.label_column:
            raise UserError(
                f"data.image_label: the column '{named}' has the label of each {self.noun}. Name a column that "
                "labels single images, or leave data.image_label out."
            )
        heading = named or find_column(rows.drop(columns=self.label_column), IMAGE_LABEL, "label")
        if heading is None or is_off:
            return heading, None
        labels = read_labels(own_labels(rows, heading))
        is_labelled = labels[rows[self.label_column] != ""] != ""
        # A label that fills every bag, the same in all its rows, was copied from the bag.
        is_copied = heading == find_column(rows, "label") != named and is_labelled.all()
        is_copied = is_copied and differing(labels, self.names).empty
        return heading, labels if is_labelled.any() and not is_copied else None


def wants_bags(settings: DataSettings) -> bool:
    return spelling_key(settings.bag or "none") != "none"


def read_bags(
    source: Source, settings: DataSettings, used: pd.Series, advice: str = EXACT_IDS_SETTING
) -> Bags:
    """Only the `used` rows must agree. `advice` says how to declare that ids are exact."""
    source, settings, column = _with_bag_column(source, settings)
    rows, noun, exact = source.rows, bag_noun(column), settings.exact_ids
    names = patient_cells(rows[column], exact=exact)
    check_patient_ids(names[used].unique(), source.path, exact=exact, advice=advice, noun=noun)
    label = _label_column(source, settings.label, names.where(used, ""), noun)
    if label == column:
        raise UserError(
            f"{source.path}: '{label}' is the label. Set data.bag to a column of slides or patients."
        )
    if noun == "patient" and spelling_key(settings.group or "") == "none":
        settings = settings.model_copy(
            update={"group": None}
        )  # a bag is never split, and so nor is its patient

    patient, group = find_patient_column(rows), find_column(rows, settings.group or "")
    cells = {heading: patient_cells(rows[heading], exact=exact) for heading in (patient, group) if heading}
    cells |= {name: rows[name] for name in rows if site_words(name) or name == find_column(rows, "split")}
    cells[label] = (unify_spellings if settings.classes else read_labels)(rows[label])
    filled = rows.assign(**{heading: _fill_bags(each, names, used) for heading, each in cells.items()})
    notes = [
        f"Rows with the same '{column}' form one bag.",
        f"Each bag's label is in the column '{label}'.",
    ]
    source = replace(source, rows=filled, notes=source.notes + notes)
    bags = Bags(source=source, settings=settings, column=column, label_column=label, names=names)
    if patient and patient != column:
        ids = patient_cells(filled[patient], exact=exact)[used]
        check_patient_ids(ids.unique(), source.path, exact=exact, advice=advice)
        bags.require_one_patient_each(ids)
    if len(mixed := differing(filled[label][used], names[used])):
        raise UserError(
            f"{source.path}: a bag must have one label, but the column '{label}' gives several to "
            f"{count(len(mixed), noun)}: {list_differences(mixed)}. If that column labels single images, set "
            "data.label (or --label) to the column with the diagnosis. Otherwise correct the table."
        )
    return bags


def refuse_diagnoses_only(source: Source) -> None:
    """For a study of single images that reads the column `label`."""
    rows = source.rows
    found, label = diagnosis_columns(rows), find_column(rows, "label")
    # Labels that `tile --from-slide` copied are the user's choice, and are scored by slide.
    if found and has_diagnoses_only(rows) and (not label or len(set(rows[label].unique()) - {""}) < 2):
        raise UserError(
            f"{source.path} gives a diagnosis for each {bag_noun(found[0])} (column '{found[1]}'), but it does "
            f"not label single images with two or more classes. To learn from the diagnoses, run: {BAG_STUDY}\n"
            "In your own study file, set data.bag to auto."
        )
    if not label and (diagnosis := find_column(rows, *DIAGNOSIS_HEADINGS)):
        raise UserError(
            f"{source.path} has no column 'label'. If the column '{diagnosis}' is the class of each single image, "
            f"set data.label to {diagnosis}. If it is the diagnosis of a whole slide or patient, run: {BAG_STUDY}"
        )


def _with_bag_column(source: Source, settings: DataSettings) -> tuple[Source, DataSettings, str]:
    rows = source.rows
    if settings.bag and spelling_key(settings.bag) != "auto":
        return source, settings, require_column(rows, settings.bag, source.path)
    if column := _usual_bag_column(rows, settings):
        return source, settings, column
    if pattern := settings.group_pattern:
        column, names = "patient", groups_from_paths(source, pattern)
        note = "The column 'patient' is made from each image's path, with the pattern that you gave."
        settings = settings.model_copy(update={"group_pattern": None})
    elif source.path.is_dir():
        names = _subfolders(source)
        are_patients = all(patient_columns([re.sub(r"\d+$", "", name)]) for name in names.unique() if name)
        column = "patient" if are_patients else SUBFOLDER
        note = f"The column '{column}' is made from the names of the folders inside the class folders."
    else:
        raise UserError(
            f"{source.path} does not say which slide, scan or patient each image is from. Add a column 'slide' or "
            f"'patient', or name the column with data.bag (or --bag). The columns are: {some_of(rows, 30)}."
        )
    return replace(source, rows=rows.assign(**{column: names}), notes=[*source.notes, note]), settings, column


def _usual_bag_column(rows: pd.DataFrame, settings: DataSettings) -> str | None:
    """What the label belongs to, if its heading tells. Otherwise the smallest unit that the table has."""
    label = None if settings.label == "label" else find_column(rows, settings.label) or settings.label
    owners = [noun for noun in NOUNS if (found := diagnosis_column(rows, noun)) and label in (None, found)]
    headings = [bag_column(rows, noun) for noun in (*owners, *NOUNS)]
    headings += [find_column(rows, name) for name in (BAG, settings.group or "", *SAMPLE_HEADINGS)]
    return next((heading for heading in headings if heading and (rows[heading] != "").any()), None)


def _subfolders(source: Source) -> pd.Series:
    """For each image, the name of the folder that holds it inside its class folder, or ""."""

    def subfolder(path: str, label: str) -> Path:
        folders = path.split("/")[:-1]
        return Path(*folders[: folders.index(label) + 2]) if label in folders[:-1] else Path()

    rows = source.rows
    folders = pd.Series(map(subfolder, rows["path"], rows["label"]), rows.index)
    names = folders.map(lambda folder: folder.name).astype(str)
    if (names == "").mean() > 0.5:
        raise UserError(
            f"{source.path} does not say which slide, scan or patient each image is from. Inside each class "
            "folder, make a folder for each slide or patient. Or give a table with a column 'slide' or 'patient'."
        )
    if len(repeated := differing(folders.map(Path.as_posix).astype(str), names.str.casefold())):
        raise UserError(
            f"{source.path}: these folders have the same name, and may or may not be one patient: "
            f"{list_differences(repeated)}. Give each a name of its own, or give a table with the "
            "columns slide and patient."
        )
    return names


def _label_column(source: Source, chosen: str, names: pd.Series, noun: str) -> str:
    """Unless another is chosen, a column of diagnoses comes before `label`, which may label single images."""
    rows = source.rows
    if chosen != "label":
        return source.label_column(chosen)
    for owner in dict.fromkeys([noun, *NOUNS]):
        if owner in NOUNS and (heading := diagnosis_column(rows, owner)):
            return heading
    label, diagnosis = find_column(rows, "label"), find_column(rows, *DIAGNOSIS_HEADINGS)
    if label and diagnosis:
        is_complete = (rows[label] != "")[rows[diagnosis] != ""].all()
        return label if is_complete and differing(unify_spellings(rows[label]), names).empty else diagnosis
    if heading := diagnosis or label:
        return heading
    raise UserError(
        f"{source.path} gives no diagnosis. Write each {noun}'s in a column 'diagnosis', or name the column that has "
        f"it with data.label (or --label). The columns are: {some_of(rows, 30)}."
    )


def _fill_bags(cells: pd.Series, names: pd.Series, used: pd.Series) -> pd.Series:
    """An empty cell takes its bag's value, if the bag has just one. A row that is left out may still give it."""
    for bags in (names.where(used, ""), names):
        if (cells == "").any():
            given = cells.mask((cells == "") | (bags == "")).groupby(bags)
            only = given.transform("first").where(given.transform("nunique") == 1)
            cells = cells.mask(cells == "", only.fillna(""))
    return cells
