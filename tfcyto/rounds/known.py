"""What is known of each image before a round: from the manifest, and from the rounds that were merged."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfcyto.data.inherited_labels import inherited_from
from tfcyto.data.labels import class_finder
from tfcyto.errors import UserError
from tfcyto.ingest.labelling.key import DISAGREE, UNCLASSIFIABLE, RatingKey
from tfcyto.progress import warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import count, did_you_mean, some_of

MOST_LEARNT = 2000  # of each answer, from the raters and again from the manifest


def known_images(rows: pd.DataFrame, key: RatingKey) -> pd.DataFrame:
    """A row for each path, in sorted order: its `label`, and whether it was `rated` and `handed` out."""
    rows = rows[rows["path"] != ""].drop_duplicates("path").set_index("path").sort_index()
    # A label that was only copied from a slide with a finding says nothing about the image.
    is_inherited = inherited_from(rows, "label", list(rows["label"].unique()), None) != ""
    labels = rows["label"].mask(is_inherited, "")
    labels = labels.mask((labels == "") & (rows["label_note"] == UNCLASSIFIABLE), UNCLASSIFIABLE)
    rated = rows.index.isin(key.settled)
    handed = rows.index.isin(key.paths) | ((labels == "") & (rows["label_note"] == DISAGREE))
    labels[rated] = rows.index[rated].map(key.settled)
    return pd.DataFrame({"label": labels, "rated": rated, "handed": handed})


def wanted_classes(find: Sequence[str], key: RatingKey) -> list[str]:
    """As the labels spell them, after the last merge's `--class`."""
    names = [*key.classes, *key.merged_classes]
    class_of = class_finder(names, key.merged_classes)
    for name in find:
        if not class_of(name):
            raise UserError(f"--find: '{name}' is not one of the classes. {did_you_mean(name, names)}")
    wanted = list(dict.fromkeys(map(class_of, find)))
    if not wanted or set(wanted) >= set(map(class_of, key.classes)):
        raise UserError(
            f"--find needs some of the classes ({some_of(key.classes, 20)}), but not all of them."
        )
    return wanted


def answers_to_learn(
    images: pd.DataFrame, wanted: Sequence[str], key: RatingKey, rng: np.random.Generator
) -> pd.Series:
    """By position in `images`: whether the image is of a wanted class. An unclassifiable image is not."""
    class_of = class_finder([*key.choices, *key.merged_classes], key.merged_classes)
    labelled = images.reset_index().query("label != ''")
    classes = labelled["label"].map({label: class_of(label) for label in labelled["label"].unique()})
    if len(strange := labelled["label"][classes == ""]):
        warn(
            f"The labels of {count(len(strange), 'image')} are not among the classes, so they do not guide the "
            f"search: {some_of(sorted(set(map(spelling_key, strange))))}."
        )
    labelled = labelled.assign(wanted=classes.isin(wanted))[classes != ""]
    some = labelled.sample(frac=1, random_state=rng).groupby(["rated", "wanted"]).head(MOST_LEARNT)
    return some["wanted"].sort_index()
