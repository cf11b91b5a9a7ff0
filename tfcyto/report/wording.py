"""The names, words and number formats that sentences, tables and figures share."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.intervals import ALPHA, LEAST_GROUPS, number
from tfcyto.analysis.sources import Results
from tfcyto.config.metrics import METRICS
from tfcyto.files import safe_name
from tfcyto.folder.record import StudyRecord

NETWORKS = {
    "cait_xxs24": "CaiT-XXS-24",
    "convnext_tiny": "ConvNeXt-Tiny",
    "densenet121": "DenseNet-121",
    "efficientnet_b0": "EfficientNet-B0",
    "features": "Precomputed features",
    "keras": "Custom Keras model",
    "mobilenetv3_large": "MobileNetV3-Large",
    "mobilenetv3_small": "MobileNetV3-Small",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "resnet50r": "ResNet-50r",
    "vgg16": "VGG16",
    "vit_small_dinov2": "DINOv2 ViT-S",
}
# A grid's `key=value`, and what it is called. The first pattern that fits is used.
SETTINGS = {
    r"sam_rho=0(\.0*)?": "no SAM",
    r"sam_rho=(.*)": r"SAM ρ = \1",
    r"optimizer=sgd": "SGD",
    r"optimizer=adam": "Adam",
    r"optimizer=adamw": "AdamW",
    r"balance=none": "unweighted",
    r"balance=weights": "class weights",
    r"balance=sampler": "balanced batches",
    r"equalize=none": "no equalisation",
    r"equalize=histogram": "histogram equalisation",
    r"equalize=clahe": "CLAHE",
    r"stain=none": "no stain normalisation",
    r"stain=reinhard": "Reinhard's normalisation",
    r"stain=0(\.0*)?": "no stain augmentation",
    r"stain=(.*)": r"stain augmentation \1",
    r"gabor=(true|yes|on)": "Gabor layer",
    r"gabor=.*": "no Gabor layer",
    r"freeze=none": "fine-tuned",
    r"freeze=backbone": "frozen backbone",
    r"freeze=(.*)": r"frozen up to \1",
    r"schedule=constant": "constant rate",
    r"schedule=warmup_(step|cosine)": r"warm-up and \1 decay",
    r"augment=none": "no augmentation",
    r"pooling=auto": "combined pooling",
    r"pooling=topk": "top-k pooling",
    r"pooling=(.*)": r"\1 pooling",
    r"image_size=(.*)": r"\1 px",
    r"epochs=(.*)": r"\1 epochs",
}


def measure_of(subject: Comparison | Evaluation) -> str:
    """The headline's metric in words."""
    if subject.results.score_columns:
        return subject.metric
    return metric_by(subject.metric, subject.results, subject.level)


def metric_by(metric: str, results: Results, level: str) -> str:
    """Such as 'AUC by patient'. A metric by image has its plain name."""
    noun = case_noun(results, level)
    return METRICS[metric] + f" by {noun}" * (noun != "image")


def case_noun(results: Results, level: str) -> str:
    """What is scored at this level. Data sets may differ in that."""
    return " or ".join(dict.fromkeys(arm.noun(level) for arm in results.tested_arms)) or "image"


def unit_of(*evaluations: Evaluation) -> str:
    """What the intervals are over."""
    arms = (arm for each in evaluations for arm in each.cross_fitted.values() if arm.predictions.fits)
    return " or ".join(dict.fromkeys(f"{arm.predictions.independent_noun}s" for arm in arms)) or "patients"


def one(noun: str) -> str:
    """To begin a sentence: 'An image', 'A slide'."""
    return f"{'An' if noun[0] in 'aeiou' else 'A'} {noun}"


def listed(items: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def title_of(evaluation: Evaluation) -> str:
    return "Trained on {}, tested on {}".format(*evaluation.sets) if evaluation.sets else ""


def sets_suffix(evaluation: Evaluation) -> str:
    """For the names of an external study's files."""
    return "_from_{}_to_{}".format(*map(safe_name, evaluation.sets)) if evaluation.sets else ""


def interval_note(evaluation: Evaluation) -> str:
    return (
        f"95% confidence intervals are shown where at least {LEAST_GROUPS} {unit_of(evaluation)} contribute."
    )


def named(arm: str) -> str:
    """An arm in a sentence. A grid's arms have commas and spaces in their names."""
    return f"“{arm}”" if " " in arm else arm


def heading(words: str) -> str:
    return words[:1].upper() + words[1:]


def rounded(value: float) -> str:
    return "–" if np.isnan(value) else number(value)


def span(low: float, high: float) -> str:
    return "–" if np.isnan(low) else f"{number(low)} to {number(high)}"


def mean_and_sd(values: pd.Series, decimals: int = 3) -> str:
    parts = [f"{value:.{decimals}f}" for value in (values.mean(), values.std()) if not pd.isna(value)]
    return " ± ".join(parts).replace("-", "−") or "–"


def p_text(p: float, equals: str = "") -> str:
    if np.isnan(p):
        return "–"
    # Rounded down near the line, so that a significant p never prints as 0.050.
    return "< 0.001" if p < 0.001 else f"{equals}{min(p, 0.049) if p < ALPHA else p:.3f}"


def network_title(name: str) -> str:
    return NETWORKS.get(name.lower(), name)


def arm_titles(record: StudyRecord) -> dict[str, str]:
    """Names for arms that can stand in a paper. A name that the user gave is kept as it is."""
    titles = {
        name: network_title(name) if name == arm.model.name else ", ".join(map(_part, name.split(", ")))
        for name, arm in record.arms.items()
    }
    return titles if len(set(titles.values())) == len(titles) else {name: name for name in titles}


def _part(part: str) -> str:
    if not (setting := re.fullmatch(r"([a-z_]+)=(.+)", part)):
        return part
    if setting[1] == "model":
        return network_title(setting[2])
    for pattern, words in SETTINGS.items():
        if found := re.fullmatch(pattern, part, re.IGNORECASE):
            return found.expand(words)
    return f"{setting[1].replace('_', ' ')} {setting[2]}"
