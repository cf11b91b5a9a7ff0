"""The tables at the top of a study folder that follow from its predictions."""

import numpy as np
import pandas as pd

from tfcyto.analysis.cross_fitting import GROUP, IMAGE, CrossFitted, Judged
from tfcyto.analysis.predictions import set_columns
from tfcyto.analysis.scoring import score
from tfcyto.analysis.sources import Results
from tfcyto.config.metrics import METRICS
from tfcyto.data.draws import CAUTION

KEYS = ["arm", "repeat", "fold"]


def metrics_table(results: Results) -> pd.DataFrame:
    """Every metric of every fit, at each level that has labels of its own."""
    rows = [
        {"arm": name, "repeat": fit.repeat, "fold": fit.fold, **set_columns(sets), "level": level_name}
        | {metric: score(fit, metric) for metric in METRICS}
        | {"n": len(fit.images)}
        for sets, arms in results.arms.items()
        for name, arm in arms.items()
        for level_name, level in _levels(arm).items()
        for fit in arm.at(level).fits
    ]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=[*KEYS, "level", *METRICS, "n"])
    if results.sites:
        table["held_out"] = [results.sites[arm][fold - 1] for arm, fold in table[["arm", "fold"]].to_numpy()]
    if results.draws:
        tested_on = table.get("test_set", pd.Series("", table.index))
        table[CAUTION] = tested_on.map({name: each.caution for name, each in results.draws.items()})
    return _in_run_order(table, results)


def _levels(arm: CrossFitted) -> dict[str, str]:
    """By their names in a file."""
    is_plain = arm.predictions.unit.is_labelled_image
    return {level if is_plain else arm.level_name(level): level for level in (IMAGE, GROUP)}


def groups_table(results: Results) -> pd.DataFrame | None:
    """Each tested patient's score and decision. None if patients have one image each."""
    tables = [
        _groups(results, judged, arm).assign(arm=name, **set_columns(sets))
        for sets, arms in results.arms.items()
        for name, arm in arms.items()
        if arm.several_images
        for judged in arm.judged(GROUP)
    ]
    if not tables:
        return None
    table = pd.concat(tables, ignore_index=True)
    return _in_run_order(table[[*KEYS, *table.columns.drop(KEYS)]], results)


def _groups(results: Results, judged: Judged, arm: CrossFitted) -> pd.DataFrame:
    target, parts = arm.target, "bags" if arm.predictions.unit.is_bag else "images"
    fit, names = judged.at(target), np.array([*results.scheme.names, ""])
    columns = {"repeat": fit.repeat, "fold": fit.fold, "group": results.numbering.texts(fit.groups)}
    columns |= {"label": names[fit.labels], "prediction": names[fit.predicted]}
    columns |= {f"p_{name}": judged.scores[:, at] for at, name in enumerate(results.scheme.names)}
    columns |= {parts: judged.sizes, "aggregate": judged.rules[0].aggregate}
    if results.scheme.positive:
        columns["threshold"] = judged.thresholds(target)
    if judged.rules[0].calibration and results.scheme.positive:
        columns["probability"] = fit.probabilities[:, fit.positive]
    return pd.DataFrame(columns)


def _in_run_order(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    places = {name: at for at, name in enumerate(results.factors)}
    keys = table.assign(arm=table["arm"].map(places))
    return table.loc[keys.sort_values(["repeat", "arm", "fold"], kind="stable").index]
