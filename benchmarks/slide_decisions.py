"""Whether a slide's size moves its decision, and whether a target sensitivity holds on new slides.

python benchmarks/slide_decisions.py [--aggregate auto] [--seed 1]

Synthetic tile scores: slides of 50 to 5,000 tiles, of which a positive slide has 1% to 30% abnormal.
"""

import argparse

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from tfcyto.analysis.rule import Rule, Scored

STUDIES, STUDY_SLIDES, NEW_SLIDES, TARGET = 20, 80, 3000, 0.9
TILE_SD, NORMAL_LOG_ODDS = 1.5, -3.0
BANDS = [50, 230, 1080, 5001]


def slides(rng: np.random.Generator, start: Rule, number: int, gap: float, slide_sd: float) -> Scored:
    sizes, positive = np.exp(rng.uniform(*np.log([50, 5000]), number)).astype(int), np.arange(number) % 2
    abnormal = np.ceil(sizes * np.exp(rng.uniform(*np.log([0.01, 0.3]), number))) * positive
    slide = np.repeat(np.arange(number), sizes)
    is_abnormal = np.arange(len(slide)) - slide.searchsorted(slide) < abnormal[slide]
    log_odds = rng.normal(NORMAL_LOG_ODDS, TILE_SD, len(slide)) + gap * is_abnormal
    tiles = expit(log_odds + rng.normal(0, slide_sd, number)[slide])
    return Scored(
        positive, np.arange(number), sizes, start.score_every_way(np.column_stack([1 - tiles, tiles]), slide)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aggregate", default="auto")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, start = np.random.default_rng(options.seed), Rule.start([[0], [1]], options.aggregate)
    print("tile AUC | slide SD | sensitivity | normal slides flagged: small, medium, large")
    for auc in (0.9, 0.97, 0.995):
        for slide_sd in (0, 0.3):
            drawn = (norm.ppf(auc) * TILE_SD * np.sqrt(2), slide_sd)
            new = slides(rng, start, NEW_SLIDES, *drawn)
            rules = [start.set_on(slides(rng, start, STUDY_SLIDES, *drawn), False) for _ in range(STUDIES)]
            flagged = np.mean([rule.decide(new.scores[rule.aggregate], TARGET) for rule in rules], axis=0)
            band = np.digitize(new.sizes, BANDS) * (new.labels == 0)
            normal = ", ".join(f"{flagged[band == each].mean():.0%}" for each in (1, 2, 3))
            print(f"{auc} | {slide_sd} | {flagged[new.labels == 1].mean():.1%} | {normal}", flush=True)


if __name__ == "__main__":
    main()
