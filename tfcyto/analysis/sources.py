"""Study folders and tables of predictions, gathered into one set of results."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.cross_fitting import GROUP, CrossFitted
from tfcyto.analysis.foreign import PredictionTable, short_name
from tfcyto.analysis.predictions import (
    ArmPredictions,
    Numbering,
    Sets,
    StudyFits,
    by_sets,
    digest,
    predictions_by_fit,
)
from tfcyto.analysis.thresholds import check_target
from tfcyto.analysis.units import Unit, study_draws, study_unit, unit_of_images
from tfcyto.arguments import PathLike, as_path, is_dataframe
from tfcyto.config.aggregates import AUTO, aggregate_option
from tfcyto.config.schema import CompareSettings
from tfcyto.data.draws import RANDOM_SAMPLE, Draws, draws_of
from tfcyto.data.grades import grades_of
from tfcyto.data.inherited_labels import inherited_from
from tfcyto.data.labels import guess_positive
from tfcyto.errors import UserError
from tfcyto.folder.record import StudyRecord
from tfcyto.folder.study_folder import PREDICTIONS, StudyFolder, is_study
from tfcyto.spelling import column_key, spelling_key
from tfcyto.wording import count, did_you_mean, some_of

OWN_COLUMNS = ["path", "label", "group", "block", "pixel_hash", "dataset"]


StudyLike: TypeAlias = PathLike | StudyFolder  # what `kfold` returns is a PathLike
SourceLike: TypeAlias = StudyLike | pd.DataFrame


def source_path(given: SourceLike, name: str = "the DataFrame") -> Path:
    return given.path if isinstance(given, StudyFolder) else as_path(given, name)


def source_paths(given: SourceLike | Iterable[SourceLike]) -> list[Path]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str | os.PathLike | pd.DataFrame)
    sources: list = list(given) if is_several else [given]  # type: ignore[arg-type]
    if not sources:
        raise UserError("There is nothing to compare. Give a study's folder, or a table of predictions.")
    if len(sources) == 1:
        return [source_path(sources[0])]
    return [source_path(each, f"DataFrame {number}") for number, each in enumerate(sources, 1)]


def split_names(given: str | Iterable[object]) -> list[str]:
    """From a list, or from one text with commas between the names."""
    names = given.split(",") if isinstance(given, str) else map(str, given)
    return [name.strip() for name in names if name.strip()]


def choose(option: str, given: str, choices: Sequence[str]) -> str:
    """The choice that the user meant, whatever its case and spacing."""
    near = [choice for choice in choices if column_key(choice) == column_key(given)]
    if given in choices or len(near) == 1:
        return given if given in choices else near[0]
    raise UserError(f"{option}: there is no '{given}'. {did_you_mean(given, choices)}")


@dataclass
class Results:
    """Every arm's predictions, and what else the sources say of the arms and the images."""

    scheme: ClassScheme
    aggregate: str = AUTO
    target: float | None = None  # a sensitivity asked for after training, in place of each arm's own
    settings: CompareSettings | None = None  # what the first study chose before it ran
    arms: dict[Sets, dict[str, CrossFitted]] = field(default_factory=dict)  # by test design, then by name
    names: dict[str, str] = field(default_factory=dict)  # what the first study's arms are called here
    factors: dict[str, dict[str, str]] = field(default_factory=dict)  # each arm's settings
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)  # the manifest's others, by image number
    studies: dict[Path, tuple[StudyRecord, pd.DataFrame]] = field(default_factory=dict)  # with their fits.csv
    sites: dict[str, list[str]] = field(default_factory=dict)  # by arm, the site that each fold held out
    several_sources: bool = False
    score_columns: list[str] = field(default_factory=list)  # if the sources are tables of scores
    score_cautions: list[str] = field(default_factory=list)  # what those tables say of their scores
    unscored_rows: int = 0  # of those, left out for having no value of the metric
    numbering: Numbering = field(default_factory=Numbering)
    labels: pd.Series = field(default_factory=lambda: pd.Series(dtype=str))  # by image number
    patients: dict[Path, pd.Series] = field(default_factory=dict)  # each source's worst labels, by patient
    draws: dict[str, Draws] = field(default_factory=dict)  # by data set, for those that need a caution

    @property
    def all_draws(self) -> Draws:
        return Draws.largest(self.draws.values())

    @property
    def tested_arms(self) -> list[CrossFitted]:
        return [arm for arms in self.arms.values() for arm in arms.values() if arm.predictions.fits]

    @property
    def grouped(self) -> bool:
        return all(arm.predictions.grouped for arms in self.arms.values() for arm in arms.values())

    @property
    def units(self) -> list[Unit]:
        return list(dict.fromkeys(arm.predictions.unit for arm in self.tested_arms))

    @property
    def planned_level(self) -> str:
        """Where images have no labels of their own it is the patient's, whatever the study file says."""
        labelled = all(unit.is_labelled_image for unit in self.units)
        return (self.settings or CompareSettings()).level if labelled else GROUP

    def has_unlike_cases(self, sets: Sets) -> bool:
        """Whether some arms answered for images and others for bags, or for other kinds of bag."""
        arms = [arm.predictions for arm in self.arms.get(sets, {}).values()]
        return len({arm.unit.noun for arm in arms if arm.fits}) > 1

    def groupings(self, asked: Sequence[str]) -> list[str]:
        """The settings and manifest columns that `--by` names."""
        settings = (key for own in self.factors.values() for key in own)
        choices = list(dict.fromkeys([*settings, *self.columns]))
        if asked and not choices:
            raise UserError(f"--by: there is no '{asked[0]}'. The table has no other column to group by.")
        return list(dict.fromkeys(choose("--by", name, choices) for name in asked))

    @property
    def training(self) -> pd.DataFrame:
        return pd.concat([fits for _, fits in self.studies.values()] or [pd.DataFrame()], ignore_index=True)

    def add_arm(
        self, sets: Sets, name: str, predictions: ArmPredictions, target: float | None = None
    ) -> None:
        arm = CrossFitted(predictions, self.scheme, self.aggregate, self.target or target)
        self.arms.setdefault(sets, {})[name] = arm

    def add_draws(self, dataset: str, draws: Draws) -> None:
        if draws.caution:
            self.draws[dataset] = Draws.largest([draws, self.draws.get(dataset, Draws())])

    def add_columns(self, paths: pd.Series, others: pd.DataFrame) -> None:
        self.columns = self.columns.combine_first(others.set_axis(self.numbering(paths)))

    def add_images(self, images: pd.DataFrame, others: pd.DataFrame, source: Path) -> bytes:
        """A source's images, a row each. Returns a fingerprint that is the same for identical cohorts."""
        numbers, groups = self.numbering(images["path"]), self.numbering(images["group"])
        labels = images["label"].set_axis(numbers)
        self.labels = self.labels.combine_first(labels)
        if len(differing := images["path"][(self.labels[numbers] != labels).to_numpy()]):
            raise UserError(
                f"{source} and an earlier source give different labels to {count(len(differing), 'image')} "
                f"({some_of(differing, 3)}). Arms can only be compared on the same labels."
            )
        self.add_columns(images["path"], others)
        patient_of, patients = pd.factorize(images["group"], sort=True)
        self.patients[source] = pd.Series(self.scheme.worst_labels(images["label"], patient_of), patients)
        return digest(np.sort(numbers), groups[np.argsort(numbers)])


def gather(
    sources: Mapping[Path, StudyFolder | PredictionTable],
    positive: str | None = None,
    aggregate: str | None = None,
    target: float | None = None,
    grades: Sequence[str] = (),
    titles: Mapping[str, str] | None = None,
) -> Results:
    """The first study's settings hold for all, except those given here. `titles` renames arms."""
    about = {path: each.record if isinstance(each, StudyFolder) else each for path, each in sources.items()}
    first = next((each for each in about.values() if isinstance(each, StudyRecord)), None)
    classes = (first or next(iter(about.values()))).classes
    for path, own in about.items():
        if {*own.classes} != {*classes}:
            raise UserError(
                f"{path} has the classes {some_of(own.classes, 20)}, but another source has {some_of(classes, 20)}. "
                "Arms can only be compared on the same classes."
            )
    positive = _positive(classes, positive or (first.positive if first else None))
    aggregate = aggregate_option(aggregate) or (first.settings.data.aggregate if first else AUTO)
    check_target(target, positive)
    if first and not grades:
        scheme = replace(ClassScheme.of_study(first), positive=positive)
    else:
        scheme = ClassScheme(classes, positive, grades_of(classes, grades, option="--grades"))
    settings = first.settings.compare if first else None
    results = Results(scheme, aggregate, target, settings, several_sources=len(sources) > 1)
    for path, called in arm_names({path: list(own.arms) for path, own in about.items()}).items():
        source, names = sources[path], {arm: (titles or {}).get(arm, name) for arm, name in called.items()}
        if isinstance(source, StudyFolder):
            _add_study(results, source, names, path)
        else:
            _add_table(results, source, names, path)
    untested = CrossFitted(ArmPredictions([]), results.scheme)
    for sets, arms in results.arms.items():
        results.arms[sets] = {name: arms.get(name, untested) for name in results.factors}
        if sets and (internal := results.arms.get((sets[0], sets[0]))):
            for name in arms.keys() & internal.keys():
                arms[name].take_rules_from(internal[name])
    if any(map(results.has_unlike_cases, results.arms)):
        _require_same_patients(results)
    return results


def _require_same_patients(results: Results) -> None:
    """Answers for images and answers for bags can be compared only once both are answers for patients."""
    (first, expected), *others = results.patients.items()
    kinds = " and others for ".join(dict.fromkeys(f"{unit.noun}s" for unit in results.units))
    why = f"Some of these arms give answers for {kinds}, so they can only be compared by patient."
    if not results.grouped:
        raise UserError(f"{why} One of {some_of(results.patients)} names no patients.")
    for path, own in others:
        if len(unshared := own.index.symmetric_difference(expected.index)):
            raise UserError(
                f"{why} That needs the same patients, but only one of {first} and {path} has {some_of(unshared, 3)}."
            )
        if len(differing := own.index[own != expected]):
            raise UserError(
                f"{why} That needs the same diagnoses, but {first} and {path} differ on {some_of(differing, 3)}."
            )


def arm_names(arms: Mapping[Path, Sequence[str]]) -> dict[Path, dict[str, str]]:
    """What each source's arms are called. A name that two sources share gets its source's in front."""
    every = pd.Series([arm for own in arms.values() for arm in own])
    shared = set(every[every.duplicated()])
    short = len(set(map(short_name, arms))) == len(arms)
    prefix = {path: short_name(path) if short or is_dataframe(path) else path for path in arms}
    return {
        path: {arm: f"{prefix[path]}: {arm}" if arm in shared else arm for arm in arms[path]} for path in arms
    }


def arm_factors(arms: pd.Series, others: pd.DataFrame) -> dict[str, dict[str, str]]:
    """The columns that have one value for each arm, and so describe it."""
    by_arm = others.groupby(arms, sort=False)
    settings = by_arm.first().loc[:, (by_arm.nunique() == 1).all()]
    return {arm: row.to_dict() for arm, row in settings.iterrows()}


def _positive(classes: list[str], chosen: str | None) -> str | None:
    if chosen is None:
        return guess_positive(classes) if len(classes) == 2 else None
    by_key = {spelling_key(name): name for name in classes}
    if spelling_key(chosen) not in by_key:
        raise UserError(f"--positive: '{chosen}' is not a class. {did_you_mean(chosen, classes)}")
    return by_key[spelling_key(chosen)]


def _add_study(results: Results, folder: StudyFolder, names: dict[str, str], path: Path) -> None:
    record, images = folder.record, folder.examples
    results.names = results.names or names
    cohort = results.add_images(images, images.drop(columns=OWN_COLUMNS, errors="ignore"), path)
    _add_study_draws(results, folder)
    stored = StudyFits(folder, results.scheme, results.numbering)
    for arm, name in names.items():
        settings = record.arms[arm]
        (flat,) = pd.json_normalize(settings.model_dump()).to_dict("records")
        results.factors[name] = {
            key: value if isinstance(value, str) else str(value).lower() for key, value in flat.items()
        }
        if record.sites:
            results.sites[name] = record.sites
        # An arm's own target refers to its own positive class.
        target = settings.train.target_sensitivity if results.scheme.positive == record.positive else None
        for sets, tested in stored.of_arm(arm).items():
            results.add_arm(sets, name, replace(tested, cohort=cohort), target)
    results.studies[path] = record, folder.fits().assign(arm=lambda rows: rows["arm"].map(names))


def _add_study_draws(results: Results, folder: StudyFolder) -> None:
    for dataset in folder.record.datasets:
        results.add_draws(dataset, study_draws(folder, dataset))


def _add_table(results: Results, source: PredictionTable, names: dict[str, str], path: Path) -> None:
    table = source.table
    first = ~table.duplicated(["path", "label", "group"])
    images = table[first]
    if len(twice := images["path"][images["path"].duplicated()]):
        raise UserError(
            f"{path}, row {some_of(twice.index)}: the image '{twice.iloc[0]}' has another label or group in an "
            "earlier row. Each path must name one image."
        )
    factors = arm_factors(table["arm"], source.others)
    of_images = [
        name for name in source.others if (source.others[name].groupby(table["path"]).nunique() == 1).all()
    ]
    results.add_images(images, source.others.loc[first, of_images], path)
    with_others = images.join(source.others[of_images].drop(columns=list(images), errors="ignore"))
    owners = inherited_from(with_others, "label", results.scheme.names, results.scheme.positive)
    unit, grouped = unit_of_images(owners), not images["group"].equals(images["path"])
    study = StudyFolder(path.parent) if path.name == PREDICTIONS and is_study(path.parent) else None
    if study:
        _add_study_draws(results, study)
        results.add_columns(study.examples["path"], study.examples.filter([RANDOM_SAMPLE]))
    else:
        for sets, part in by_sets(with_others):
            results.add_draws(sets[1] if sets else "", draws_of(part))
    for arm, rows in table.groupby("arm", sort=False):
        results.factors[names[arm]] = factors.get(arm, {})
        if study and study.record.sites:
            results.sites[names[arm]] = study.record.sites
        for sets, part in by_sets(rows):
            fits = predictions_by_fit(part, results.scheme, results.numbering)
            # A study's own table does not say what its rows are, but the folder around it does.
            if study and (dataset := sets[1] if sets else "") in study.record.datasets:
                unit, grouped = study_unit(study, dataset), bool(study.record.datasets[dataset].grouped_by)
            tested = ArmPredictions.from_fits(fits, grouped, external=len(set(sets)) > 1)
            results.add_arm(sets, names[arm], replace(tested, unit=unit, by_site=names[arm] in results.sites))
