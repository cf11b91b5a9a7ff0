"""The papers' analyses. They ask whether an arm wins across training seeds on these images, and no more.

`scores` is always a table with a row for each repeat and a column for each arm, NaN where a run is missing.
pingouin and scikit-posthocs take seconds to load, so they are imported where they are used.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tfcyto.analysis.intervals import ALPHA, NOISE
from tfcyto.analysis.pairs import holm

BOOTSTRAPS = 1000
DECIMALS = 10  # beyond these, two scores differ only by floating-point noise
# Sawilowsky's, each from its bound upwards.
EFFECT_SIZES = {
    0: "negligible",
    0.01: "very small",
    0.2: "small",
    0.5: "medium",
    0.8: "large",
    1.2: "very large",
    2: "huge",
}
MOST_ENUMERATED = 13


def describe(values: pd.Series) -> dict[str, float]:
    """Mean, SD and the t interval of the mean over repeats."""
    values = values.dropna().astype(float)
    runs, mean, sd = len(values), values.mean(), values.std()
    half = stdtrit(runs - 1, 1 - ALPHA / 2) * sd / np.sqrt(runs) if runs > 1 else np.nan
    return {"repeats": runs, "mean": mean, "sd": sd, "low": mean - half, "high": mean + half}


def shapiro_p(values: pd.Series) -> float:
    values = values.dropna()
    if len(values) < 4 or values.std() < NOISE:
        return np.nan
    from scipy.stats import shapiro  # as in pingouin, which a study of one arm then need not load

    return float(shapiro(values.to_numpy(float)).pvalue)


def hedges_g(a: pd.Series, b: pd.Series) -> float:
    """Of b over a: the gap between the means in pooled SDs, with the small-sample factor. Not d_z."""
    a, b = a.dropna(), b.dropna()
    if min(len(a), len(b)) < 2:
        return np.nan
    if max(a.std(), b.std()) < NOISE:
        return 0.0 if abs(a.mean() - b.mean()) < NOISE else np.nan
    import pingouin

    return float(pingouin.compute_effsize(b.to_numpy(float), a.to_numpy(float), eftype="hedges"))


def effect_label(g: float) -> str:
    return (
        "undefined" if np.isnan(g) else [name for bound, name in EFFECT_SIZES.items() if abs(g) >= bound][-1]
    )


def signed_rank(a: pd.Series, b: pd.Series) -> tuple[float, float]:
    """Wilcoxon's p over the repeats that both have, and the least that so many could have given."""
    differences = (b - a).dropna().round(DECIMALS)
    if len(differences) < 2:
        return np.nan, np.nan
    unequal = differences[differences != 0]
    if len(unequal) < 2:
        return 1.0, 1.0
    least = 2.0 ** (1 - len(unequal))
    if len(differences) <= MOST_ENUMERATED and unequal.abs().nunique() < len(differences):
        # With ties SciPy tries every pattern of signs too, but takes a second, and 20 arms make 190 pairs.
        ranks = unequal.abs().rank().to_numpy()
        signs = 1 - 2 * (np.arange(2 ** len(ranks))[:, None] >> np.arange(len(ranks)) & 1)
        return float(np.mean(np.abs(signs @ ranks) >= abs(np.sign(unequal) @ ranks))), least
    import pingouin

    return float(pingouin.wilcoxon(differences.to_numpy(float))["p_val"].iloc[0]), least


def rank_sum(a: pd.Series, b: pd.Series) -> float:
    first, second = (values.dropna().round(DECIMALS).to_numpy(float) for values in (a, b))
    if min(len(first), len(second)) < 2:
        return np.nan
    if np.ptp([*first, *second]) == 0:
        return 1.0
    import pingouin

    return float(pingouin.mwu(first, second)["p_val"].iloc[0])


def bootstrap(scores: pd.DataFrame, lower_is_better: bool = False) -> pd.DataFrame:
    """Median, percentile interval and mean rank of the means of each arm's runs, resampled on their own."""
    rng = np.random.default_rng(0)
    runs = {arm: scores[arm].dropna().to_numpy(float) for arm in scores if scores[arm].count() > 1}
    means = pd.DataFrame(
        {arm: rng.choice(own, (BOOTSTRAPS, len(own))).mean(axis=1) for arm, own in runs.items()}
    )
    ranks = means.round(DECIMALS).rank(axis=1, ascending=lower_is_better)
    shares = {"median": 0.5, "low": ALPHA / 2, "high": 1 - ALPHA / 2}
    return pd.DataFrame(
        {name: means.quantile(share) for name, share in shares.items()} | {"mean_rank": ranks.mean()}
    )


def describe_arms(scores: pd.DataFrame, lower_is_better: bool) -> pd.DataFrame:
    """A row for each arm, with `describe` and `bootstrap`."""
    described = pd.DataFrame([describe(runs) for _, runs in scores.items()], scores.columns)
    return described.join(bootstrap(scores, lower_is_better).add_prefix("bootstrap_"))


def pairwise_tests(scores: pd.DataFrame, pairs: Sequence[tuple[str, str]], paired: bool) -> pd.DataFrame:
    """A row for each pair, with Wilcoxon's two tests, plain and Holm-adjusted, and Hedges' g."""
    rows = []
    for a, b in pairs:
        p, least = signed_rank(scores[a], scores[b]) if paired else (np.nan, np.nan)
        g = hedges_g(scores[a], scores[b])
        rows.append([a, b, p, least, rank_sum(scores[a], scores[b]), g, effect_label(g)])
    table = pd.DataFrame(
        rows, columns=["a", "b", "signed_rank_p", "least_possible_p", "rank_sum_p", "hedges_g", "effect"]
    )
    return table.assign(
        signed_rank_holm=holm(table["signed_rank_p"]), rank_sum_holm=holm(table["rank_sum_p"])
    )


@dataclass(frozen=True)
class Ranking:
    """Friedman's test and Nemenyi's, on real runs. Rank 1 is the best."""

    repeats: int
    statistic: float
    p: float
    mean_ranks: pd.Series
    nemenyi: pd.DataFrame
    critical_difference: float


def rank_arms(scores: pd.DataFrame, lower_is_better: bool = False) -> Ranking | None:
    """On the repeats that every arm has. None with fewer than three arms or three such repeats."""
    scores = scores.dropna(axis=1, how="all").dropna().round(DECIMALS)
    repeats, arms = scores.shape
    if min(arms, repeats) < 3:
        return None
    import pingouin
    import scikit_posthocs
    from scipy.stats import studentized_range

    statistic, p = 0.0, 1.0
    if (scores.nunique(axis=1) > 1).any():
        # The libraries melt the table, so they are given no user's text to clash with their own headings.
        statistic, p = pingouin.friedman(pd.DataFrame(scores.to_numpy()))[["Q", "p_unc"]].iloc[0]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        nemenyi = scikit_posthocs.posthoc_nemenyi_friedman(scores.to_numpy())
    gap = studentized_range.ppf(1 - ALPHA, arms, np.inf) * np.sqrt(arms * (arms + 1) / (12 * repeats))
    mean_ranks = scores.rank(axis=1, ascending=lower_is_better).mean()
    nemenyi.index = nemenyi.columns = scores.columns
    return Ranking(repeats, float(statistic), float(p), mean_ranks, nemenyi, float(gap))


def by_factor(scores: pd.DataFrame, level_of: dict[str, str]) -> pd.DataFrame:
    """A column for each value of a setting: the mean of its arms, in the repeats that all of them have."""
    levels = pd.Series(level_of).reindex(scores.columns).dropna()
    arms_of = levels.groupby(levels, sort=False).groups
    return pd.DataFrame({level: scores[arms].mean(axis=1, skipna=False) for level, arms in arms_of.items()})
