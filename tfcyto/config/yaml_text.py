"""YAML read with every scalar left as text, for the schema to give it a type.

That keeps `1e-5` a number, a class called `no` a word, and patient `010` what it is.
"""

from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from tfcyto.errors import UserError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000


def parse(text: str, where: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{where} is longer than the {MAX_CHARACTERS:,} characters that a study file may be.")
    try:
        depth = 0
        for event in YAML(typ="base", pure=True).parse(text):
            depth += isinstance(event, events.CollectionStartEvent) - isinstance(
                event, events.CollectionEndEvent
            )
            if depth > MAX_DEPTH:
                raise _too_large(where)
        return _expanded(YAML(typ="base", pure=True).load(text), where)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        raise UserError(
            f"{where}{line}: {problem}. Indent with spaces, give each key once, and put single quotes "
            "around a value that has a backslash, a colon or a star in it."
        ) from None


def _too_large(where: str) -> UserError:
    return UserError(
        f"{where} nests deeper than {MAX_DEPTH} levels, or holds more than {MAX_VALUES:,} values."
    )


def _expanded(tree: Any, where: str) -> Any:
    """A copy with aliases and `<<` merges written out, within the limits."""
    values = 0

    def copy(node: Any, depth: int) -> Any:
        nonlocal values
        values += 1
        if values > MAX_VALUES or depth > MAX_DEPTH:
            raise _too_large(where)
        if isinstance(node, list):
            return [copy(each, depth + 1) for each in node]
        if not isinstance(node, dict):
            return node
        own = {str(key): copy(value, depth + 1) for key, value in node.items()}
        return own.pop("<<") | own if isinstance(own.get("<<"), dict) else own

    return copy(tree, 0)
