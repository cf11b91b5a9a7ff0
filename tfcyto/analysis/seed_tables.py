"""The papers' tables: what varies over training seeds, on these images."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tfcyto.analysis import seeds
from tfcyto.analysis.comparison import Comparison, Panel, lower_is_better
from tfcyto.analysis.display import Listing, figure, heading, mean_and_sd, span
from tfcyto.analysis.intervals import ALPHA
from tfcyto.analysis.scoring import score
from tfcyto.analysis.verdict import arm_pairs, holm, match, p_text
from tfcyto.config.metrics import METRICS
from tfcyto.errors import count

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


def seed_summary(scores: pd.DataFrame, measure: str, lower: bool, what: str = "arm") -> Listing:
    exact = pd.DataFrame(
        [seeds.describe(runs) | {"shapiro_p": seeds.shapiro_p(runs)} for _, runs in scores.items()],
        scores.columns,
    )
    exact = exact.join(seeds.bootstrap(scores, lower).add_prefix("bootstrap_"))
    shown = [
        [arm, int(row.repeats), mean_and_sd(scores[arm], 4), span(row.low, row.high), p_text(row.shapiro_p),
         figure(row.bootstrap_median), span(row.bootstrap_low, row.bootstrap_high),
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
    return Listing(
        "seeds",
        f"{heading(measure)} over training seeds on these images, by {what}. The last three columns are of "
        f"{seeds.BOOTSTRAPS:,} bootstrap means of the repeats; rank 1 is the {'lowest' if lower else 'highest'}.",
        pd.DataFrame(shown, columns=[heading(what) if what == "arm" else what, *header]),
        exact.rename_axis(what).reset_index(),
    )


def seed_pairs(
    scores: pd.DataFrame, pairs: Sequence[tuple[str, str]], paired: bool, what: str = "arm"
) -> Listing:
    rows = []
    for a, b in pairs:
        p, least = seeds.signed_rank(scores[a], scores[b]) if paired else (np.nan, np.nan)
        g = seeds.hedges_g(scores[a], scores[b])
        rows.append([a, b, p, least, seeds.rank_sum(scores[a], scores[b]), g, seeds.effect_label(g)])
    exact = pd.DataFrame(
        rows, columns=["a", "b", "signed_rank_p", "least_possible_p", "rank_sum_p", "hedges_g", "effect"]
    )
    exact = exact.assign(
        signed_rank_holm=holm(exact["signed_rank_p"]), rank_sum_holm=holm(exact["rank_sum_p"])
    )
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
            "Hedges' g": exact["hedges_g"].map(figure),
            "Size": exact["effect"],
        }
    )
    return Listing("seed_pairs", caption, shown, exact)


def ranks(ranking: seeds.Ranking, what: str = "arm") -> Iterator[Listing]:
    exact = ranking.mean_ranks.sort_values().rename_axis(what).reset_index(name="mean_rank")
    caption = (
        f"Friedman's test on the {ranking.repeats} repeats themselves, by {what}: χ² = {ranking.statistic:.2f}, "
        f"p {p_text(ranking.p, '= ')}. Nemenyi's critical difference in mean rank is {ranking.critical_difference:.2f}."
    )
    shown = pd.DataFrame(
        {
            heading(what) if what == "arm" else what: exact[what],
            "Mean rank": exact["mean_rank"].map("{:.2f}".format),
        }
    )
    yield Listing("friedman", caption, shown, exact.assign(statistic=ranking.statistic, p=ranking.p))
    pairs = [(a, b, ranking.nemenyi.loc[a, b]) for a, b in arm_pairs(list(ranking.nemenyi), None)]
    exact = pd.DataFrame(pairs, columns=["a", "b", "p"])
    caption = f"Nemenyi's test over training seeds on these images, by {what}."
    yield Listing(
        "nemenyi", caption, exact.assign(p=exact["p"].map(p_text)).set_axis(["A", "B", "p"], axis=1), exact
    )


def share_splits(panel: Panel) -> bool:
    if not panel.evidence:
        return all(pair.paired for pair in panel.pairs)
    arms = [arm for arm in panel.arms.values() if arm.fits]
    return all(match(arms[0], other) for other in arms[1:])


def seed_tests(
    comparison: Comparison, panel: Panel, factor: str | None = None
) -> tuple[list[Listing], seeds.Ranking | None]:
    """The papers' tests, by arm or by the values of one setting. With a single repeat there are none."""
    scores, what, baseline = panel.by_repeat(), factor or "arm", None if factor else comparison.baseline
    if factor:
        values = {arm: own[factor] for arm, own in comparison.results.factors.items() if factor in own}
        scores = seeds.by_factor(scores, values)
    if not (scores.count() > 1).any():
        return [], None
    lower, paired = lower_is_better(comparison.metric), share_splits(panel)
    tables = [seed_summary(scores, comparison.measure, lower, what)]
    if pairs := arm_pairs(list(scores), baseline):
        tables.append(seed_pairs(scores, pairs, paired, what))
    ranking = seeds.rank_arms(scores, lower) if paired else None
    return [*tables, *(ranks(ranking, what) if ranking else [])], ranking


def every_metric(comparison: Comparison, panel: Panel) -> Listing:
    """The papers' main table. Its numbers also have each metric's bootstrap median, interval and rank."""
    metrics = comparison.score_columns or PAPERS_METRICS
    runs = {metric: panel.by_repeat(metric) for metric in metrics}
    shown = pd.DataFrame(
        {
            heading(METRICS.get(metric, metric)): scores.apply(mean_and_sd)
            for metric, scores in runs.items()
            if len(scores)
        }
    )
    return Listing(
        "metrics_over_seeds",
        "Mean ± SD over training seeds on these images.",
        shown.rename_axis("Arm").reset_index(),
        _long(runs),
    )


def _long(runs: dict[str, pd.DataFrame]) -> pd.DataFrame:
    tables = [
        pd.DataFrame([seeds.describe(own) for _, own in scores.items()], scores.columns)
        .join(
            seeds.bootstrap(scores, lower_is_better(name) or name.endswith("epoch")).add_prefix("bootstrap_")
        )
        .rename_axis("arm")
        .reset_index()
        .assign(measure=name)
        for name, scores in runs.items()
    ]
    return pd.concat(tables, ignore_index=True)


def training(comparison: Comparison, panel: Panel) -> Listing | None:
    fits = comparison.results.training
    if fits.empty or not panel.evidence:
        return None
    fits = fits[
        (fits["status"] == "done") & (fits["train_set"] == panel.sets["train_set"] if panel.sets else True)
    ]
    tested = [
        (name, fit.repeat, fit.fold, score(fit, "accuracy"))
        for name, arm in panel.evidence.at("image").items()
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
    return Listing("training", caption, shown.rename_axis("Arm").reset_index(), _long(runs))
