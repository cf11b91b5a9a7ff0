"""`tfcyto label`."""

import shlex
from pathlib import Path
from typing import Any

import click

from tfcyto.progress import note

from ._next_study import suggest_study
from ._options import PATH


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


@click.command()
@click.argument("manifest", type=PATH)
@click.option(
    "--rater",
    "raters",
    multiple=True,
    metavar="NAME",
    help="Hand the images to this rater. You can repeat this option.",
)
@click.option("--classes", metavar="A,B,...", help="The answers to choose from, besides `unclassifiable`.")
@click.option(
    "--as",
    "form",
    type=click.Choice(["page", "sheet", "csv", "folder"]),
    default="page",
    help="A page for a browser (the default), Excel sheets, a CSV beside the pictures, or folders to sort.",
)
@click.option("--all", "labelled_too", is_flag=True, help="Hand out labelled images too.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Hand out N images, drawn at random.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Decides which images are drawn, and their order.",
)
@click.option(
    "--slides",
    multiple=True,
    type=PATH,
    help="The slides or photographs that the images were cut from, if they have moved. You can repeat this option.",
)
@click.option(
    "--surroundings/--no-surroundings",
    default=True,
    help="Whether the page shows what lies around each image on its slide.  [default: it does]",
)
@click.option("--merge", is_flag=True, help="Read the answers, and write labelled.csv.")
@click.option(
    "--answers",
    multiple=True,
    type=PATH,
    help="A returned file or folder that you have not put in its rater's folder. You can repeat this option.",
)
@click.option(
    "--decider",
    metavar="NAME",
    help="The person who settles disagreements. A new person gets only the disputed images.",
)
@click.option(
    "--class",
    "merges",
    multiple=True,
    metavar="NEW=A,B",
    help="Merge classes into one. You can repeat this option.",
)
@click.option(
    "--grades",
    default="",
    metavar="A,B,C",
    help="For weighted kappa: the grades, mildest first, if their names do not give their order.",
)
@click.option(
    "--accept-low-agreement", is_flag=True, help="Merge although two raters agree little more than by chance."
)
@click.option(
    "--out", type=PATH, metavar="DIR", help="The raters' folder.  [default: labelling, beside the manifest]"
)
def command(manifest: Path, out: Path | None, merge: bool, **options: Any) -> None:
    """Hand images to raters, blinded and shuffled, and merge their answers.

    \b
    tfcyto label tiles/manifest.csv --rater A --rater B --classes I,II,III,IV,V
    tfcyto label tiles/manifest.csv --merge --decider C --class negative=I,II --class positive=III,IV,V
    """
    raters, classes = options.pop("raters"), options.pop("classes")
    answers, decider, merges = options.pop("answers"), options.pop("decider"), options.pop("merges")
    grades, accept = _names(options.pop("grades")), options.pop("accept_low_agreement")
    if merge or answers:
        if raters or classes:
            raise click.UsageError("--rater and --classes hand images out. Leave them out when you --merge.")
        _merge(
            manifest,
            out,
            merges,
            answers=answers,
            decider=decider,
            grades=grades,
            accept_low_agreement=accept,
        )
        return
    if not raters or not classes or decider or merges or grades or accept:
        raise click.UsageError(
            "To hand images out, give --rater and --classes. --decider, --class, --grades and "
            "--accept-low-agreement come later, with --merge."
        )
    from tfcyto.console import say
    from tfcyto.ingest.labelling import hand_out

    for rater, folder in hand_out(manifest, raters, _names(classes), out, **options).items():
        say(f"{rater}: {folder}")
    note(f"Give each rater only their own folder. {_what_comes_back(options['form'])}")
    again = shlex.join(["tfcyto", "label", str(manifest), "--merge", *(["--out", str(out)] if out else [])])
    note(f"Next: {again}")


def _what_comes_back(form: str) -> str:
    if form == "page":
        return (
            "They open label.html, and send you the file of answers that it saves. Put that in their folder."
        )
    return "When they have answered, put the folder back in its place."


def _merge(manifest: Path, out: Path | None, merges: tuple[str, ...], **options: Any) -> None:
    from tfcyto.console import say, show_table
    from tfcyto.data.sources import read_source
    from tfcyto.ingest.labelling import merge_answers

    from ._agreement import show_agreement

    merged_classes: dict[str, list[str]] = {}
    for text in merges:
        name, _, members = text.partition("=")
        if not name.strip() or not _names(members):
            raise click.UsageError(f"--class is '{text}'. Expected NEW=A,B, such as negative=I,II.")
        merged_classes.setdefault(name.strip(), []).extend(_names(members))
    merged = merge_answers(manifest, out, merged_classes=merged_classes, **options)
    show_agreement(merged.agreement, merged.who_said_what)
    outcomes = merged.rated.value_counts().sort_index().items()
    show_table(["label", "why", "images"], [(label or "none", why, n) for (label, why), n in outcomes])
    say(f"Labels: {merged.manifest}\nDisagreements: {merged.disagreements}")
    if merged.for_decider:
        note(
            f"Next: give {merged.for_decider} to the decider. When the answers are in it, run this command again."
        )
    elif merged.disputed:
        note("Next: add --decider NAME to settle the disagreements. A study leaves them out until then.")
    else:
        suggest_study("sam_vgg16.yaml", merged.manifest, read_source(merged.manifest).rows)
