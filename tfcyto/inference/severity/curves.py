"""The models that `severity` compares. Each gives one curve."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tfcyto.arguments import PathLike, as_paths
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.predictor import Predictor, load_predictor
from tfcyto.inference.sources import check_study_options, open_file, open_study
from tfcyto.spelling import spelling_key
from tfcyto.wording import did_you_mean, some_of

Models: TypeAlias = PathLike | Predictor | Sequence[PathLike | Predictor]


@dataclass(frozen=True)
class Curve:
    name: str
    predictor: Predictor
    arm: str = ""
    where: tuple[Path, str] | None = None  # its study and training set


def open_curves(given: Models, arms: list[str], train_sets: list[str], aggregate: str | None) -> list[Curve]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    loaded = [load_predictor(each, aggregate=aggregate) for each in listed if isinstance(each, Predictor)]
    paths = [path for each in listed if not isinstance(each, Predictor) for path in as_paths(each)]
    if not listed:
        raise UserError("Give --model: a saved model, or a study folder.")
    curves = _saved_curves(paths, arms, train_sets, aggregate)
    return curves + [Curve(f"predictor {number}", each) for number, each in enumerate(loaded, 1)]


def _saved_curves(
    models: Sequence[Path], arms: Sequence[str], train_sets: Sequence[str], aggregate: str | None
) -> list[Curve]:
    check_study_options(models, arms, train_sets)
    models = list({path.resolve(): path for path in models}.values())
    short = len({path.resolve().stem for path in models}) == len(models)
    curves = []
    for path in models:
        source = path.resolve().stem if short else str(path)
        if not path.is_dir():
            curves.append(Curve(source, Predictor([open_file(path)], aggregate=aggregate)))
            continue
        study = StudyFolder(path)
        record = study.record
        if train_sets and len(models) == 1 and record.design != "external":
            raise UserError(f"--train-set is for a study of `tfcyto external`, and {path} is not one.")
        for wanted_set, wanted_arm in itertools.product(train_sets or record.train_sets, arms or record.arms):
            opened = open_study(study, wanted_arm, wanted_set)
            name = f"{opened.arm}, trained on {opened.train_set}" if opened.train_set else opened.arm
            name = f"{source}: {name}" if len(models) > 1 else name
            curves.append(
                Curve(name, Predictor([opened], aggregate=aggregate), opened.arm, (path, opened.train_set))
            )
    return list({curve.name: curve for curve in curves}.values())


def shared_positive(curves: list[Curve], chosen: str | None) -> str:
    first = curves[0].predictor
    positive = chosen or first.positive
    if positive is None:
        raise UserError(
            f"{curves[0].name} has no positive class. Give --positive: {some_of(first.classes, 30)}."
        )
    for curve in curves:
        classes = curve.predictor.classes
        if not chosen and spelling_key(curve.predictor.positive or "") != spelling_key(positive):
            raise UserError(
                f"The positive class is '{positive}' for {curves[0].name} and '{curve.predictor.positive}' for "
                f"{curve.name}. Give --positive, or score them in separate runs."
            )
        if spelling_key(positive) not in map(spelling_key, classes):
            raise UserError(
                f"--positive: '{positive}' is not a class of {curve.name}. {did_you_mean(positive, classes)}"
            )
    return positive


def minmax_pairs(curves: list[Curve], names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Two curves, or two arms within each study and training set."""
    if len(names) != 2:
        raise UserError(f"--minmax needs two arms or curves, but got {some_of(map(repr, names))}.")
    firsts, seconds = (
        [c for c in curves if spelling_key(name) in (spelling_key(c.name), spelling_key(c.arm))]
        for name in names
    )
    for name, found in zip(names, (firsts, seconds), strict=True):
        if not found:
            raise UserError(
                f"--minmax: there is no curve '{name}'. {did_you_mean(name, [c.name for c in curves])}"
            )
    alone = len(firsts) == len(seconds) == 1
    pairs = [(a, b) for a in firsts for b in seconds if a is not b and (alone or a.where == b.where)]
    if not pairs:
        raise UserError(f"--minmax needs two different arms or curves, and got {some_of(map(repr, names))}.")
    for a, b in pairs:
        if set(map(spelling_key, a.predictor.classes)) != set(map(spelling_key, b.predictor.classes)):
            raise UserError(f"--minmax needs the same classes in {a.name} and {b.name}.")
        if a.predictor.has_bags != b.predictor.has_bags:
            raise UserError(
                f"--minmax cannot combine a model of bags with one of images: {a.name} and {b.name}."
            )
    return {
        f"min-max of {a.arm if a.arm and a.where == b.where else a.name} and {b.name}": (a.name, b.name)
        for a, b in pairs
    }
