"""Going on with a study that has begun. It keeps its arms, groups and splits, and most changes are refused."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.audit.duplicates import join_groups
from tfcyto.config.schema import Arm, ImageSettings, Settings
from tfcyto.config.study_file import Study
from tfcyto.data.bags import BAG
from tfcyto.data.patient_ids import EXACT_IDS_SETTING, is_no_patient
from tfcyto.data.splits import Split
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import IMAGES, SPLITS, StudyFolder
from tfcyto.study.cohort import KEPT_TOGETHER, Cohort, fingerprint, in_dataset, kept_together, people
from tfcyto.study.partitions import ROLES, Partition
from tfcyto.study.sites import Sites
from tfcyto.wording import count, some_of

# Arms answer for model, train and preprocessing. Files may move: their contents are compared instead.
FREE_DATA_SETTINGS = {"path", "image_label", "exact_ids", "aggregate", "grades", *ImageSettings.model_fields}
NOT_COMPARED: dict[str, Any] = {
    "model": True,
    "train": True,
    "data": FREE_DATA_SETTINGS,
    "datasets": {"__all__": FREE_DATA_SETTINGS},
    "split": {"repeats"},
}


def resume_settings(begun: StudyFolder, study: Study) -> Study:
    """`study`, with arms that the folder already has under their stored names. Refuses other changes."""
    stored = begun.record
    arms = dict(study.arms)
    # An arm's automatic name changes when a grid is added around it.
    for old, arm in stored.arms.items():
        renamed = [new for new in arms if new not in stored.arms and not _arm_changes(arm, arms[new])]
        if old not in arms and renamed:
            arms = {old if name == renamed[0] else name: each for name, each in arms.items()}
            if study.settings.compare.baseline == renamed[0]:
                compare = study.settings.compare.model_copy(update={"baseline": old})
                study = replace(study, settings=study.settings.model_copy(update={"compare": compare}))

    changes = list(_differences(_compared(stored.settings), _compared(study.settings)))
    if study.settings.split.repeats < stored.settings.split.repeats:
        changes.append(f"split.repeats: {stored.settings.split.repeats} → {study.settings.split.repeats}")
    new = [name for name in arms if name not in stored.arms]
    for name, arm in stored.arms.items():
        if name in arms:
            changes += [f"arm '{name}': {change}" for change in _arm_changes(arm, arms[name])]
        else:
            nearest = min((_arm_changes(arm, arms[other]) for other in new), key=len, default=[])
            changes.append(
                f"arm '{name}' is gone" + (f" (a new one has {some_of(nearest)})" if nearest else "")
            )
    refuse_changes(begun, "settings", changes)
    return replace(study, arms={name: arms[name] for name in [*stored.arms, *new]})


def resume_cohort(begun: StudyFolder, cohort: Cohort) -> Cohort:
    """The cohort with the groups that the study began with. Its blocks can only grow."""
    table, manifests, notes = cohort.images, {}, list(cohort.notes)
    if not (begun.path / IMAGES).exists():
        same = fingerprint(table) == begun.record.fingerprint
        refuse_changes(begun, "data", [] if same else ["the images, labels or patients have changed"])
        return cohort
    comparable, was_regrouped = np.zeros(len(table), bool), False
    for name, manifest in cohort.manifests.items():
        # Format 1 grouped by what the settings name, even beside a column of patients.
        grouped_by = begun.record.datasets[name].grouped_by
        comparable[in_dataset(table, name)] = grouped_by is not None and grouped_by == manifest.grouped_by
        was_regrouped |= grouped_by != manifest.grouped_by
        manifests[name] = replace(manifest, grouped_by=grouped_by)
    _refuse_lost_patients(begun, table)
    _require_same_images(begun, table, comparable)
    stored = begun.images.set_index("path").loc[table["path"]].reset_index()
    patients = people(manifests)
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
    if was_regrouped and not np.array_equal(stored["group"].factorize()[0], table["group"].factorize()[0]):
        notes.append(
            "This study began with other groups than the patients, and its results by patient count those "
            "groups. To count the patients, give --out a new folder."
        )
    table = table.assign(group=stored["group"], block=blocks)
    return replace(cohort, manifests=manifests, images=table, notes=notes)


def resume_partitions(begun: StudyFolder, drawn: list[Partition], examples: pd.DataFrame) -> list[Partition]:
    """Those that were drawn, each replaced by the stored one if there is one."""
    if not (begun.path / SPLITS).exists():
        return drawn
    splits, stored = begun.splits(), {}
    splits = splits.assign(
        row=pd.Index(examples["path"]).get_indexer(splits["path"]), train_set=splits.get("train_set", "")
    )
    for (train_set, repeat, fold), rows in splits.groupby(["train_set", "repeat", "fold"]):
        if not np.array_equal(np.sort(rows["row"]), np.arange(len(examples))):
            raise UserError(
                f"{begun.path / SPLITS} was edited: repeat {repeat}, fold {fold} is incomplete. Put the "
                "original file back."
            )
        train, validation, test, shared = (np.sort(rows["row"][rows["role"] == role]) for role in ROLES)
        split = Split(int(repeat), int(fold), train, validation, test)
        stored[train_set, repeat, fold] = Partition(split, train_set, shared)
    return [stored.get((each.train_set, each.split.repeat, each.split.fold), each) for each in drawn]


def require_same_sites(begun: StudyFolder, sites: Sites) -> None:
    """Each fold must still test on the same images. A site may get another spelling."""
    if not (begun.path / SPLITS).exists():
        return
    tested = begun.splits().query("repeat == 1 and role == 'test'").set_index("path")["fold"]
    paths, folds = sites.cohort.examples["path"], pd.Index(sites.names).get_indexer(sites.of_examples) + 1
    if len(moved := paths[paths.map(tested) != folds]):
        change = f"{count(len(moved), sites.cohort.nouns[0])} with another '{sites.column}': {some_of(moved)}"
        refuse_changes(begun, "data", [change])


def refuse_changes(begun: StudyFolder, what: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{begun.path} holds a study with other {what}:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Only more repeats and new arms can be added. Undo the change, or give --out a new folder."
        )


def _compared(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(exclude=NOT_COMPARED) | {"order of data sets": list(settings.datasets)}


def _arm_changes(before: Arm, now: Arm) -> list[str]:
    # A file of weights may move too.
    both_files = not {before.model.weights, now.model.weights} & {"pretrained", "none"}
    exclude = {"model": {"weights"}} if both_files else None
    return list(_differences(before.model_dump(exclude=exclude), now.model_dump(exclude=exclude)))


def _differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if key.endswith("classes") and before == now and list(before or []) != list(now or []):
        yield f"{key}: the order {list(before)} → {list(now)}"
    elif isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _differences(before.get(name), now.get(name), f"{key}.{name}" if key else name)
    elif before != now:
        yield f"{key}: {before} → {now}"


def _require_same_images(begun: StudyFolder, table: pd.DataFrame, grouped: np.ndarray) -> None:
    """`grouped` marks the rows whose group is the user's, and not worked out from copies."""
    before, now = begun.images.set_index("path"), table.set_index("path")
    noun, contents = ("file", "features") if begun.record.feature_width else ("image", "pixels")
    both = before.index.intersection(now.index)
    differs = {
        name: both[before.loc[both, name] != now.loc[both, name]] for name in ("pixel_hash", "label", "group")
    }
    changed = {
        "added": now.index.difference(before.index),
        "missing": before.index.difference(now.index),
        f"with other {contents}": differs["pixel_hash"],
        "with another label": differs["label"],
        "with another patient": differs["group"].intersection(now.index[grouped]),
    }
    if begun.record.has_bags:
        changed["in another bag"] = both[before.loc[both, BAG] != now.loc[both, BAG]]
    lines = [
        f"{count(len(paths), noun)} {how}: {some_of(paths)}" for how, paths in changed.items() if len(paths)
    ]
    refuse_changes(begun, "data", lines)


def _refuse_lost_patients(begun: StudyFolder, table: pd.DataFrame) -> None:
    gone = begun.images[~begun.images["path"].isin(table["path"])]
    ids = gone["group"].str.partition("/")[2] if len(gone) and "dataset" in gone else gone["group"]
    if unknown := [
        each for each in ids.unique() if is_no_patient(each) and not is_no_patient(each, exact=True)
    ]:
        raise UserError(
            f"{begun.path} holds a study that took {some_of(map(repr, unknown))} for a patient's id, but such a "
            f"cell usually means that the patient is not known. To continue it, {EXACT_IDS_SETTING}. To leave "
            "those images out, give --out a new folder."
        )


def _on_both_sides(begun: StudyFolder, table: pd.DataFrame, units: pd.Series) -> pd.Series:
    """For each image, whether some stored split both tests and trains on its unit, such as its patient."""
    if not (begun.path / SPLITS).exists():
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
