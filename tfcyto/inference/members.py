"""What `--model` names, and which of its saved models may answer for an image. No Keras here."""

import functools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.analysis.thresholds import deployed_threshold
from tfcyto.config.schema import DataSettings
from tfcyto.errors import UserError, did_you_mean, some_of
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder, is_study
from tfcyto.models.card import ModelCard, read_card
from tfcyto.tables import fold


@dataclass(frozen=True, eq=False)
class Member:
    path: Path
    card: ModelCard
    key: FitKey | None = None


@dataclass(frozen=True)
class Identity:
    """What can tie an image to a study. A nearly blank one is like any other, so only its file can."""

    pixel_hash: str
    blank: bool = False
    file: Path | None = None
    group: str = ""


@dataclass(frozen=True)
class Choice:
    members: tuple[Member, ...]
    threshold: float | None
    held_out: bool = False  # the study knows the image or its patient, and these members were tested on it
    seen: bool = False  # these members were trained on it or on its patient


class SingleModel:
    """A saved model. While it lies in its study folder, that tells which patients it has seen."""

    def __init__(self, path: Path) -> None:
        card = read_card(path)
        self.members: tuple[Member, ...] = (Member(path, card),)
        self.threshold = card.threshold
        self._hashes = frozenset(card.training_hashes)
        self._cohort: Cohort | None = None
        here = path.resolve()
        if study := next(filter(is_study, here.parents[:5]), None):
            folder = StudyFolder(study)
            for key, file in (folder.models() | folder.models(final=True)).items():
                if file == here:
                    self._cohort, self._key = Cohort(folder, key.train_set), key

    @property
    def data(self) -> DataSettings | None:
        return self._cohort.data if self._cohort else None

    def choose(self, image: Identity) -> Choice:
        seen = image.pixel_hash in self._hashes and not image.blank
        if self._cohort and (block := self._cohort.block_of(image)):
            seen = block not in self._cohort.tested_blocks(self._key)
        return Choice(self.members, self.threshold, seen=seen)


class StudyModels:
    """One arm of a study: its final model if it has one, or else its kept models."""

    def __init__(self, folder: StudyFolder, arm: str | None, train_set: str | None) -> None:
        record = folder.record
        arm = _pick(folder, "--arm", arm, list(record.arms))
        train_set = _pick(folder, "--train-set", train_set, record.train_sets)
        self._folds, final = (
            tuple(
                Member(file, read_card(file), key)
                for key, file in folder.models(is_final).items()
                if (key.arm, key.train_set) == (arm, train_set)
            )
            for is_final in (False, True)
        )
        self.members = final or self._folds
        if not self.members:
            raise UserError(
                f"{folder.path} has no saved model of the arm '{arm}'. Let the study finish a fit with "
                "keep_models set to first or all, or train a model to deploy with `tfcyto train --final`."
            )
        self.threshold = deployed_threshold(folder, arm, train_set)
        if self.threshold is None:
            self.threshold = self.members[0].card.threshold
        self._cohort = Cohort(folder, train_set)
        self.data: DataSettings | None = self._cohort.data
        self._for_block = functools.cache(self._choose_for_block)

    def choose(self, image: Identity) -> Choice:
        return self._for_block(self._cohort.block_of(image))

    def _choose_for_block(self, block: str | None) -> Choice:
        if block is None:
            return Choice(self.members, self.threshold)
        unaware = tuple(each for each in self._folds if block in self._cohort.tested_blocks(each.key))
        if not unaware:
            return Choice(self.members, self.threshold, seen=True)
        # The study's own threshold was set on these very images; each fold's was not.
        thresholds = [each.card.threshold for each in unaware if each.card.threshold is not None]
        return Choice(unaware, sum(thresholds) / len(thresholds) if thresholds else None, held_out=True)


class Cohort:
    """The images that a study's models could have been trained on, by block: what its splits keep whole."""

    def __init__(self, folder: StudyFolder, train_set: str) -> None:
        self._folder, images = folder, folder.images
        self.data = folder.record.settings.datasets.get(train_set) or folder.record.settings.data
        own = images[images["dataset"] == train_set] if train_set else images
        self._images = images[images["block"].isin(own["block"])]
        self._by_hash = self._images.groupby("pixel_hash").indices
        self._blocks, self._paths = self._images["block"].tolist(), self._images["path"].tolist()
        ids = own["group"].str.removeprefix(f"{train_set}/" if train_set else "").map(fold)
        grouped = folder.record.datasets[train_set].grouped_by
        self._by_group = dict(zip(ids, own["block"], strict=True)) if grouped else {}
        self.tested_blocks = functools.cache(self._tested_blocks)

    def block_of(self, image: Identity) -> str | None:
        rows = self._by_hash.get(image.pixel_hash, ())
        if len(rows) and not image.blank:
            return self._blocks[rows[0]]
        if len(rows) and image.file and (block := self._by_file.get(image.file.resolve())):
            return block
        return self._by_group.get(fold(image.group))

    @functools.cached_property
    def _by_file(self) -> dict[Path, str]:
        files = self._folder.image_files(self._paths)
        return {file.resolve(): block for file, block in zip(files, self._blocks, strict=True)}

    @functools.cached_property
    def _splits(self) -> pd.DataFrame:
        return self._folder.splits().merge(self._images[["path", "block"]], on="path")

    def _tested_blocks(self, key: FitKey) -> frozenset[str]:
        if key.is_final:
            return frozenset()
        rows = self._splits
        rows = rows[(rows["repeat"] == key.repeat) & (rows["fold"] == key.fold)]
        if key.train_set:
            rows = rows[rows["train_set"] == key.train_set]
        tested = rows["role"] == "test"
        learnt = rows["role"].isin(["train", "validation"])
        return frozenset(rows["block"][tested]) - frozenset(rows["block"][learnt])


Models = SingleModel | StudyModels


def open_models(path: Path, arm: str | None = None, train_set: str | None = None) -> Models:
    if path.is_dir():
        return StudyModels(StudyFolder(path), arm, train_set)
    return SingleModel(path)


def _pick(folder: StudyFolder, option: str, wanted: str | None, choices: list[str]) -> str:
    if wanted is None and len(choices) > 1:
        raise UserError(f"{folder.path} has several to choose from. Give {option}: {some_of(choices, 30)}.")
    if wanted is None or choices == [""]:
        return choices[0]
    matches = [name for name in choices if name == wanted] or [n for n in choices if fold(n) == fold(wanted)]
    if len(matches) != 1:
        raise UserError(f"{option} '{wanted}' is not in {folder.path}. {did_you_mean(wanted, choices)}")
    return matches[0]
