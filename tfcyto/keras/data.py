"""From a manifest to `tf.data` pipelines, split by patient, with a study's own reading and checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.arguments import TableLike, as_path
from tfcyto.config.assignments import flatten, settings_from
from tfcyto.config.schema import Augment, Preprocessing, Settings
from tfcyto.data.bags import members_of
from tfcyto.data.cache import CachedImages, ImageCache
from tfcyto.data.manifest import Manifest, load_manifest
from tfcyto.data.splits import kfold_splits
from tfcyto.data.value_range import find_value_range
from tfcyto.errors import UserError
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, note, reporting, warn
from tfcyto.study.cohort import load_cohort
from tfcyto.study.sites import Sites
from tfcyto.training.augment import augment_on_host
from tfcyto.wording import count

PARTS = ("train", "validation", "test")
# In a part's `DataFrame.attrs`. It is the same in all parts, because only then does `pd.concat` keep it.
VALUE_RANGE = "tfcyto_value_range"


@dataclass(frozen=True, repr=False)
class Fold(Displayable):
    """One division of the images into three parts. No patient is in two parts.

    Each part is a DataFrame with `path` (the full path), `label`, `group` (the patient), the manifest's other
    columns, and `part` (the part's name). You may filter a part, or join parts with `pd.concat`.

    Attributes:
        repeat: The number of the repeat, from 1.
        fold: The number of the fold, from 1.
        train: The images to learn from.
        validation: The images for early stopping and other choices. It is empty if there are too few patients.
        test: The images to measure on. Make no choice by looking at them.
        site: With `hold_out`, the value that the test part has in that column.
    """

    repeat: int
    fold: int
    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    site: str | None = None

    def overview(self) -> Overview:
        parts = {name: getattr(self, name) for name in PARTS}
        sizes = ", ".join(f"{name}: {len(part):,}" for name, part in parts.items())
        counts = pd.DataFrame({name: part["label"].value_counts(sort=False) for name, part in parts.items()})
        return Overview(headline=f"Repeat {self.repeat}, fold {self.fold}. Images in {sizes}.", table=counts)


def folds(
    manifest: TableLike,
    folds: int = 4,
    *,
    repeats: int = 1,
    validation: float = 0.1,
    seed: int = 0,
    hold_out: str | None = None,
    progress: Progress = False,
    **data: Any,
) -> list[Fold]:
    """Splits images for cross-validation, so that no patient is both trained and tested on.

    The splits are the ones that `tfcyto kfold` makes with the same settings. Classes are balanced between
    the folds, and copies of one image stay together even if they are listed under different patients.

    Args:
        manifest: A table of images with `path`, `label` and `patient`, as a file or a DataFrame, or a folder
            of class folders.
        folds: The number of folds.
        repeats: How many times to divide the patients, each time differently.
        validation: The share of each fold's training images that is set aside for validation.
        seed: Fixes the divisions.
        hold_out: A column, such as `"site"`. Each of its values is the test part in turn, and `folds` is not used.
        progress: `True` prints what is happening. A function is called with each `Event`.
        **data: Any setting under `data` in a study file, such as `group="slide"` or `label="diagnosis"`.

    Returns:
        A `Fold` for each fold of each repeat. Give its parts to `dataset`.

    Example:
        >>> from tfcyto.keras import folds
        >>> first = folds("tiles/manifest.csv", 4)[0]
        >>> set(first.train["group"]) & set(first.test["group"])
        set()
    """
    drawing: dict[str, Any] = {"repeats": repeats, "validation": validation, "seed": seed}
    with reporting(progress):
        listed = _load(manifest, _settings("folds", data=data, split=drawing | {"folds": folds}))
        value_range = find_value_range(listed.files)
        cohort = load_cohort({"": listed}, ImageCache(), [], value_range)
        sites = Sites.read(cohort, hold_out) if hold_out else None
        for text in cohort.notes + (sites.notes() if sites else []):
            note(text)
    labels, blocks = cohort.examples["label"], cohort.examples["block"]
    splits = sites.splits(**drawing) if sites else kfold_splits(labels, blocks, folds=folds, **drawing)
    table = listed.table.rename(columns={"part": "source_part"}).assign(**_paths_and_labels(listed))
    table.attrs[VALUE_RANGE] = value_range
    bags = members_of(cohort.images) if cohort.has_bags else None

    def part(name: str, examples: np.ndarray) -> pd.DataFrame:
        rows = examples if bags is None else [row for bag in examples for row in bags[bag]]
        return table.iloc[rows].reset_index(drop=True).assign(part=name)

    return [
        Fold(
            repeat=each.repeat,
            fold=each.fold,
            site=sites.names[each.fold - 1] if sites else None,
            **{name: part(name, getattr(each, name)) for name in PARTS},
        )
        for each in splits
    ]


def dataset(
    manifest: TableLike,
    image_size: int = 224,
    *,
    batch_size: int = 32,
    shuffle: bool | None = None,
    augment: bool | Mapping[str, Any] = False,
    seed: int = 0,
    progress: Progress = False,
    **data: Any,
) -> Any:
    """Makes a `tf.data.Dataset` of `(images, labels)` for `fit`, `evaluate` and `predict`.

    Images are float32 RGB from 0 to 255, of shape batch × `image_size` × `image_size` × 3. They are read and
    resized as in a study, once, and then come from tfcyto's cache. Labels are whole numbers, so use a sparse
    loss. With two classes, the positive class is 1. This needs TensorFlow, also if Keras runs on JAX.

    Args:
        manifest: A part of a `Fold`, or anything that `folds` takes.
        image_size: The height and width of the images, in pixels.
        batch_size: The number of images in a batch. The last batch may be smaller.
        shuffle: Whether each epoch has a new order. By default only a table with `train` rows is shuffled.
            Otherwise images come in the order of the table, so that predictions line up with its rows.
        augment: `True` turns, flips and shifts the images. A dict such as
            `{"rotate": 180, "stain": 1}` is read like `train.augment` in a study file.
        seed: Fixes the order and the augmentation.
        progress: `True` prints what is happening. A function is called with each `Event`.
        **data: Any setting under `data` in a study file, such as `equalize="clahe"`. If you make data sets
            from separate tables, give each the same `classes=[...]`, so that they number the classes alike.

    Returns:
        The data set. Its `class_names` lists the classes in the order of their numbers, and its `file_paths`
        lists the images in the order of the table.

    Example:
        >>> from tfcyto.keras import dataset, folds
        >>> first = folds("tiles/manifest.csv", 4)[0]
        >>> train = dataset(first.train, image_size=64, batch_size=16, augment=True)
        >>> images, labels = next(iter(train))
        >>> tuple(images.shape), train.class_names
        ((16, 64, 64, 3), ['normal', 'abnormal'])
    """
    train = {"batch_size": batch_size} | ({} if augment is True else {"augment": dict(augment or {})})
    settings = _settings("dataset", data=data | {"image_size": image_size}, train=train, split={"seed": seed})
    with reporting(progress):
        table = _checked_part(manifest, set(data)) if _is_part(manifest) else _whole_table(manifest, settings)
        files = list(map(Path, table["path"]))
        preprocessing = Preprocessing.from_settings(settings.data).with_range(table.attrs[VALUE_RANGE])
        pixels = ImageCache().load(files, [preprocessing])[1][preprocessing]
    shuffle = "train" in set(table.get("part", ())) if shuffle is None else shuffle
    labels = table["label"].cat.codes.to_numpy(np.int32)
    batches = _pipeline(pixels, labels, batch_size, shuffle, settings.train.augment, seed)
    batches.class_names, batches.file_paths = list(table["label"].cat.categories), list(table["path"])
    return batches


def _settings(origin: str, **sections: dict[str, Any]) -> Settings:
    return settings_from(Settings().model_dump(), flatten((), sections, origin, Path()))


def _load(manifest: TableLike, settings: Settings) -> Manifest:
    listed = load_manifest(settings.data.model_copy(update={"path": str(as_path(manifest))}))
    for reason, rows in listed.excluded.groupby("reason"):
        warn(f"{listed.source}: {count(len(rows), 'row')} left out ({reason}).")
    return listed


def _paths_and_labels(listed: Manifest) -> dict[str, Any]:
    """Categories keep each class's number in a part that lacks another class."""
    is_positive = (lambda name: name == listed.positive) if len(listed.classes) == 2 else (lambda _: False)
    return {
        "path": [str(file.absolute()) for file in listed.files],
        "label": pd.Categorical(listed.table["label"], sorted(listed.classes, key=is_positive)),
    }


def _is_part(manifest: TableLike) -> bool:
    return isinstance(manifest, pd.DataFrame) and VALUE_RANGE in manifest.attrs


def _whole_table(manifest: TableLike, settings: Settings) -> pd.DataFrame:
    # Nothing is split here, so the patients need not be known.
    ungrouped = settings.data.model_copy(update={"group": "none", "group_pattern": None})
    listed = _load(manifest, settings.model_copy(update={"data": ungrouped}))
    table = pd.DataFrame(_paths_and_labels(listed)).iloc[np.argsort(listed.row_numbers)]
    table.attrs[VALUE_RANGE] = find_value_range(listed.files)
    return table


def _checked_part(part: Any, given: set[str]) -> pd.DataFrame:
    if misplaced := sorted(given - set(Preprocessing.model_fields)):
        raise UserError(
            f"Give {misplaced[0]} to `folds`, and not to `dataset`. `folds` has already chosen the images of "
            "this part, and their labels."
        )
    if part.empty:
        raise UserError(
            "This part of the fold has no images. With few patients there is no validation part. Train without "
            "one, or give `folds` a larger `validation`."
        )
    if not isinstance(part["label"].dtype, pd.CategoricalDtype) or part["label"].isna().any():
        raise UserError(
            "The labels of this part were changed after `folds`. Change them in your table, and then call `folds`."
        )
    return part


def _pipeline(
    pixels: CachedImages, labels: np.ndarray, batch_size: int, shuffle: bool, augment: Augment, seed: int
) -> Any:
    try:
        import tensorflow as tf
    except ImportError:
        raise UserError(
            "`dataset` makes a tf.data pipeline, so it needs TensorFlow: pip install tensorflow"
        ) from None

    def read(rows: np.ndarray, draw: np.ndarray) -> np.ndarray:
        return augment_on_host(pixels[rows], augment, np.random.default_rng(int(draw)))

    def make(rows: Any, draw: Any) -> tuple[Any, Any]:
        images = tf.ensure_shape(
            tf.numpy_function(read, [rows, draw], tf.uint8), (None, pixels.size, pixels.size, 3)
        )
        return tf.cast(images, tf.float32), tf.gather(labels, rows)

    rows = tf.data.Dataset.range(len(labels))
    rows = (rows.shuffle(len(labels), seed) if shuffle else rows).batch(batch_size)
    draws = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    make = tf.autograph.experimental.do_not_convert(make)
    return tf.data.Dataset.zip(rows, draws).map(make, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
