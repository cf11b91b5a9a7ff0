"""A study's slides with a known diagnosis, each scored whole by models that did not learn from it."""

import functools

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import UNKNOWN, tier_of
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.rule import Rule, Scored
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder


class HeldOutSlides:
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
        rule = self.rule(
            start, self.table["fold"].isin(self.table["fold"][own]).to_numpy() | self.tested_by(model)
        )
        return rule if rule.has_threshold else self.rule(start, own)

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
            table.loc[rows, "score"], table.loc[rows, "threshold"] = (
                rule.suspicion(scores),
                rule.threshold(target),
            )
            table.loc[rows, "aggregate"] = rule.aggregate
        fits = []
        for fold, rows in table.groupby("fold").indices.items():
            # Scores by different aggregates cannot be ranked together.
            chosen = table["aggregate"].iloc[rows].unique()
            ranking = start.suspicion(cases.scores[chosen[0] if len(chosen) == 1 else start.aggregate][rows])
            answers = Predictions(
                labels=tier_of(cases.labels[rows], start.tiers),
                probabilities=np.column_stack([1 - ranking, ranking]),
                predicted=called[rows],
                images=rows,
                groups=cases.blocks[rows],
                blocks=cases.blocks[rows],
                positive=1,
                fold=fold,
            )
            fits.append(answers)
        table["result"] = np.array(["negative", "suspicious", ""])[called]
        return table, ArmPredictions(fits, 1 / len(fits), len(fits))

    def _score(self, start: Rule) -> Scored:
        parts, labels = [], ClassScheme(self._folder.record.classes).indices(self.table["diagnosis"])
        for label, block, file in zip(
            labels, pd.factorize(self.table["block"])[0], self.table["file"], strict=True
        ):
            tiles = _read(file, "probabilities").astype(float)
            scores = start.score_every_way(tiles, np.zeros(len(tiles), int))
            parts.append(Scored(np.array([label]), np.array([block]), np.array([len(tiles)]), scores))
        return Scored.joined(parts)


def _read(file: object, name: str) -> np.ndarray:
    with np.load(str(file)) as stored:
        return stored[name]
