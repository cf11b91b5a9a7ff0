"""The manual's links lead somewhere, and its commands exist."""

import re
import shlex
from pathlib import Path

import click
import pytest
from tfcyto.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize(
    "page", [README, ROOT / "CHANGELOG.md", *MANUAL], ids=lambda page: page.name
)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    for link in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        f"{target.name}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def commands(page):
    """The words after `tfcyto`, or after the name of its container image, in each line of a shell block."""
    for language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language not in ("sh", "bash"):
            continue
        for line in code.replace("\\\n", " ").splitlines():
            words = shlex.split(line, comments=True)
            if words[:2] in (["docker", "build"], ["apptainer", "build"]):
                continue
            for position, word in enumerate(words[:-1]):
                if word in ("tfcyto", "tfcyto.sif"):
                    yield words[position + 1 :]


def unknown_words(words):
    """The subcommand if there is no such thing, or else the options that it does not have."""
    command = main if words[0].startswith("-") else main.commands.get(words[0])
    if command is None:
        return words[:1]
    options = {
        name
        for parameter in command.get_params(click.Context(command))
        for name in parameter.opts + parameter.secondary_opts
    }
    return [word for word in words if word.startswith("--") and word.partition("=")[0] not in options]


@every_page
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


@every_page
def test_commands_and_options_exist(page):
    assert [word for words in commands(page) for word in unknown_words(words)] == []


def test_the_readme_lists_every_page():
    assert set(MANUAL) <= {target for target, _ in relative_links(README)}


def test_mistakes_in_a_page_are_found(tmp_path):
    page = tmp_path.resolve() / "page.md"
    page.write_text(
        "# A patient's `score`\n"
        "[right](#a-patients-score), [no heading](#comment), [no page](gone.md)\n"
        "```sh\n"
        "# comment\n"
        "KERAS_BACKEND=jax tfcyto kfold --config study.yaml \\\n"
        "    --epochs 3  # not --this\n"
        "tfcyto fold\n"
        "```\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md#"]
    assert [unknown_words(words) for words in commands(page)] == [["--epochs"], ["fold"]]
