"""The parts of a methods paragraph that only a bag study has."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tfcyto.analysis.units import study_unit
from tfcyto.config.bag_training import TOP_IMAGES, TOP_SHARE, draw_size
from tfcyto.config.schema import Arm
from tfcyto.data.bags import BAG, IMAGE_LABEL
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.cohort import example_noun, part_noun
from tfcyto.wording import count

POOLINGS = {
    "mean": "mean pooling of the {part}s' logits",
    "topk": "top-k pooling (the mean logit of the {top} highest-scoring {part}s, or of the highest {share:.0%} if "
    "that is more)",
    "attention": "gated-attention pooling (Ilse et al., 2018)",
}


def bag_labels(folder: StudyFolder, dataset: str) -> Iterator[str]:
    """What was labelled, and how large the bags were."""
    images, noun, part = folder.images_of(dataset), study_unit(folder, dataset).noun, part_noun(folder)
    sizes = _bag_sizes(folder)[images[BAG].unique()]
    spread = f"{sizes.min():,}"
    if sizes.nunique() > 1:
        spread = f"median {sizes.median():,.0f}, range {sizes.min():,} to {sizes.max():,}"
    yield (
        f"Each {noun} had one label, its diagnosis, and no label of a single cell or {part} was used for training. "
        f"The {part}s of each {noun} formed one bag for multiple-instance learning ({sizes.sum():,} {part}s in all; "
        f"{spread} per {noun})."
    )
    if own := int((images[IMAGE_LABEL] != "").sum()) if IMAGE_LABEL in images else 0:
        yield f"Labels of their own, which {count(own, part)} had, were used only for evaluation."


def bag_pooling(folder: StudyFolder, arm: Arm) -> list[str]:
    """Phrases that complete 'Bags were scored with ...': the pooling, and what the loss was taken on."""
    noun, part, name = example_noun(folder), part_noun(folder), arm.model.pooling
    words = {key: text.format(part=part, top=TOP_IMAGES, share=TOP_SHARE) for key, text in POOLINGS.items()}
    combined = "the mean of the logits of three poolings that were trained side by side, namely {}, {} and {}"
    terms = {"mean": f"each drawn {part}", "attention": "the pooled logits"}
    return [
        words.get(name) or combined.format(*words.values()),
        f"the {noun}'s label as the training target for {terms.get(name, f'the pooled logits and each drawn {part}')}",
    ]


def bag_batches(folder: StudyFolder, arm: Arm) -> str:
    noun, part, drawn = example_noun(folder), part_noun(folder), draw_size(arm, _bag_sizes(folder))
    return (
        f"batches of {count(arm.train.batch_size, noun)}, with up to {count(drawn, part)} drawn at random from each "
        f"in every step (all {part}s were used for testing)"
    )


def _bag_sizes(folder: StudyFolder) -> pd.Series:
    return pd.Series(np.bincount(folder.image_rows)).groupby(folder.images[BAG]).sum()
