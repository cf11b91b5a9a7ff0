"""What `--model` names, and which of its saved models may answer for an image. No Keras here."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfcyto.data.patient_ids import match_patients
from tfcyto.errors import UserError, did_you_mean, some_of
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder, is_study
from tfcyto.models.card import ModelCard, read_card
from tfcyto.tables import spelling_key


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
    block: str | None = None  # if it is known already


@dataclass(frozen=True)
class Choice:
    members: tuple[Member, ...]
    key: FitKey | None = None  # the fit whose own rules apply; with none, the study's
    held_out: bool = False  # the study knows the image or its patient, and these members were tested on it
    seen: bool = False  # these members were trained on it or on its patient


class Cohort:
    """The images that a study's models could have been trained on, by block: what its splits keep whole."""

    def __init__(self, folder: StudyFolder, train_set: str) -> None:
        self.folder, images = folder, folder.images
        self.data = folder.record.data_of(train_set)
        self.own = own = folder.images_of(train_set)
        self._images = images[images["block"].isin(own["block"])]
        self._by_hash = self._images.groupby("pixel_hash").indices
        self._blocks, self._paths = self._images["block"].tolist(), self._images["path"].tolist()
        ids = own["group"].str.removeprefix(f"{train_set}/" if train_set else "")
        grouped = folder.record.datasets[train_set].grouped_by
        self._by_group = dict(zip(ids, own["block"], strict=True)) if grouped else {}
        self._known_blocks = frozenset(self._blocks)
        self._spelling: dict[str, str | None] = {}
        self.tested_blocks = functools.cache(folder.tested_blocks)

    def learn_spellings(self, ids: Iterable[str], exact: bool = False) -> None:
        """Match ids with the study's, which may have other zeros or punctuation. All at once is quicker."""
        if new := set(ids) - set(self._spelling):
            self._spelling |= dict.fromkeys(new) | match_patients(new, self._by_group, exact=exact)

    def block_of(self, image: Identity) -> str | None:
        if image.block in self._known_blocks:
            return image.block
        rows = self._by_hash.get(image.pixel_hash, ())
        if len(rows) and not image.blank:
            return self._blocks[rows[0]]
        if len(rows) and image.file and (block := self._by_file.get(image.file.resolve())):
            return block
        self.learn_spellings([image.group])
        return self._by_group.get(self._spelling[image.group])

    @functools.cached_property
    def _by_file(self) -> dict[Path, str]:
        files = self.folder.image_files(self._paths)
        return {file.resolve(): block for file, block in zip(files, self._blocks, strict=True)}


class SingleModel:
    """A saved model. While it lies in its study folder, that tells which patients it has seen."""

    def __init__(self, path: Path) -> None:
        card, key, here = read_card(path), None, path.resolve()
        self._hashes = frozenset(card.training_hashes)
        self.cohort: Cohort | None = None
        if study := next(filter(is_study, here.parents[:5]), None):
            folder = StudyFolder(study)
            files = folder.models() | folder.models(final=True)
            if key := next((each for each, file in files.items() if file == here), None):
                self.cohort = Cohort(folder, key.train_set)
        self.members: tuple[Member, ...] = (Member(path, card, key),)

    def choose(self, image: Identity) -> Choice:
        seen, key = image.pixel_hash in self._hashes and not image.blank, self.members[0].key
        if self.cohort and key and (block := self.cohort.block_of(image)):
            seen = block not in self.cohort.tested_blocks(key)
        return Choice(self.members, key, seen=seen)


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
        self.cohort = Cohort(folder, train_set)
        self._for_block = functools.cache(self._choose_for_block)

    def choose(self, image: Identity) -> Choice:
        return self._for_block(self.cohort.block_of(image))

    def _choose_for_block(self, block: str | None) -> Choice:
        if block is None:
            return Choice(self.members)
        unaware = tuple(
            each for each in self._folds if each.key and block in self.cohort.tested_blocks(each.key)
        )
        # The study's own thresholds were set on this very patient; each fold's were not.
        return Choice(unaware, unaware[0].key, held_out=True) if unaware else Choice(self.members, seen=True)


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
    matches = [name for name in choices if name == wanted] or [
        n for n in choices if spelling_key(n) == spelling_key(wanted)
    ]
    if len(matches) != 1:
        raise UserError(f"{option} '{wanted}' is not in {folder.path}. {did_you_mean(wanted, choices)}")
    return matches[0]
