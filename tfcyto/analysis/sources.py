"""Study folders and tables of predictions, gathered into one set of results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.cross_fitting import CrossFitted
from tfcyto.analysis.foreign import PredictionTable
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
from tfcyto.config.aggregates import AUTO, aggregate_option
from tfcyto.config.schema import CompareSettings
from tfcyto.data.grades import grades_of
from tfcyto.data.labels import guess_positive
from tfcyto.errors import UserError
from tfcyto.folder.record import StudyRecord
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, did_you_mean, some_of

OWN_COLUMNS = ["path", "label", "group", "block", "pixel_hash", "dataset"]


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
    several_sources: bool = False
    score_columns: list[str] = field(default_factory=list)  # if the sources are tables of scores
    unscored_rows: int = 0  # of those, left out for having no value of the metric
    numbering: Numbering = field(default_factory=Numbering)
    labels: pd.Series = field(default_factory=lambda: pd.Series(dtype=str))  # by image number

    @property
    def tested_arms(self) -> list[CrossFitted]:
        return [arm for arms in self.arms.values() for arm in arms.values() if arm.predictions.fits]

    @property
    def grouped(self) -> bool:
        return all(arm.predictions.grouped for arms in self.arms.values() for arm in arms.values())

    @property
    def training(self) -> pd.DataFrame:
        return pd.concat([fits for _, fits in self.studies.values()] or [pd.DataFrame()], ignore_index=True)

    def add_arm(
        self, sets: Sets, name: str, predictions: ArmPredictions, target: float | None = None
    ) -> None:
        arm = CrossFitted(predictions, self.scheme, self.aggregate, self.target or target)
        self.arms.setdefault(sets, {})[name] = arm

    def add_images(self, images: pd.DataFrame, others: pd.DataFrame, source: Path) -> bytes:
        """A source's images, a row each. Returns a fingerprint that is the same for identical cohorts."""
        numbers, groups = self.numbering(images["path"]), self.numbering(images["group"])
        labels = images["label"].set_axis(numbers)
        self.labels = self.labels.combine_first(labels)
        if len(differing := images["path"][(self.labels[numbers] != labels).to_numpy()]):
            raise UserError(
                f"{source} labels {count(len(differing), 'image')} otherwise than an earlier source does "
                f"({some_of(differing, 3)}). Arms can only be compared on the same labels."
            )
        self.columns = self.columns.combine_first(others.set_axis(numbers))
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
                f"{path} has the classes {some_of(own.classes, 20)}, and another source {some_of(classes, 20)}."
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
    return results


def arm_names(arms: Mapping[Path, Sequence[str]]) -> dict[Path, dict[str, str]]:
    """What each source's arms are called. A name that two sources share gets its source's in front."""
    every = pd.Series([arm for own in arms.values() for arm in own])
    shared = set(every[every.duplicated()])
    short = len({path.resolve().stem for path in arms}) == len(arms)
    prefix = {path: path.resolve().stem if short else path for path in arms}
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
    stored = StudyFits(folder, results.scheme, results.numbering)
    for arm, name in names.items():
        settings = record.arms[arm]
        (flat,) = pd.json_normalize(settings.model_dump()).to_dict("records")
        results.factors[name] = {
            key: value if isinstance(value, str) else str(value).lower() for key, value in flat.items()
        }
        # An arm's own target refers to its own positive class.
        target = settings.train.target_sensitivity if results.scheme.positive == record.positive else None
        for sets, tested in stored.of_arm(arm).items():
            results.add_arm(sets, name, replace(tested, cohort=cohort), target)
    results.studies[path] = record, folder.fits().assign(arm=lambda rows: rows["arm"].map(names))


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
    grouped = not images["group"].equals(images["path"])
    for arm, rows in table.groupby("arm", sort=False):
        results.factors[names[arm]] = factors.get(arm, {})
        for sets, part in by_sets(rows):
            fits = predictions_by_fit(part, results.scheme, results.numbering)
            tested = ArmPredictions.from_fits(fits, grouped, external=len(set(sets)) > 1)
            results.add_arm(sets, names[arm], tested)
