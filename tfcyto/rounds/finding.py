"""`tfcyto label --find`: the next round of images, rich in a rare class."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.arguments import PathLike, TableLike, as_path
from tfcyto.data.draws import AT_RANDOM, FOR_VARIETY, LIKELY
from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError
from tfcyto.ingest.file_names import folder_key
from tfcyto.ingest.id_tables import as_names
from tfcyto.ingest.labelling.agreement import independent_units
from tfcyto.ingest.labelling.handing_out import (
    Packets,
    check_draw,
    new_key,
    require_images,
    require_same_manifest,
    rows_to_label,
    slide_places,
)
from tfcyto.ingest.labelling.key import (
    KEY,
    LABELLED,
    UNCLASSIFIABLE,
    RatingKey,
    Round,
    labelling_folder,
    read_key,
)
from tfcyto.ingest.labelling.packets import add_packets
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.rounds.choosing import likeliest, number_at_random, random_order, varied
from tfcyto.rounds.features import MODEL, load_features
from tfcyto.rounds.known import answers_to_learn, known_images, wanted_classes
from tfcyto.wording import count, some_of

FIRST_SIZE = 50


def hand_out_round(
    manifest: TableLike,
    find: str | Sequence[str],
    raters: str | Sequence[str] = (),
    classes: Sequence[str] = (),
    out: PathLike | None = None,
    *,
    sample: int | None = None,
    random_share: float | None = None,
    model: PathLike | None = None,
    form: str | None = None,
    labelled_too: bool = False,
    seed: int | None = None,
    cut_from: PathLike | Iterable[PathLike] = (),
    surroundings: bool | None = None,
    progress: Progress = False,
) -> Packets:
    """Hands out the next round of images, rich in a rare class, like the command `tfcyto label --find`.

    Until an image of that class is known, a round covers the variety of the images. After each round, call
    `merge_answers`. Later rounds need only `manifest`, `find` and the same `out`.

    Args:
        manifest: A table or DataFrame with a `path` column of images, or the result of `tile_slides`.
        find: The class to look for, or several.
        raters: The raters' names, for the first round.
        classes: The answers to choose from, for the first round. `unclassifiable` is always added.
        out: The folder that holds all the rounds. The default is `labelling`, beside the manifest.
        sample: The number of images. The default is that of the last round, or 50.
        random_share: The share of them that is drawn at random, from 0 to 1. The default is 0.1.
        model: The network that describes the images, as for `embed`. The default is MobileNetV3.
        form: `"page"`, `"sheet"`, `"csv"` or `"folder"`, as for `hand_out`. The default is the last round's.
        labelled_too: Also hand out images that have a label in the manifest.
        seed: For the first round. It decides the random draws, and the order of the images.
        cut_from: The slides or photographs that the images were cut from, if they have moved.
        surroundings: The page shows what lies around each image on its slide. By default it does.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A dict from each rater's name to the folder to give them.

    Example:
        >>> import tfcyto
        >>> from pathlib import Path
        >>> saved = next(Path("runs/tiny").rglob("*.keras"))
        >>> folders = tfcyto.hand_out_round(
        ...     "tiles/manifest.csv", "abnormal", "A", ["normal", "abnormal"], sample=10, model=saved
        ... )
        >>> folders["A"].as_posix()
        'tiles/labelling/raters/A/round-1'
    """
    check_draw(form, sample, random_share)
    with reporting(progress):
        source = read_source(as_path(manifest))
        rows = rows_to_label(source)
        out, raters, classes = labelling_folder(source, out), as_names(raters), as_names(classes)
        if (out / KEY).exists():
            key = read_key(out)
            require_same_manifest(key, source, out)
            _require_same_setup(key, raters, classes, seed, out)
            _require_merged(key, out)
        else:
            key = _first_key(source, out, raters, classes, seed or 0)
        key = replace(
            key,
            model=_model_name(model) if model else key.model or MODEL,
            form=form or key.form,
            cut_from=slide_places(cut_from) or key.cut_from,
            surroundings=key.surroundings if surroundings is None else surroundings,
        )
        size = sample or (len(key.rounds[-1]["drawn"]) if key.rounds else FIRST_SIZE)
        wanted = wanted_classes(as_names(find), key)
        key.rounds.append(_draw(source, rows, key, out, wanted, size, random_share, labelled_too))
        paths = pd.Series(sorted(key.rounds[-1]["drawn"]))
        require_images(source, paths)
        return Packets(add_packets(key, key.panel, paths, source, out, f"round-{len(key.rounds)}"), out)


def _first_key(source: Source, out: Path, raters: list[str], classes: list[str], seed: int) -> RatingKey:
    if not (raters and classes):
        raise UserError(
            f"{out} holds no earlier round. For the first round, give --rater and --classes. To continue earlier "
            "rounds, give the same --out as you did then."
        )
    key = new_key(source, out, raters, classes, seed=seed)
    if (table := source.root / LABELLED).is_file() and not source.path.stem.startswith(table.stem):
        warn(
            f"These new rounds do not use the labels in {table}. To use them, give that table as the manifest."
        )
    return key


def _require_same_setup(
    key: RatingKey, raters: list[str], classes: list[str], seed: int | None, out: Path
) -> None:
    if key.review:
        raise UserError(f"{out} holds a review. Give the rounds a folder of their own with --out.")
    settings = [("--rater", raters, key.panel), ("--classes", classes, key.classes)]
    for option, given, first in [*settings, ("--seed", [str(seed)] * (seed is not None), [str(key.seed)])]:
        if given and set(map(folder_key, given)) - {UNCLASSIFIABLE} != set(map(folder_key, first)):
            raise UserError(
                f"The rounds in {out} began with {option} {some_of(first, 20)}. Leave out {option} to continue "
                f"them. To change it, give {key.table or LABELLED} as the manifest, and a new folder with --out."
            )


def _require_merged(key: RatingKey, out: Path) -> None:
    last = key.rounds[-1]["drawn"].keys() if key.rounds else key.paths
    if not (answered := len(last & key.settled.keys())):
        raise UserError(
            f"The last round in {out} has no merged answers, and the next round is chosen from them. When the "
            f"answers are in {out / 'raters'}, merge them with --merge."
        )
    if answered < len(last):
        warn(
            f"The last round lacks answers for {count(len(last) - answered, 'image')}. These are not handed out "
            "again, and a later merge still reads their answers."
        )


def _model_name(model: PathLike) -> str:
    """A later round may be run from another folder."""
    return str(as_path(model).absolute()) if as_path(model).is_file() else str(model)


def _draw(
    source: Source,
    rows: pd.DataFrame,
    key: RatingKey,
    out: Path,
    wanted: list[str],
    size: int,
    share: float | None,
    labelled_too: bool,
) -> Round:
    images, number = known_images(rows, key), len(key.rounds) + 1
    is_open = (~images["handed"] & ((images["label"] == "") | labelled_too)).to_numpy(copy=True)
    if not (left := int(is_open.sum())):
        advice = "" if key.rounds or labelled_too else " Give --all to have them rated again."
        raise UserError(f"Every image of {source.path} has a label, or has been handed out.{advice}")
    if left <= size:
        note(f"This round has all that is left: {count(left, 'image')}.")
        size, share = left, 1
    order = random_order(images.index, key.seed)
    picks = order[is_open[order]][: number_at_random(size, share)]
    drawn = dict.fromkeys(images.index[picks], AT_RANDOM)
    is_open[picks] = False
    if size > len(picks):
        features = load_features(source, list(images.index), key.model, out)
        patients = _patients(rows, images.index)
        rng = np.random.default_rng([key.seed, number])
        known = answers_to_learn(images, wanted, key, rng)
        if known.nunique() == 2:
            how = f"{LIKELY} {' or '.join(wanted)}"
            picks = likeliest(features, known, is_open, patients, size - len(picks))
        else:
            how, seen = FOR_VARIETY, np.concatenate([known.index.to_numpy(int), picks])
            picks = varied(features, seen, is_open, patients, size - len(picks), rng)
        _note_progress(known, wanted)
        drawn |= dict.fromkeys(images.index[picks], how)
        is_open[picks] = False
    ways = (f"{n:,} {how}" for how, n in pd.Series(drawn).value_counts().items())
    note(f"Round {number} has {count(len(drawn), 'image')}: {' and '.join(ways)}.")
    # What is left after the likely images have gone is no fair sample. So the random draw goes through all the
    # images, and one that has a label already joins the sample without being handed out again.
    passed = images.index[order[: np.argmax(is_open[order]) if is_open.any() else None]]
    earlier = {path for each in key.rounds for path in each["random_sample"]}
    return Round(drawn=drawn, random_sample=[path for path in passed if path not in earlier])


def _patients(rows: pd.DataFrame, paths: pd.Index) -> np.ndarray:
    column, units = independent_units(rows)
    if column == "path":
        warn(
            "The manifest names no patients or slides, so many images of this round may come from one patient."
        )
    return pd.factorize(units[paths])[0]


def _note_progress(known: pd.Series, wanted: list[str]) -> None:
    name = " or ".join(wanted)
    if known.empty:
        note("There are no labels to learn from yet, so this round covers the variety of the images.")
    elif known.nunique() < 2:
        note(
            f"{'Every' if known.all() else 'No'} labelled image is {name} so far, so this round looks at images "
            "that are unlike the labelled ones."
        )
