"""The cohort of a study that has begun, which keeps the groups and blocks that its fits were made with."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.audit.duplicates import join_groups
from tfcyto.data.patient_ids import EXACT_IDS_SETTING, is_no_patient
from tfcyto.errors import UserError, count, some_of
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.study.cohort import KEPT_TOGETHER, Cohort, fingerprint, kept_together, people
from tfcyto.study.continuing import refuse_changes, require_same_images


def as_stored(cohort: Cohort, begun: StudyFolder) -> Cohort:
    """The cohort with the groups that the study began with. Its blocks can only grow."""
    if not (begun.path / "images.csv").exists():
        same = fingerprint(cohort.table) == begun.record.fingerprint
        refuse_changes(begun, "data", [] if same else ["the images, labels or groups have changed"])
        return cohort
    table, manifests = cohort.table, dict(cohort.manifests)
    comparable = pd.Series(False, index=table.index)
    for name, manifest in cohort.manifests.items():
        # Format 1 grouped by what the settings name, even beside a column of patients.
        grouped_by = begun.record.datasets[name].grouped_by
        comparable.iloc[cohort.rows_of(name)] = grouped_by is not None and grouped_by == manifest.grouped_by
        if grouped_by != manifest.grouped_by:
            manifests[name] = replace(manifest, grouped_by=grouped_by)
    _refuse_lost_patients(begun, table)
    require_same_images(begun, table, comparable)
    stored = begun.images.set_index("path").loc[table["path"]].reset_index()
    patients, notes = people(cohort.manifests), list(cohort.notes)
    _refuse_leaks(begun, table, patients)
    # Repeats that are added later must keep each patient, and each set of copies, whole too.
    joined = join_groups(
        stored["block"],
        [*patients.groupby(patients).indices.values(), *kept_together(manifests), *cohort.duplicates],
    )
    blocks = stored["block"].groupby(joined).transform("min")
    if crossing := _copies_across_parts(begun, table, cohort.duplicates):
        notes = [note.replace(KEPT_TOGETHER, "").strip() for note in notes]
        notes.append(
            f"This study began before {count(crossing, 'set')} of copies could be found, and its earlier splits "
            "both train and test on them. To keep them apart, give --out a new folder."
        )
    was_regrouped = any(manifests[name] is not each for name, each in cohort.manifests.items())
    if was_regrouped and not np.array_equal(
        pd.factorize(stored["group"])[0], pd.factorize(table["group"])[0]
    ):
        notes.append(
            "This study began with other groups than the patients, and its results by patient count those "
            "groups. To count the patients, give --out a new folder."
        )
    table = table.assign(group=stored["group"], block=blocks)
    return replace(cohort, manifests=manifests, table=table, notes=notes)


def _refuse_lost_patients(begun: StudyFolder, table: pd.DataFrame) -> None:
    gone = begun.images[~begun.images["path"].isin(table["path"])]
    ids = gone["group"].str.partition("/")[2] if len(gone) and "dataset" in gone else gone["group"]
    if unknown := [
        each for each in ids.unique() if is_no_patient(each) and not is_no_patient(each, exact=True)
    ]:
        raise UserError(
            f"{begun.path} holds a study that took {some_of(map(repr, unknown))} for a patient's id, but such a "
            f"cell usually means that the patient is not known. To go on with it, {EXACT_IDS_SETTING}. To leave "
            "those images out, give --out a new folder."
        )


def _on_both_sides(begun: StudyFolder, table: pd.DataFrame, units: pd.Series) -> pd.Series:
    """For each image, whether some stored split both tests and trains on its unit, such as its patient."""
    if not (begun.path / "splits.csv").exists():
        return pd.Series(False, table.index)
    splits = begun.splits()
    splits = splits[splits["role"] != "shared"]
    splits = splits.assign(unit=splits["path"].map(units.set_axis(table["path"])))
    keys = [splits[name] for name in ("train_set", "repeat", "fold", "unit") if name in splits]
    both_sides = (splits["role"] == "test").groupby(keys).transform("nunique") > 1
    return table["path"].isin(splits["path"][both_sides])


def _copies_across_parts(begun: StudyFolder, table: pd.DataFrame, duplicates: list[np.ndarray]) -> int:
    sets = pd.Series(join_groups(table["path"], duplicates))
    return sets[_on_both_sides(begun, table, sets)].nunique() if duplicates else 0


def _refuse_leaks(begun: StudyFolder, table: pd.DataFrame, patients: pd.Series) -> None:
    if len(ids := table["group"][_on_both_sides(begun, table, patients)].unique()):
        raise UserError(
            f"{begun.path} holds a study in which {count(len(ids), 'patient')} ({some_of(ids)}) can be both "
            "trained and tested on, so its results look better than they are. Give --out a new folder: the new "
            "study keeps each patient on one side. The old folder is left as it is."
        )
