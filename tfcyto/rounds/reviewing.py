"""`tfcyto label --review`: the images whose held-out predictions most contradict their labels, among others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.units import label_owners
from tfcyto.arguments import PathLike, TableLike, as_path
from tfcyto.data.draws import AT_RANDOM, CONTRADICTED, REVIEW, cells_of
from tfcyto.data.labels import class_finder, natural_order
from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.ingest.id_tables import as_names
from tfcyto.ingest.labelling.handing_out import Packets, check_draw, new_key, require_images
from tfcyto.ingest.labelling.key import Review, review_folder
from tfcyto.ingest.labelling.packets import add_packets
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.rounds.choosing import number_at_random
from tfcyto.spelling import unify_spellings
from tfcyto.wording import count, some_of

REVIEWED_SHARE = 0.1


def hand_out_review(
    study: PathLike,
    raters: str | Sequence[str],
    classes: Sequence[str] = (),
    out: PathLike | None = None,
    *,
    manifest: "TableLike | None" = None,
    sample: int | None = None,
    random_share: float | None = None,
    form: str = "page",
    seed: int = 0,
    cut_from: PathLike | Iterable[PathLike] = (),
    surroundings: bool = True,
    progress: Progress = False,
) -> Packets:
    """Hands out the images whose labels a study's models doubt most, like the command `tfcyto label --review`.

    They are blinded, and shuffled among others. When the answers are back, call `merge_answers` with the study's
    table and the same `out`. It writes `reviewed.csv`, which keeps the earlier labels too.

    Args:
        study: The study's folder, or what `kfold`, `train` or `external` returned.
        raters: The raters' names.
        classes: The answers to choose from. The default is the labels in the study's table.
        out: A new folder for the raters' files. The default is `review`, beside the table.
        manifest: The study's table. Give it if it has moved or was a DataFrame, or to pick one data set of an
            external study.
        sample: The number of images. The default is a tenth of those that were tested.
        random_share: The share of them that is drawn at random, from 0 to 1. The default is 0.1.
        form: `"page"`, `"sheet"`, `"csv"` or `"folder"`, as for `hand_out`.
        seed: Decides the random draw, and the order of the images.
        cut_from: The slides or photographs that the images were cut from, if they have moved.
        surroundings: The page shows what lies around each image on its slide.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A dict from each rater's name to the folder to give them.

    Example:
        >>> import tfcyto
        >>> tfcyto.hand_out_review("runs/tiny", "A", out="review")["A"].as_posix()
        'review/raters/A'
    """
    check_draw(form, sample, random_share)
    with reporting(progress):
        folder = StudyFolder(as_path(study))
        dataset, path = _reviewed_data(folder, None if manifest is None else as_path(manifest))
        data = folder.record.data_of(dataset)
        source = read_source(path, data.label)
        column = source.label_column(data.label)
        labels = _labels_to_review(folder, dataset, source, column)
        support = _support(folder, dataset, labels)
        size = min(sample or max(round(REVIEWED_SHARE * len(support)), 1), len(support))
        why = _draw(support, size, number_at_random(size, random_share), seed)
        paths, out = pd.Series(sorted(why)), review_folder(source, out)
        require_images(source, paths)
        classes = as_names(classes) or sorted(labels.unique(), key=natural_order)
        key = new_key(
            source, out, raters, classes, form=form, seed=seed, cut_from=cut_from, surroundings=surroundings
        )
        _require_every_label(labels, key.classes)
        key = replace(key, review=Review(column=column, why=why))
        return Packets(add_packets(key, key.panel, paths, source, out), out)


def review_places(study: Path, manifest: Path | None, out: Path | None) -> tuple[Path, Path]:
    """The table and the folder that a review of this study uses, and that its merge needs."""
    _, path = _reviewed_data(StudyFolder(study), manifest)
    return path, review_folder(read_source(path), out)


def _reviewed_data(study: StudyFolder, manifest: Path | None) -> tuple[str, Path]:
    """The name of the study's data set that is meant, and its table."""
    sources = {name: Path(each.source) for name, each in study.record.datasets.items()}
    if len(sources) > 1:
        given = manifest and read_source(manifest).path.resolve()
        names = [name for name, source in sources.items() if source.resolve() == given]
        if len(names) != 1:
            raise UserError(
                f"{study.path} has several data sets. Give the table of one as the manifest: "
                f"{some_of(sources.values(), 20)}."
            )
        return names[0], sources[names[0]]
    ((name, source),) = sources.items()
    if not (manifest or source.exists()):
        raise UserError(
            f"The data of {study.path} cannot be found ({source}). Give its table as the manifest."
        )
    return name, manifest or source


def _labels_to_review(study: StudyFolder, dataset: str, source: Source, column: str) -> pd.Series:
    """By path: the table's label today, for the study's images that have one of their own."""
    is_bag = study.record.datasets[dataset].bag_column
    images = study.images_of(dataset)
    own = images[:0] if is_bag else images[label_owners(study, dataset) == ""]
    if own["label"].nunique() < 2:
        raise UserError(
            f"{study.path} learnt from the diagnoses of whole slides, scans or patients, which a rater cannot "
            "check from one image. To have single images labelled, use --find."
        )
    if inherited := len(images) - len(own):
        note(f"The review leaves out {count(inherited, 'image')} with only the label of a slide or scan.")
    rows = source.rows.drop_duplicates("path").set_index("path")
    paths = _in_table(own["path"], dataset)
    if len(lost := paths[~paths.isin(rows.index)]):
        raise UserError(
            f"{source.path} lacks {count(len(lost), 'image')} of {study.path}: {some_of(lost)}. Give the table "
            "that the study ran on."
        )
    rows = rows.loc[paths]
    if done := int((is_done := cells_of(rows, REVIEW) != "").sum()):
        note(f"The review leaves out {count(done, 'image')} that an earlier review has seen.")
    labels = unify_spellings(rows[column])
    class_of = class_finder(study.record.classes, study.record.data_of(dataset).classes)
    if strange := int((is_strange := labels.map(class_of) == "").sum()):
        warn(
            f"The review leaves out {count(strange, 'image')} whose label is no longer a class of the study."
        )
    return labels[~is_done & ~is_strange]


def _in_table(paths: pd.Series, dataset: str) -> pd.Series:
    return paths.str.removeprefix(f"{dataset}/" if dataset else "")


def _support(study: StudyFolder, dataset: str, labels: pd.Series) -> pd.Series:
    """By path: how far its label's probability is above that of the likeliest other class.

    The probabilities are means over every arm and repeat, each from a model that never saw the image's patient.
    """
    record, tested = study.record, study.predictions()
    if dataset:
        tested = tested[tested["test_set"] == dataset]
        # A model from another laboratory contradicts many labels that are right.
        tested = tested[tested["train_set"] == dataset] if dataset in record.train_sets else tested
    means = (
        tested[record.probability_columns].astype(float).groupby(_in_table(tested["path"], dataset)).mean()
    )
    means = means[means.index.isin(labels.index)]
    if means.empty:
        raise UserError(
            f"{study.path} has no held-out predictions to review. Run `tfcyto kfold` on the data first."
        )
    if untested := len(labels) - len(means):
        note(
            f"The review leaves out {count(untested, 'image')} that no model was tested on. A k-fold study tests all."
        )
    classes = labels[means.index].map(class_finder(record.classes, record.data_of(dataset).classes))
    is_own = classes.to_numpy()[:, None] == np.array(record.classes)
    return means.where(is_own).max(axis=1) - means.mask(is_own).max(axis=1)


def _draw(support: pd.Series, size: int, others: int, seed: int) -> dict[str, str]:
    """Why each image is handed out."""
    ranked = support.sort_values(kind="stable")
    doubted, rest = ranked.iloc[: size - others], ranked.iloc[size - others :]
    note(
        f"The review has {count(size, 'image')}: the {len(doubted):,} whose labels the models doubt most, and "
        f"{others:,} drawn at random."
    )
    at_random = rest.sample(others, random_state=seed)
    return dict.fromkeys(doubted.index, CONTRADICTED) | dict.fromkeys(at_random.index, AT_RANDOM)


def _require_every_label(labels: pd.Series, classes: Sequence[str]) -> None:
    class_of = class_finder(classes, None)
    if missing := [label for label in labels.unique() if not class_of(label)]:
        raise UserError(
            f"--classes lacks {some_of(map(repr, missing))}, so a rater could not confirm that label. Add it, or "
            "leave out --classes to offer the labels in the table."
        )
