"""`tfcyto label`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfcyto.progress import note

from ._next_study import suggest_study
from ._options import PATH

if TYPE_CHECKING:
    from tfcyto.ingest.labelling.merging import Merged

DEFAULT = click.core.ParameterSource.DEFAULT
MERGE_OPTIONS = ("answers", "decider", "merges", "grades", "accept_low_agreement")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


@click.command()
@click.argument("manifest", type=PATH, required=False)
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
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Hand out only N images. Without --find or --review, they are drawn at random.",
)
@click.option(
    "--find",
    metavar="CLASS",
    help="Hand out the next round: the images that are most likely to be of this class.",
)
@click.option(
    "--review",
    type=PATH,
    metavar="STUDY",
    help="Hand out the images whose labels this study's models doubt most, among others.",
)
@click.option(
    "--random-share",
    type=click.FloatRange(0, 1),
    metavar="X",
    help="With --find or --review, the share that is drawn at random.  [default: 0.1]",
)
@click.option(
    "--model",
    metavar="NAME",
    help="With --find, the network that describes the images.  [default: mobilenetv3_large]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Decides which images are drawn, and their order.",
)
@click.option(
    "--cut-from",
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
def command(
    manifest: Path | None, out: Path | None, merge: bool, review: Path | None, **options: Any
) -> None:
    """Hand images to raters, blinded and shuffled, and merge their answers.

    \b
    tfcyto label tiles/manifest.csv --rater A --rater B --classes I,II,III,IV,V
    tfcyto label tiles/manifest.csv --merge --decider C --class negative=I,II --class positive=III,IV,V
    tfcyto label tiles/manifest.csv --find abnormal --sample 50 --rater A --classes normal,abnormal
    tfcyto label tiles/manifest.csv --merge --find abnormal
    tfcyto label --review runs/quick --rater A
    """
    context = click.get_current_context()
    given = {name: value for name, value in options.items() if context.get_parameter_source(name) != DEFAULT}
    given |= {name: _names(given[name]) for name in ("classes", "grades", "find") if name in given}
    merging = {name: given.pop(name) for name in MERGE_OPTIONS if name in given}
    merge = merge or "answers" in merging
    _check_usage(given, merging, merge, review)
    if review:
        from tfcyto.rounds.reviewing import review_places

        manifest, out = review_places(review, manifest, out)
    if manifest is None:
        raise click.UsageError("Give a manifest, or a study with --review.")
    again = ["tfcyto", "label", str(manifest), "--merge", *(["--out", str(out)] if out else [])]
    if merge:
        merged = _merge(manifest, out, **merging)
        if "find" not in given:
            _suggest_next(merged)
            return
    _hand_out(manifest, out, review, given, again)


def _check_usage(given: dict[str, Any], merging: dict[str, Any], merge: bool, review: Path | None) -> None:
    """`given` has the options that hand images out."""
    if review and given.keys() & {"find", "model", "labelled_too"}:
        raise click.UsageError("--review chooses its own images. Leave out --find, --model and --all.")
    if merging and not merge:
        raise click.UsageError(
            "--decider, --class, --grades and --accept-low-agreement come later, with --merge."
        )
    if "find" in given:
        return
    if merge and given.keys() & {"raters", "classes"}:
        raise click.UsageError("--rater and --classes hand images out. Leave them out when you --merge.")
    if "model" in given or ("random_share" in given and not review):
        raise click.UsageError("--model is for --find, and --random-share is for --find or --review.")
    if not merge and not ("raters" in given and (review or "classes" in given)):
        raise click.UsageError(f"To hand images out, give --rater{'' if review else ' and --classes'}.")


def _hand_out(
    manifest: Path, out: Path | None, review: Path | None, given: dict[str, Any], again: list[str]
) -> None:
    import tfcyto
    from tfcyto.console import say
    from tfcyto.ingest.labelling.key import read_key

    if review:
        packets = tfcyto.hand_out_review(review, manifest=manifest, out=out, **given)
    elif "find" in given:
        packets = tfcyto.hand_out_round(manifest, out=out, **given)
    else:
        packets = tfcyto.hand_out(manifest, out=out, **given)
    for rater, folder in packets.items():
        say(f"{rater}: {folder}")
    key = read_key(packets.out)
    note(f"Give each rater only their own folder. {_what_comes_back(key.form)}")
    for name, members in key.merged_classes.items():
        again = [*again, "--class", f"{name}={','.join(members)}"]
    note(f"Next: {shlex.join(again)}")
    if "find" in given:
        note(
            f"To merge and get the next round in one step, add {shlex.join(['--find', ','.join(given['find'])])}"
        )


def _what_comes_back(form: str) -> str:
    if form == "page":
        return (
            "They open label.html, and send you the file of answers that it saves. Put that in their folder."
        )
    return "When they have answered, put the folder back in its place."


def _merge(manifest: Path, out: Path | None, merges: tuple[str, ...] = (), **options: Any) -> "Merged":
    from tfcyto.console import say, show_table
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
        note(f"Next: give {merged.for_decider} to the decider. When the answers are in it, merge again.")
    elif merged.disputed:
        note("Next: add --decider NAME to settle the disagreements. A study leaves them out until then.")
    return merged


def _suggest_next(merged: "Merged") -> None:
    from tfcyto.data.draws import REVIEW
    from tfcyto.data.sources import read_source

    if merged.disputed:
        return
    rows = read_source(merged.manifest).rows
    if REVIEW in rows:
        data = shlex.join(["--data", str(merged.manifest)])
        note(
            f"Next: run the study again with {data} and a new --out. Report its results from before the review too."
        )
    else:
        suggest_study("sam_vgg16.yaml", merged.manifest, rows)
