"""What `--model` names: a saved model, or the saved models of one arm of a study."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfcyto.analysis.classes import ClassScheme
from tfcyto.config.schema import DataSettings
from tfcyto.data.grades import grades_of
from tfcyto.errors import UserError
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder, is_study
from tfcyto.models.card import ModelCard, read_card
from tfcyto.spelling import spelling_key
from tfcyto.wording import did_you_mean, some_of

Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Member:
    path: Path
    card: ModelCard
    key: FitKey | None = None  # the fit that saved it, while it lies in its study folder


@dataclass(frozen=True, eq=False)
class ModelSource:
    members: tuple[Member, ...]  # these answer for a new patient
    study: StudyFolder | None = None
    arm: str = ""
    train_set: str = ""
    folds: tuple[Member, ...] | None = None  # the arm's kept models; None if the user named one file

    @property
    def card(self) -> ModelCard:
        return self.members[0].card

    @property
    def data(self) -> DataSettings | None:
        return self.study.record.data_of(self.train_set) if self.study else None

    @property
    def scheme(self) -> ClassScheme:
        card, record = self.card, self.study and self.study.record
        grades = ClassScheme.of_study(record).grades if record else card.grades or grades_of(card.classes)
        return ClassScheme(card.classes, card.positive, grades)

    @property
    def is_file(self) -> bool:
        return self.folds is None


def open_sources(paths: Sequence[Path], arm: Names, train_set: Names) -> list[ModelSource]:
    """Study folders first, then files. `load_predictor` says how arms and training sets are paired with them."""
    if not paths:
        raise UserError("Give --model: a saved model, or a study folder.")
    arms, sets = ([given] if isinstance(given, str) else list(given or []) for given in (arm, train_set))
    check_study_options(paths, arms, sets)
    studies = [path for path in paths if path.is_dir()]
    wanted = max(len(studies), len(arms), len(sets))
    if any(len(given) not in (0, 1, wanted) for given in (studies, arms, sets)):
        raise UserError("Give --arm and --train-set once for all the study folders, or once for each.")
    folders = map(StudyFolder, itertools.cycle(studies))
    opened = map(open_study, folders, itertools.cycle(arms or [None]), itertools.cycle(sets or [None]))
    return [*itertools.islice(opened, wanted), *(open_file(path) for path in paths if not path.is_dir())]


def check_study_options(paths: Sequence[Path], arms: Sequence[str], train_sets: Sequence[str]) -> None:
    if (arms or train_sets) and not any(path.is_dir() for path in paths):
        raise UserError("--arm and --train-set choose within a study folder, but --model names no folder.")


def open_file(path: Path) -> ModelSource:
    """While a saved model lies in its study folder, that tells which patients it has seen."""
    card, here = read_card(path), path.resolve()
    if parent := next(filter(is_study, here.parents[:5]), None):
        study = StudyFolder(parent)
        for key, file in (study.models() | study.models(final=True)).items():
            if file == here:
                return ModelSource((Member(path, card, key),), study, key.arm, key.train_set)
    return ModelSource((Member(path, card),))


def open_study(study: StudyFolder, arm: str | None, train_set: str | None) -> ModelSource:
    """One arm's final model if it has one, or else its kept models."""
    arm = _pick(study, "--arm", arm, list(study.record.arms))
    train_set = _pick(study, "--train-set", train_set, study.record.train_sets)
    folds, final = (
        tuple(
            Member(file, read_card(file), key)
            for key, file in study.models(is_final).items()
            if (key.arm, key.train_set) == (arm, train_set)
        )
        for is_final in (False, True)
    )
    if not (final or folds):
        raise UserError(
            f"{study.path} has no saved model of the arm '{arm}'. Run the study with keep_models set to "
            "first or all, or train a final model with `tfcyto train --final`."
        )
    return ModelSource(final or folds, study, arm, train_set, folds)


def _pick(study: StudyFolder, option: str, wanted: str | None, choices: list[str]) -> str:
    if wanted is None and len(choices) > 1:
        raise UserError(
            f"{study.path} has several {'arms' if option == '--arm' else 'training sets'}. "
            f"Choose one with {option}: {some_of(choices, 30)}."
        )
    if wanted is None or choices == [""]:
        return choices[0]
    alike = [name for name in choices if spelling_key(name) == spelling_key(wanted)]
    if wanted not in choices and len(alike) != 1:
        raise UserError(f"{option} '{wanted}' is not in {study.path}. {did_you_mean(wanted, choices)}")
    return wanted if wanted in choices else alike[0]
