"""YAML read with every scalar left as text, for the schema to give it a type.

That keeps `1e-5` a number, a class called `no` a word, and patient `010` what it is.
"""

import itertools
import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML, YAMLError, nodes

from tfcyto.arguments import as_path
from tfcyto.errors import UserError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
LISTS_OF_NAMES = {"classes", "exclude", "grades"}
# In these, [0,90] is two values. Elsewhere, a number after "0," is a fraction.
WHOLE_NUMBERS = {"rotate", "patience"}


def parse(text: str, where: str, key: str = "") -> Any:
    """`key` is the setting that the text is the value of, if it is not a whole file."""
    if len(text) > MAX_CHARACTERS:
        raise _too_long(where)
    try:
        tree = as_text(YAML(typ="base", pure=True).load(text), where)
        _refuse_decimal_commas(YAML(typ="base", pure=True).compose(text), key, where)
        return tree
    except RecursionError:
        raise _too_large(where) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        if "\N{NO-BREAK SPACE}" in text:
            problem += (
                ". The text has a no-break space, perhaps copied from a web page. Type its spaces again"
            )
        raise UserError(
            f"{where}{line}: {problem}. Indent with spaces, give each key once, and put single quotes "
            "around a value that has a backslash, a colon or a star in it."
        ) from None


def _refuse_decimal_commas(node: nodes.Node | None, key: str, where: str) -> None:
    """Between brackets, YAML takes `0,05` for the two values 0 and 05."""
    if not isinstance(node, nodes.CollectionNode) or LISTS_OF_NAMES & set(key.split(".")):
        return
    is_mapping = isinstance(node, nodes.MappingNode)
    items = list(itertools.chain(*node.value)) if is_mapping else node.value
    pairs = [(one, other) for one, other in itertools.pairwise(items) if _could_be_one_number(one, other)]
    all_in_pairs = 2 < len(items) == 2 * len(pairs)  # as in [1,5, 2,5]
    for one, other in pairs:
        if "e" in other.value.lower():
            is_slip = one.value != "0"
        else:
            is_fraction = one.value == "0" and key.rpartition(".")[2] not in WHOLE_NUMBERS
            is_slip = is_fraction or all_in_pairs or is_mapping or re.match(r"0\d", other.value)
        if is_slip:
            raise UserError(
                f"{where}, line {one.start_mark.line + 1}: {one.value},{other.value} would be read as two values. "
                f"Write decimals with a point ({one.value}.{other.value}). If it is two values, put a space "
                "after the comma."
            )
    for name, inner in node.value if is_mapping else ((None, item) for item in items):
        _refuse_decimal_commas(inner, f"{key}.{name.value}" if name else key, where)


def _could_be_one_number(one: nodes.Node, other: nodes.Node) -> bool:
    return (
        all(isinstance(each, nodes.ScalarNode) and not each.style for each in (one, other))
        and other.start_mark.index == one.end_mark.index + 1
        and re.fullmatch(r"\d+,\d+([eE]-\d+)?", f"{one.value},{other.value}") is not None
    )


def _too_large(where: str) -> UserError:
    return UserError(
        f"{where} nests deeper than {MAX_DEPTH} levels, or holds more than {MAX_VALUES:,} values."
    )


def as_text(tree: Any, where: str) -> Any:
    """A copy within the limits, with aliases and `<<` merges written out, and Python's values as YAML's text."""
    values = characters = 0

    def copy(node: Any, key: str, depth: int) -> Any:
        nonlocal values, characters
        values += 1
        if values > MAX_VALUES or depth > MAX_DEPTH:
            raise _too_large(where)
        if isinstance(node, Mapping):
            own: dict[str, Any] = {}
            for given, value in node.items():
                if (name := _scalar_text(given, key, where)) in own:
                    raise UserError(f"{where}: '{name}' is given twice under '{key}'. Keep one.")
                own[name] = copy(value, f"{key}.{name}".lstrip("."), depth + 1)
            return own.pop("<<") | own if isinstance(own.get("<<"), dict) else own
        if isinstance(node, list | tuple | range) or getattr(node, "ndim", 0) == 1:
            return [copy(each, key, depth + 1) for each in node]
        characters += len(text := _scalar_text(node, key, where))
        if characters > MAX_CHARACTERS:
            raise _too_long(where)
        return text

    return copy(tree, "", 0)


def _scalar_text(value: Any, key: str, where: str) -> str:
    if value is None:
        return "null"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "columns") and key.rpartition(".")[2] == "path":
        return str(as_path(value, "the DataFrame" if key == "data.path" else f"the DataFrame in {key}"))
    is_numpy_scalar = getattr(value, "ndim", None) == 0
    if isinstance(value.item() if is_numpy_scalar else value, bool):
        return str(value).lower()
    if is_numpy_scalar or isinstance(value, str | numbers.Real):
        return str(value)
    raise UserError(
        f"{where}: {key} cannot have the type {type(value).__name__}. A setting is a text, a number, "
        "True, False, None, a path, or a list or dict of these."
    )


def _too_long(where: str) -> UserError:
    return UserError(f"{where} is longer than the {MAX_CHARACTERS:,} characters that a study file may be.")
