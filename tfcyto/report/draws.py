"""What a reader must know of results on images that a model chose, or on labels that a review changed."""

from collections.abc import Iterator

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.analysis.random_sample import LEAST_OF_A_CLASS, random_sample
from tfcyto.analysis.sources import Results
from tfcyto.report.wording import listed, unit_of

CHOSEN = (
    "Do not report the share of each class, the predictive values or the accuracy of these images as the "
    "laboratory's. The tables of clinical results leave them out. The AUC, sensitivity and specificity are biased "
    "too, in either direction, because a model picks typical positive images and the negative ones that look most "
    "like them. If probabilities and thresholds were set on these images, check them on a fair sample before "
    "you use them."
)


def draw_notes(results: Results) -> Iterator[str]:
    for name, draws in results.draws.items():
        facts = draws.facts()
        if draws.chosen:
            facts[0] += f" {CHOSEN}"
        yield from (f"{name}: {fact}" if name else fact for fact in facts)


def random_sample_notes(evaluation: Evaluation) -> Iterator[str]:
    if not (evaluation.draws.chosen and evaluation.ranked):
        return
    sample = random_sample(evaluation)
    if sample and sample.is_enough:
        yield "For fair figures by image, see the tables of the random sample."
        return
    has = "has no tested image"
    if sample:
        names = evaluation.results.scheme.names
        has = f"has {listed([f'{sample.size(index):,} {name}' for index, name in enumerate(names)])}"
    yield (
        f"The random sample {has}. A fair sensitivity and specificity need at least {LEAST_OF_A_CLASS} images of "
        f"each class in it, from {LEAST_GROUPS} {unit_of(evaluation)}. To label more at random, hand out a round "
        "with --random-share 1."
    )
