"""The rules that go with a study's models: each fold's own, and those for new patients and whole slides."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.cross_fitting import GROUP, IMAGE, CrossFitted
from tfcyto.analysis.pooling import UNKNOWN, has_mixed_labels, tier_of
from tfcyto.analysis.predictions import ArmPredictions, Predictions, StudyFits, predictions_by_fit
from tfcyto.analysis.rule import Rule, Rules, Scored
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import VALIDATION_PREDICTIONS, StudyFolder

SLIDE_RESULTS = ClassScheme(["negative", "suspicious"], "suspicious")


class HeldOutSlides:
    """A study's slides with a known diagnosis, each scored whole by models that did not learn from it."""

    def __init__(self, folder: StudyFolder, arm: str, train_set: str = "") -> None:
        self._folder, self._arm, self._train_set = folder, arm, train_set
        self._scored = functools.cache(self._score)
        self.rule_for = functools.cache(self._rule_for)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """As `StudyFolder.whole_slides`, with `file` and `fold`."""
        slides = self._folder.whole_slides()
        slides = slides[(slides["dataset"] == self._train_set) & (slides["diagnosis"] != "")]
        files = [self._folder.slide_scores_file(self._arm, self._train_set, name) for name in slides["slide"]]
        slides = slides.assign(file=files).loc[[file.is_file() for file in files]].reset_index(drop=True)
        folds = pd.Series([int(_read(file, "fold")) for file in slides["file"]], dtype=int)
        if self._folder.record.sites:
            # A slide that is in no fold could be from any site.
            return slides.assign(fold=folds)[folds > 0].reset_index(drop=True)
        # A patient with no labelled tile is in no fold, and is dealt to one here.
        dealt = slides["block"][folds == 0].rank(method="dense") % self._folder.record.folds + 1
        return slides.assign(fold=folds.mask(folds == 0, dealt).astype(int))

    def tested_by(self, key: FitKey | None) -> np.ndarray:
        """The slides that a fold's own threshold must not rest on."""
        if key is None or self._folder.record.folds == 1 or self.table.empty:
            return np.zeros(len(self.table), bool)
        same_fold = (self.table["fold"] == key.fold) & (key.repeat == 1)
        return (same_fold | self.table["block"].isin(self._folder.tested_blocks(key))).to_numpy()

    def rule(self, start: Rule, without: np.ndarray | None = None) -> Rule:
        """With no threshold, unless the study has enough slides of each kind."""
        if self.table.empty or not start.can_be_set_on(cases := self._scored(start)):
            return start
        return start.set_on(cases if without is None else cases.take(~without))

    def _rule_for(self, start: Rule, block: str | None, model: FitKey | None = None) -> Rule:
        """For a slide of this patient: set on the other folds, or at least on other patients."""
        own = (self.table["block"] == block).to_numpy()
        same_fold = self.table["fold"].isin(self.table["fold"][own]).to_numpy()
        rule = self.rule(start, same_fold | self.tested_by(model))
        return rule if rule.has_threshold or self._folder.record.sites else self.rule(start, own)

    def judged(self, start: Rule, target: float | None) -> tuple[pd.DataFrame, ArmPredictions]:
        """Each slide's score and decision, as screening would give them; and the same, to be scored by fold."""
        if not self.rule(start).has_threshold:
            return pd.DataFrame(), ArmPredictions([])
        cases, table = self._scored(start), self.table[["slide", "group", "fold", "diagnosis"]].copy()
        called = np.full(len(table), UNKNOWN)
        for block, rows in self.table.groupby("block").indices.items():
            rule = self.rule_for(start, block)
            scores = cases.scores[rule.aggregate][rows]
            called[rows] = tier_of(rule.decide(scores, target), rule.tiers)
            table.loc[rows, "score"] = rule.suspicion(scores)
            table.loc[rows, "threshold"] = rule.threshold(target)
            table.loc[rows, "aggregate"] = rule.aggregate
        ranking = np.empty(len(table))
        for rows in table.groupby("fold").indices.values():
            # Scores by different aggregates cannot be ranked together.
            chosen = table["aggregate"].iloc[rows].unique()
            aggregate = chosen[0] if len(chosen) == 1 else start.aggregate
            ranking[rows] = start.suspicion(cases.scores[aggregate][rows])
        names = np.array([*SLIDE_RESULTS.names, ""])
        table["result"], labels = names[called], names[tier_of(cases.labels, start.tiers)]
        answers = table.assign(group=cases.blocks, label=labels, prediction=table["result"])
        fits = predictions_by_fit(answers.assign(p_negative=1 - ranking, p_suspicious=ranking), SLIDE_RESULTS)
        return table, ArmPredictions(fits, 1 / len(fits), len(fits))

    def _score(self, start: Rule) -> Scored:
        parts, labels = [], ClassScheme(self._folder.record.classes).indices(self.table["diagnosis"])
        blocks = pd.factorize(self.table["block"])[0]
        for label, block, file in zip(labels, blocks, self.table["file"], strict=True):
            tiles = _read(file, "probabilities").astype(float)
            scores = start.score_every_way(tiles, np.zeros(len(tiles), int))
            parts.append(Scored(np.array([label]), np.array([block]), np.array([len(tiles)]), scores))
        return Scored.joined(parts)


def _read(file: Path, name: str) -> np.ndarray:
    with np.load(file) as stored:
        return stored[name]


class StudyRules:
    """Of one arm and training set, from its held-out predictions in every repeat or in one."""

    def __init__(
        self,
        folder: StudyFolder,
        arm: str,
        train_set: str = "",
        aggregate: str | None = None,
        repeat: int | None = None,
    ) -> None:
        self._folder, self._arm, self._train_set, self._repeat = folder, arm, train_set, repeat
        self._aggregate = aggregate or folder.record.settings.data.aggregate
        self._target = folder.record.arms[arm].train.target_sensitivity
        self._scheme = ClassScheme.of_study(folder.record)
        self.slides = HeldOutSlides(folder, arm, train_set)
        self.of = functools.cache(self._of)
        self.for_images = functools.cache(self._for_images)

    def _of(self, key: FitKey | None = None) -> Rules:
        """For a fit's own test patients. With no fit, or the final one, for new patients."""
        fitted = self._crossed.predictions.fits and self._start and self._crossed.several_images
        patient = self._crossed.rule(GROUP, self._fit(key)) if fitted else self._start
        return self.for_images(key).model_copy(update={"patient": patient})

    def _for_images(self, key: FitKey | None) -> Rules:
        """Without the rule for patients, which takes longer to set."""
        image = self._crossed.rule(IMAGE, self._fit(key)) if self._crossed.predictions.fits else None
        return Rules(target=self._target, image=image)

    def _fit(self, key: FitKey | None) -> Predictions | None:
        return self._crossed.predictions.find(key.repeat, key.fold) if key and key.repeat else None

    def with_slides(self, key: FitKey | None = None) -> Rules:
        """Also with the rule for whole slides, which takes longer to set."""
        record = self._folder.record
        if record.positive is None:
            return self.of(key)
        start = Rule.for_slides(record.classes, [record.positive], self._aggregate, self.of(key).patient)
        rule = self.slides.rule(start, self.slides.tested_by(key))
        return self.of(key).model_copy(update={"slide": rule if rule.has_threshold else None})

    @functools.cached_property
    def _crossed(self) -> CrossFitted:
        fits, own = StudyFits(self._folder), (self._train_set,) * 2 if self._train_set else ()
        tested = fits.of_arm(self._arm, self._repeat).get(own, ArmPredictions([]))
        tested = tested if tested.fits else ArmPredictions(self._final_validation(fits))
        return CrossFitted(tested, self._scheme, self._aggregate)

    def _final_validation(self, fits: StudyFits) -> list[Predictions]:
        key = FitKey(arm=self._arm, repeat=0, fold=0)
        stored = (self._folder.fit_folder(key) / VALIDATION_PREDICTIONS).is_file()
        return fits.read(self._folder.fit_predictions(key, validation=True)) if stored else []

    @functools.cached_property
    def _start(self) -> Rule | None:
        """None if the study had one image of each patient, and so knows nothing of patients with several."""
        record, own = self._folder.record, self._folder.examples_of(self._train_set)
        if record.datasets[self._train_set].grouped_by is None or own["group"].is_unique:
            return None
        mixed = has_mixed_labels(self._scheme.indices(own["label"]), pd.factorize(own["group"])[0])
        return Rule.for_patients(self._scheme, self._aggregate, mixed)
