"""Reading a study file with its overrides, and working out its arms."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

from tfcyto.arguments import PathLike, TableLike, as_path
from tfcyto.config import yaml_text
from tfcyto.config.assignments import EMPTY, Assignment, flatten, settings_from
from tfcyto.config.schema import (
    COLOUR_AUGMENT,
    Arm,
    ImageSettings,
    Preprocessing,
    Settings,
    TrainSettings,
    ValueRange,
)
from tfcyto.errors import UserError
from tfcyto.wording import did_you_mean

MAX_ARMS = 500
ARM_DATA_KEYS = [("data", name) for name in ImageSettings.model_fields]

StudyLike: TypeAlias = PathLike | Mapping[str, Any]  # a file, a ready study's name, or a file's content
Overrides: TypeAlias = (
    Mapping[str, Any] | Sequence[str]
)  # {"train.epochs": 3}, or ["train.epochs=3"] as for --set
Variant = tuple[str, list[Assignment]]  # its name, and what it changes


@dataclass(frozen=True)
class Study:
    settings: Settings
    arms: dict[str, Arm]
    defaults: dict[str, Any]

    def with_range(self, value_range: ValueRange | None) -> "Study":
        """With every arm reading 16-bit images in this range."""
        arms = {
            name: arm.model_copy(update={"data": arm.data.with_range(value_range)})
            for name, arm in self.arms.items()
        }
        return Study(self.settings, arms, self.defaults)


@dataclass(frozen=True)
class StudyFile:
    name: str
    origin: str
    base: list[Assignment]
    axes: list[list[Variant]]  # the named arms, then each of the grid's keys: an arm takes one from each

    def resolve(self, defaults: dict[str, Any] | None = None) -> Study:
        """Fill in what the file leaves out: from a begun study's `defaults`, or else this release's."""
        defaults = defaults or Settings().model_dump()
        settings = settings_from(defaults, self.base)
        arms: dict[str, Arm] = {}
        for variants in itertools.product(*self.axes):
            changes = [each for _, of_variant in variants for each in of_variant]
            own = settings_from(defaults, self.base + changes)
            name = ", ".join(name for name, _ in variants) or own.model.name
            if name in arms:
                raise UserError(
                    f"{self.origin}: the arm '{name}' occurs twice. Give each value in a grid once."
                )
            arms[name] = Arm(data=Preprocessing.from_settings(own.data), model=own.model, train=own.train)
        baseline = settings.compare.baseline
        if baseline is not None and baseline not in arms:
            raise UserError(
                f"{self.origin}: compare.baseline '{baseline}' is not an arm of this study. "
                f"{did_you_mean(baseline, arms)}"
            )
        return Study(settings, arms, defaults)

    def resolve_for_colour(self) -> Study:
        """With this release's defaults for images in colour."""
        return self.resolve(Settings(train=TrainSettings(augment=COLOUR_AUGMENT)).model_dump())


def read_study_file(
    config: StudyLike | None, overrides: Overrides | None = (), data: "TableLike | None" = None
) -> StudyFile:
    """Paths in a dict start from the current folder."""
    name, origin, folder = "study", "the default study", Path()
    tree: dict[str, Any] = {}
    if isinstance(config, Mapping):
        origin = "the study's dict"
        tree = yaml_text.as_text(config, origin)
    elif not isinstance(config, str | os.PathLike | None):
        raise UserError(
            f"A study is a file, the name of a ready study or a dict, and not a {type(config).__name__}. "
            "Give a table of images as `data`."
        )
    elif config:
        name, origin = Path(config).stem, os.fspath(config)
        tree, folder = _load(as_path(config))
    if "fingerprint" in tree:
        raise UserError(
            f"{origin} is the record of a study that has already started. To continue it, repeat its command."
        )
    grid = _grid_entries(tree.pop("grid", ""), origin, folder)
    arms = _named_arms(tree.pop("arms", ""), origin, folder)
    base = list(flatten((), tree, origin, folder))
    times_given = Counter(assignment.key for assignment in base)
    for assignment in base:
        if times_given[assignment.key] > 1:
            raise UserError(f"{origin}: {assignment.name} is given twice. Keep one.")
        if assignment.key[0] == "datasets" and ("data", *assignment.key[2:]) in ARM_DATA_KEYS:
            raise UserError(
                f"{origin}: {assignment.name} must be the same for all data sets. Set it under data."
            )

    option = "overrides" if isinstance(overrides, Mapping) else "--set"
    for key, value in _read_overrides(overrides):
        head, _, rest = key.partition(".")
        if head == "grid":
            given = {rest: (value, option, Path())} if rest else _grid_entries(value, option, Path())
            grid = grid | given if rest else given
        elif head == "arms":
            arms = _set_in_arms(arms, rest, value, option)
        else:
            for assignment in flatten(tuple(key.split(".")), value, option, Path()):
                _require_not_in_arms(assignment, arms)
                grid.pop(assignment.name, None)  # one value for a key that the grid varied
                base.append(assignment)
    if data is not None:
        base.append(Assignment(("data", "path"), str(as_path(data).absolute()), "--data"))

    axes = [list(arms.items())] if arms else []
    axes += [_grid_axis(key, *entry) for key, entry in grid.items()]
    _check_axes(axes, origin)
    return StudyFile(name, origin, base, axes)


def ready_studies() -> dict[str, Path]:
    return {file.name: file for file in sorted(Path(str(resources.files("tfcyto.configs"))).glob("*.yaml"))}


def _load(config: Path) -> tuple[dict[str, Any], Path]:
    ready = ready_studies()
    file = config if config.is_file() else ready.get(str(config)) or ready.get(f"{config}.yaml")
    if file is None:
        raise UserError(f"{config} is neither a file nor a ready study. {did_you_mean(config.name, ready)}")
    # A ready study's paths start from the working folder.
    folder = Path() if file.resolve() in [each.resolve() for each in ready.values()] else config.parent
    try:
        with file.open(encoding="utf-8-sig") as opened:
            tree = yaml_text.parse(opened.read(yaml_text.MAX_CHARACTERS + 1), str(config))
    except UnicodeDecodeError:
        raise UserError(f"{config} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(tree, dict):
        raise UserError(
            f"{config} contains no settings. `tfcyto init DATA` writes a study file to start from."
        )
    return tree, folder


def _read_overrides(overrides: Overrides | None) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return list(yaml_text.as_text(overrides, "overrides").items())
    texts = [overrides] if isinstance(overrides, str) else list(overrides or ())
    if not all(isinstance(text, str) for text in texts):
        raise UserError(
            'overrides is a dict such as {"train.epochs": 10}, or a list such as ["train.epochs=10"].'
        )
    return list(map(_parse_override, texts))


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise UserError(f"--set {override}: expected KEY=VALUE, such as --set train.epochs=10.")
    # Only lists, mappings and quoted text need YAML; a pattern or a path stays as it was typed.
    is_yaml = text.startswith(("[", "{", "'", '"')) and not key.endswith("group_pattern")
    return key, yaml_text.parse(text, f"--set {key}", key) if is_yaml else text


def _grid_entries(grid: Any, origin: str, folder: Path, prefix: str = "") -> dict[str, tuple[Any, str, Path]]:
    """For each dotted key: its values, where they were given, and the folder that their paths start from."""
    if grid in (*EMPTY, "none"):
        return {}
    if not isinstance(grid, dict):
        raise UserError(
            f"{origin}: under grid, give each setting a list of values, such as train.sam_rho: [0, 0.05]."
        )
    entries: dict[str, tuple[Any, str, Path]] = {}
    for key, values in grid.items():
        if isinstance(values, dict):
            entries |= _grid_entries(values, origin, folder, f"{prefix}{key}.")
        else:
            entries[prefix + key] = values, origin, folder
    return entries


def _grid_axis(key: str, values: Any, origin: str, folder: Path) -> list[Variant]:
    if not isinstance(values, list) or not values:
        raise UserError(f"{origin}: grid: {key} needs a list of values, such as [0, 0.05], not {values!r}.")
    parts = tuple(key.split("."))
    short = parts[-2] if parts[-1] == "name" and len(parts) > 1 else parts[-1]
    return [
        (f"{short}={_shown(value)}", list(flatten(parts, value, f"{origin}: grid", folder)))
        for value in values
    ]


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "+".join(f"{key}:{_shown(inner)}" for key, inner in value.items()) or "none"
    return "+".join(map(_shown, value)) if isinstance(value, list) else str(value)


def _named_arms(arms: Any, origin: str, folder: Path) -> dict[str, list[Assignment]]:
    if arms in (*EMPTY, "none"):
        return {}
    if not isinstance(arms, dict) or "" in arms:
        raise UserError(
            f"{origin}: under arms, give each arm a name and its settings, such as sam: {{train.sam_rho: 0.05}}."
        )
    return {
        name: list(flatten((), changes, f"{origin}: arm '{name}'", folder)) for name, changes in arms.items()
    }


def _set_in_arms(
    arms: dict[str, list[Assignment]], rest: str, value: Any, option: str
) -> dict[str, list[Assignment]]:
    if not rest:
        return _named_arms(value, option, Path())
    known = [name for name in arms if f"{rest}.".startswith(f"{name}.")]
    name = max(known, key=len, default=rest.split(".")[0])
    key = tuple(filter(None, rest.removeprefix(name).split(".")))
    return arms | {name: [*arms.get(name, []), *flatten(key, value, f"{option}: arm '{name}'", Path())]}


def _require_not_in_arms(assignment: Assignment, arms: dict[str, list[Assignment]]) -> None:
    for name, changes in arms.items():
        if any(change.key == assignment.key[: len(change.key)] for change in changes):
            key = f"arms.{name}.{assignment.name}"
            instead = f"--set '{key}=...'" if assignment.origin == "--set" else f"the key '{key}'"
            raise UserError(
                f"{assignment.origin} {assignment.name} would not change the arm '{name}', which has its own "
                f"value. Use {instead}, or edit the study file."
            )


def _check_axes(axes: list[list[Variant]], origin: str) -> None:
    if (arms := math.prod(map(len, axes))) > MAX_ARMS:
        raise UserError(f"{origin} describes {arms:,} arms, and the limit is {MAX_ARMS}.")
    varied_by: dict[tuple[str, ...], int] = {}
    for position, axis in enumerate(axes):
        for change in (change for _, changes in axis for change in changes):
            if change.key[0] not in ("model", "train") and change.key not in ARM_DATA_KEYS:
                *most, last = "model.*", "train.*", *map(".".join, ARM_DATA_KEYS)
                raise UserError(
                    f"{change.origin}: arms cannot vary {change.name}, as they must share their splits, labels "
                    f"and patients. They can vary {', '.join(most)} and {last}."
                )
            if varied_by.setdefault(change.key, position) != position:
                raise UserError(f"{origin}: {change.name} is varied both by arms and by grid. Keep one.")
