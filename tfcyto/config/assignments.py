"""A study file, `--set`, a grid and an arm all say the same kind of thing: give this key that value."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tfcyto.config.schema import DatasetSettings, Settings
from tfcyto.errors import UserError
from tfcyto.wording import did_you_mean

Key = tuple[str, ...]

SECTIONS = ("data", "model", "train", "split", "compare")
EMPTY = ("", "~", "null")


@dataclass(frozen=True)
class Assignment:
    key: Key
    value: Any
    origin: str  # for messages: the file, or --set

    @property
    def name(self) -> str:
        return ".".join(self.key)


def flatten(key: Key, value: Any, origin: str, folder: Path) -> Iterator[Assignment]:
    """Take sections apart into their settings. Paths become absolute, from `folder`."""
    is_section = not key or key in [(name,) for name in SECTIONS] or (key[0] == "datasets" and len(key) < 3)
    if key == ("train", "schedule"):
        is_section, value = True, {"name": value} if isinstance(value, str) else value
    if is_section and isinstance(value, dict):
        for name, inner in value.items():
            parts = (name,) if key == ("datasets",) else tuple(name.split("."))
            yield from flatten((*key, *parts), inner, origin, folder)
    elif is_section and value not in EMPTY:
        example = ".".join((*key, next(iter(_fields_at(key)), "name")))
        raise UserError(
            f"{origin}: '{'.'.join(key) or 'the file'}' must contain settings such as {example}, but it is {value!r}."
        )
    elif not is_section:
        _require_known(key, origin)
        if _is_path(key, value):
            value = str((folder / Path(value.replace("\\", "/")).expanduser()).absolute())
        yield Assignment(key, value, origin)


def settings_from(defaults: dict[str, Any], assignments: Iterable[Assignment]) -> Settings:
    assignments = list(assignments)
    tree = copy.deepcopy(defaults)
    for assignment in assignments:
        node = tree
        for part in assignment.key[:-1]:
            if not isinstance(node.get(part), dict):
                node[part] = {}
            node = node[part]
        node[assignment.key[-1]] = copy.deepcopy(assignment.value)
    for name, own in tree["datasets"].items():
        # A data set's own way of grouping replaces the shared one, of either kind.
        grouping = {"group": None, "group_pattern": None} if {"group", "group_pattern"} & own.keys() else {}
        tree["datasets"][name] = tree["data"] | grouping | own
    try:
        return Settings.model_validate(tree)
    except ValidationError as invalid:
        raise UserError("\n".join(_explain(error, assignments) for error in invalid.errors())) from None


def _is_path(key: Key, value: Any) -> bool:
    if not isinstance(value, str) or value in EMPTY:
        return False
    if key == ("model", "weights"):
        return value.lower() not in ("pretrained", "none")
    return key == ("data", "path") or (key[0] == "datasets" and key[2:] == ("path",))


def _fields_at(key: Key) -> dict[str, Any]:
    """The settings inside `key`, with their types; none if it is a single value."""
    model: Any = Settings
    if key[:1] == ("datasets",):
        model, key = DatasetSettings if len(key) > 1 else None, key[2:]
    for part in key:
        model = _fields_of(model).get(part)
    return _fields_of(model)


def _fields_of(model: Any) -> dict[str, Any]:
    return {name: field.annotation for name, field in getattr(model, "model_fields", {}).items()}


def _require_known(key: Key, origin: str) -> None:
    for depth, part in enumerate(key):
        parent = key[:depth]
        if parent == ("datasets",) or parent[-1:] == ("classes",):
            continue
        if part not in _fields_at(parent):
            raise UserError(f"{origin}: {_unknown(key[: depth + 1])}")


def _unknown(key: Key) -> str:
    *parent, name = key
    choices = [*_fields_at(tuple(parent)), *([] if parent else ["grid", "arms"])]
    elsewhere = [f"{section}.{name}" for section in SECTIONS if name in _fields_at((section,))]
    if elsewhere:
        advice = f"Did you mean '{elsewhere[0]}'?"
    else:
        advice = did_you_mean(name, choices) if choices else f"'{'.'.join(parent)}' is a single value."
    return f"there is no setting '{'.'.join(key)}'. {advice}"


def _explain(error: ErrorDetails, assignments: list[Assignment]) -> str:
    key = tuple(map(str, error["loc"]))
    related = [each for each in assignments if each.key[: len(key)] == key[: len(each.key)]]
    origin = (related or assignments)[-1].origin
    if error["type"] == "extra_forbidden":
        return f"{origin}: {_unknown(key)}"
    value = error["input"]
    expected = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "float_parsing" and "," in str(value):
        expected = "write decimals with a point, such as 0.01"
    shown = "" if isinstance(value, dict) else f" is {value!r}"
    return f"{origin}: {'.'.join(key)}{shown}: {expected.split(', unable to')[0]}."
