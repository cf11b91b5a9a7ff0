"""The tables of what varies over training seeds, on the same data."""

from collections.abc import Iterator, Sequence

import pandas as pd

from tfcyto.analysis import seeds
from tfcyto.analysis.comparison import Evaluation, lower_is_better
from tfcyto.analysis.cross_fitting import IMAGE
from tfcyto.analysis.intervals import ALPHA
from tfcyto.analysis.pairs import arm_pairs
from tfcyto.config.metrics import METRICS
from tfcyto.report.table import Table
from tfcyto.report.wording import heading, mean_and_sd, measure_of, p_text, rounded, span
from tfcyto.wording import count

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
    "Every repeat uses the same patients. These statistics show whether one arm is better on these patients, "
    "whatever the training seed. They do not show which arm would be better on new patients."
)
NO_SEEDS = "No arm has two complete repeats that differ, so nothing can be said about variation over seeds."


def _heading(what: str) -> str:
    """A setting keeps its spelling."""
    return "Arm" if what == "arm" else what


def seed_summary(scores: pd.DataFrame, measure: str, lower: bool, what: str = "arm") -> Table:
    exact = seeds.describe_arms(scores, lower)
    shapiro = [seeds.shapiro_p(runs) for _, runs in scores.items()]
    exact.insert(exact.columns.get_loc("high") + 1, "shapiro_p", shapiro)
    shown = {
        _heading(what): scores.columns,
        "Repeats": exact["repeats"],
        "Mean ± SD": scores.apply(mean_and_sd, decimals=4),
        "95% CI over seeds": list(map(span, exact["low"], exact["high"])),
        "Shapiro–Wilk p": exact["shapiro_p"].map(p_text),
        "Bootstrap median": exact["bootstrap_median"].map(rounded),
        "Its 95% interval": list(map(span, exact["bootstrap_low"], exact["bootstrap_high"])),
        "Mean rank": exact["bootstrap_mean_rank"].map("{:.2f}".format).replace("nan", "–"),
    }
    return Table(
        "seeds",
        f"{heading(measure)} over training seeds on the same data, by {what}. The last three columns come from "
        f"{seeds.BOOTSTRAPS:,} bootstrap samples of the repeats. Rank 1 is the {'lowest' if lower else 'highest'}.",
        pd.DataFrame(shown),
        exact.rename_axis(what).reset_index(),
    )


def seed_pairs(
    scores: pd.DataFrame, pairs: Sequence[tuple[str, str]], paired: bool, what: str = "arm"
) -> Table:
    exact = seeds.pairwise_tests(scores, pairs, paired)
    caption = (
        f"Wilcoxon's tests over training seeds on the same data, by {what}, with Holm-adjusted p-values. "
        "Hedges' g is B − A, divided by the pooled SD of the repeats. Its size is named as in Sawilowsky (2009)."
    )
    repeats, tests = int(scores.count().max()), int(exact["signed_rank_p"].count())
    if not paired:
        caption += " The arms do not share their splits, so the signed-rank test does not apply."
    elif (floor := min(1, 2.0 ** (1 - repeats) * tests)) >= ALPHA:
        caption += (
            f" With {count(repeats, 'repeat')} and {count(tests, 'pair')}, the signed-rank test cannot give a p-value "
            f"under {floor:.4g} for any scores, so it cannot show a difference here."
        )
    shown = {
        "A": exact["a"],
        "B": exact["b"],
        "Signed-rank p": exact["signed_rank_holm"].map(p_text),
        "Rank-sum p": exact["rank_sum_holm"].map(p_text),
        "Hedges' g": exact["hedges_g"].map(rounded),
        "Size": exact["effect"],
    }
    return Table("seed_pairs", caption, pd.DataFrame(shown), exact)


def ranks(ranking: seeds.Ranking, what: str = "arm") -> Iterator[Table]:
    exact = ranking.mean_ranks.sort_values().rename_axis(what).reset_index(name="mean_rank")
    caption = (
        f"Friedman's test on the {ranking.repeats} repeats, by {what}: χ² = {ranking.statistic:.2f}, "
        f"p {p_text(ranking.p, '= ')}. Nemenyi's critical difference in mean rank is {ranking.critical_difference:.2f}."
    )
    shown = pd.DataFrame({_heading(what): exact[what], "Mean rank": exact["mean_rank"].map("{:.2f}".format)})
    yield Table("friedman", caption, shown, exact.assign(statistic=ranking.statistic, p=ranking.p))
    pairs = [(a, b, ranking.nemenyi.loc[a, b]) for a, b in arm_pairs(list(ranking.nemenyi), None)]
    exact = pd.DataFrame(pairs, columns=["a", "b", "p"])
    caption = f"Nemenyi's test over training seeds on the same data, by {what}."
    shown = pd.DataFrame({"A": exact["a"], "B": exact["b"], "p": exact["p"].map(p_text)})
    yield Table("nemenyi", caption, shown, exact)


def seed_tests(evaluation: Evaluation, factor: str | None = None) -> tuple[list[Table], seeds.Ranking | None]:
    """The papers' tests, by arm or by the values of one setting. With a single repeat there are none."""
    scores, what, baseline = evaluation.by_repeat(), factor or "arm", None if factor else evaluation.baseline
    if factor:
        values = {arm: own[factor] for arm, own in evaluation.results.factors.items() if factor in own}
        scores = seeds.by_factor(scores, values)
    if not (scores.count() > 1).any():
        return [], None
    lower, paired = lower_is_better(evaluation.metric), evaluation.share_splits
    tables = [seed_summary(scores, measure_of(evaluation), lower, what)]
    if pairs := arm_pairs(list(scores), baseline):
        tables.append(seed_pairs(scores, pairs, paired, what))
    ranking = seeds.rank_arms(scores, lower) if paired else None
    return [*tables, *(ranks(ranking, what) if ranking else [])], ranking


def every_metric(evaluation: Evaluation) -> Table:
    """The papers' main table. Its numbers also have each metric's bootstrap median, interval and rank."""
    metrics = evaluation.results.score_columns or PAPERS_METRICS
    runs = {metric: evaluation.by_repeat(metric) for metric in metrics}
    columns = {metric: (heading(METRICS.get(metric, metric)), 3) for metric in metrics}
    return _over_seeds("metrics_over_seeds", "Mean ± SD over training seeds on the same data.", runs, columns)


def _over_seeds(
    name: str, caption: str, runs: dict[str, pd.DataFrame], columns: dict[str, tuple[str, int]]
) -> Table:
    """For each measure, `runs` has repeats × arms, and `columns` a heading and a number of decimals."""
    shown, exact = {}, []
    for measure, scores in runs.items():
        title, decimals = columns[measure]
        shown[title] = scores.apply(mean_and_sd, decimals=decimals)
        summary = seeds.describe_arms(scores, lower_is_better(measure) or measure.endswith("epoch"))
        exact.append(summary.reset_index(names="arm").assign(measure=measure))
    return Table(
        name, caption, pd.DataFrame(shown).reset_index(names="Arm"), pd.concat(exact, ignore_index=True)
    )


def training(evaluation: Evaluation) -> Table | None:
    columns = {
        "train_accuracy": ("Training accuracy", 3),
        "validation_accuracy": ("Validation accuracy", 3),
        "test_accuracy": ("Test accuracy", 3),
        "best_validation_accuracy": ("Best validation accuracy", 3),
        "best_validation_epoch": ("At epoch", 1),
        "seconds_per_epoch": ("Seconds per epoch", 2),
    }
    if not evaluation.levels:
        return None
    noun = evaluation.noun(evaluation.levels[-1])
    caption = f"Accuracy by {noun} at the epoch that was kept, as the mean ± SD over repeats."
    if IMAGE in evaluation.levels and not any(unit.inherited_from for unit in evaluation.results.units):
        caption += " Training accuracy was measured during training, while the weights were still changing."
    else:
        # The other columns would score images against labels that they only inherited.
        columns = {name: columns[name] for name in ("test_accuracy", "seconds_per_epoch")}
    runs = evaluation.training_by_repeat(list(columns))
    return _over_seeds("training", caption, runs, columns) if runs else None
