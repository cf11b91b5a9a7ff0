"""The papers' tables: what varies over training seeds, on these images."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tfcyto.analysis import seeds
from tfcyto.analysis.comparison import Comparison, Evaluation, lower_is_better
from tfcyto.analysis.cross_fitting import IMAGE
from tfcyto.analysis.intervals import ALPHA
from tfcyto.analysis.pairs import arm_pairs
from tfcyto.analysis.scoring import score
from tfcyto.config.metrics import METRICS
from tfcyto.errors import count
from tfcyto.report.table import Table
from tfcyto.report.wording import (
    heading,
    mean_and_sd,
    measure_of,
    p_text,
    rounded,
    span,
)

PAPERS_METRICS = [
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
    "f2",
    "mcc",
    "sensitivity",
    "specificity",
    "auc",
]
SEEDS_CAUTION = (
    "Repeats reuse the same patients. What follows asks whether an arm wins across training seeds on these "
    "images, as the papers do. It does not say which would win on new patients."
)
NO_SEEDS = "No arm has two whole repeats that differ, so nothing can be said about variation over seeds."


def _heading(what: str) -> str:
    """A setting keeps its spelling."""
    return "Arm" if what == "arm" else what


def seed_summary(scores: pd.DataFrame, measure: str, lower: bool, what: str = "arm") -> Table:
    exact = seeds.summarise(scores, lower)
    exact.insert(
        exact.columns.get_loc("high") + 1, "shapiro_p", [seeds.shapiro_p(runs) for _, runs in scores.items()]
    )
    shown = [
        [arm, int(row.repeats), mean_and_sd(scores[arm], 4), span(row.low, row.high), p_text(row.shapiro_p),
         rounded(row.bootstrap_median), span(row.bootstrap_low, row.bootstrap_high),
         "–" if np.isnan(row.bootstrap_mean_rank) else f"{row.bootstrap_mean_rank:.2f}"]
        for arm, row in exact.iterrows()
    ]  # fmt: skip
    header = [
        "Repeats",
        "Mean ± SD",
        "95% CI over seeds",
        "Shapiro–Wilk p",
        "Bootstrap median",
        "Its 95% interval",
        "Mean rank",
    ]
    return Table(
        "seeds",
        f"{heading(measure)} over training seeds on these images, by {what}. The last three columns are of "
        f"{seeds.BOOTSTRAPS:,} bootstrap means of the repeats; rank 1 is the {'lowest' if lower else 'highest'}.",
        pd.DataFrame(shown, columns=[_heading(what), *header]),
        exact.rename_axis(what).reset_index(),
    )


def seed_pairs(
    scores: pd.DataFrame, pairs: Sequence[tuple[str, str]], paired: bool, what: str = "arm"
) -> Table:
    exact = seeds.pairwise_tests(scores, pairs, paired)
    caption = (
        f"Wilcoxon's tests over training seeds on these images, by {what}, Holm-adjusted. Hedges' g is B − A in "
        "pooled SDs of the repeats, with Sawilowsky's label."
    )
    repeats, tests = int(scores.count().max()), int(exact["signed_rank_p"].count())
    if not paired:
        caption += " The arms do not share their splits, so the signed-rank test does not apply."
    elif (floor := min(1, 2.0 ** (1 - repeats) * tests)) >= ALPHA:
        caption += (
            f" With {count(repeats, 'repeat')} and {count(tests, 'pair')}, the signed-rank test cannot give a p "
            f"under {floor:.4g} whatever the scores, so it can show nothing here."
        )
    shown = pd.DataFrame(
        {
            "A": exact["a"],
            "B": exact["b"],
            "Signed-rank p": exact["signed_rank_holm"].map(p_text),
            "Rank-sum p": exact["rank_sum_holm"].map(p_text),
            "Hedges' g": exact["hedges_g"].map(rounded),
            "Size": exact["effect"],
        }
    )
    return Table("seed_pairs", caption, shown, exact)


def ranks(ranking: seeds.Ranking, what: str = "arm") -> Iterator[Table]:
    exact = ranking.mean_ranks.sort_values().rename_axis(what).reset_index(name="mean_rank")
    caption = (
        f"Friedman's test on the {ranking.repeats} repeats themselves, by {what}: χ² = {ranking.statistic:.2f}, "
        f"p {p_text(ranking.p, '= ')}. Nemenyi's critical difference in mean rank is {ranking.critical_difference:.2f}."
    )
    shown = pd.DataFrame(
        {
            _heading(what): exact[what],
            "Mean rank": exact["mean_rank"].map("{:.2f}".format),
        }
    )
    yield Table("friedman", caption, shown, exact.assign(statistic=ranking.statistic, p=ranking.p))
    pairs = [(a, b, ranking.nemenyi.loc[a, b]) for a, b in arm_pairs(list(ranking.nemenyi), None)]
    exact = pd.DataFrame(pairs, columns=["a", "b", "p"])
    caption = f"Nemenyi's test over training seeds on these images, by {what}."
    yield Table(
        "nemenyi", caption, exact.assign(p=exact["p"].map(p_text)).set_axis(["A", "B", "p"], axis=1), exact
    )


def seed_tests(
    comparison: Comparison, evaluation: Evaluation, factor: str | None = None
) -> tuple[list[Table], seeds.Ranking | None]:
    """The papers' tests, by arm or by the values of one setting. With a single repeat there are none."""
    scores, what, baseline = evaluation.by_repeat(), factor or "arm", None if factor else comparison.baseline
    if factor:
        values = {arm: own[factor] for arm, own in comparison.results.factors.items() if factor in own}
        scores = seeds.by_factor(scores, values)
    if not (scores.count() > 1).any():
        return [], None
    lower, paired = lower_is_better(comparison.metric), evaluation.share_splits
    tables = [seed_summary(scores, measure_of(comparison), lower, what)]
    if pairs := arm_pairs(list(scores), baseline):
        tables.append(seed_pairs(scores, pairs, paired, what))
    ranking = seeds.rank_arms(scores, lower) if paired else None
    return [*tables, *(ranks(ranking, what) if ranking else [])], ranking


def every_metric(comparison: Comparison, evaluation: Evaluation) -> Table:
    """The papers' main table. Its numbers also have each metric's bootstrap median, interval and rank."""
    metrics = comparison.score_columns or PAPERS_METRICS
    runs = {metric: evaluation.by_repeat(metric) for metric in metrics}
    shown = pd.DataFrame(
        {
            heading(METRICS.get(metric, metric)): scores.apply(mean_and_sd)
            for metric, scores in runs.items()
            if len(scores)
        }
    )
    return Table(
        "metrics_over_seeds",
        "Mean ± SD over training seeds on these images.",
        shown.rename_axis("Arm").reset_index(),
        _long(runs),
    )


def _long(runs: dict[str, pd.DataFrame]) -> pd.DataFrame:
    tables = [
        seeds.summarise(scores, lower_is_better(name) or name.endswith("epoch"))
        .rename_axis("arm")
        .reset_index()
        .assign(measure=name)
        for name, scores in runs.items()
    ]
    return pd.concat(tables, ignore_index=True)


def training(evaluation: Evaluation) -> Table | None:
    fits = evaluation.results.training
    if fits.empty:
        return None
    fits = fits[
        (fits["status"] == "done") & (fits["train_set"] == evaluation.sets[0] if evaluation.sets else True)
    ]
    tested = [
        (name, fit.repeat, fit.fold, score(fit, "accuracy"))
        for name, arm in evaluation.at(IMAGE).items()
        for fit in arm.fits
    ]
    fits = pd.DataFrame(tested, columns=["arm", "repeat", "fold", "test_accuracy"]).merge(fits)
    if fits.empty:
        return None
    columns = {
        "train_accuracy": ("Training accuracy", 3),
        "validation_accuracy": ("Validation accuracy", 3),
        "test_accuracy": ("Test accuracy", 3),
        "best_validation_accuracy": ("Best validation accuracy", 3),
        "best_validation_epoch": ("At epoch", 1),
        "seconds_per_epoch": ("Seconds per epoch", 2),
    }
    means = fits[list(columns)].astype(float).groupby([fits["repeat"], fits["arm"]]).mean()
    runs = {name: means[name].unstack()[fits["arm"].unique()] for name in columns}
    shown = pd.DataFrame(
        {
            title: runs[name].apply(mean_and_sd, decimals=decimals)
            for name, (title, decimals) in columns.items()
        }
    )
    caption = (
        "Accuracy by image at the epoch that was kept, as mean ± SD over repeats. Training accuracy is as it "
        "ran: on augmented batches, while the weights changed."
    )
    return Table("training", caption, shown.rename_axis("Arm").reset_index(), _long(runs))
