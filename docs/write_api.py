"""Writes api.md from the docstrings of the public names. Run it after changing one: python docs/write_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import tfcyto

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# Python API reference

This page lists every public name, with the same text as Python's `help`. For an introduction, read
[Use tfcyto from Python](python.md) or [Use its parts in your Keras code](keras.md).

The examples use these files: `slides/`, `slides.csv` and `annotations/` as the [demo](tutorial.md) writes them; the
`tiles/` cut from them; a finished study of those tiles in `runs/tiny`; a slide `new-patient.svs`; CT scans in
`scans/`, in a folder for each class; and slices with a column `stratum` in `graded/`.
"""


def public_objects(package):
    return {
        name: each
        for name in sorted(package.__all__, key=str.lower)
        if callable(each := getattr(package, name))
    }


def signature(name, function):
    """Without the types, which the text below it gives in words."""
    if inspect.isclass(function) and issubclass(function, Exception):
        return name
    parameters = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters
    plain = [each.replace(annotation=each.empty) for each in parameters.values() if each.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(plain)}", 110, subsequent_indent="    ")


def section(heading, body):
    body = textwrap.dedent(body).strip()
    if heading == "Example":
        body = f"```pycon\n{body}\n```"
    elif heading in ("Args", "Attributes"):
        body = re.sub(r"^([*\w]+):", r"- `\1`:", body, flags=re.MULTILINE).replace("\n    ", "\n  ")
    return f"**{'Arguments' if heading == 'Args' else heading}**\n\n{body}"


def entry(name, function):
    summary, *rest = re.split(
        r"^(Args|Attributes|Returns|Raises|Example):\n", inspect.getdoc(function), flags=re.M
    )
    parts = [f"### {name}", f"```text\n{signature(name, function)}\n```", summary.strip()]
    return "\n\n".join([*parts, *map(section, rest[::2], rest[1::2])])


def page():
    parts = [INTRODUCTION.strip()]
    for package in (tfcyto, tfcyto.keras):
        parts.append(f"## {package.__name__}")
        parts += [entry(name, each) for name, each in public_objects(package).items()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
