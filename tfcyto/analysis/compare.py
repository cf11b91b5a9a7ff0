"""`compare` sets arms side by side. What it returns is printed by `summary` and drawn by `report`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.cross_fitting import CrossFitted
from tfcyto.analysis.foreign import SETS, ScoreTable, read_results
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.rule_words import ask_for_grades
from tfcyto.analysis.sources import Results, arm_factors, arm_names, gather
from tfcyto.config.metrics import METRICS
from tfcyto.config.schema import CompareSettings
from tfcyto.errors import UserError, count, did_you_mean, some_of
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.tables import column_key


def compare(
    sources: Sequence[Path | str],
    metric: str | None = None,
    level: str | None = None,
    baseline: str | None = None,
    positive: str | None = None,
    aggregate: str | None = None,
    target_sensitivity: float | None = None,
    grades: Sequence[str] = (),
) -> Comparison:
    """Compare the arms in study folders and tables. What is not given is what the first study chose."""
    paths = list(map(Path, sources))
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError(f"One of {some_of(paths)} is given twice.")
    read = {path: StudyFolder(path) if path.is_dir() else read_results(path) for path in paths}
    scores = {path: source for path, source in read.items() if isinstance(source, ScoreTable)}
    others = {path: source for path, source in read.items() if not isinstance(source, ScoreTable)}
    if scores and others:
        raise UserError(
            f"{some_of(scores)} has scores alone, and cannot be mixed with predictions. Give a study's metrics.csv "
            "in place of its folder, or predictions for every arm."
        )
    if scores and (target_sensitivity is not None or aggregate or grades):
        raise UserError(
            f"{some_of(scores)} has scores alone. --target-sensitivity, --aggregate and --grades need predictions."
        )
    if scores:
        return _compare_scores(scores, metric, level, baseline)
    results = gather(others, positive, aggregate, target_sensitivity, grades)
    return compare_results(results, metric, level, baseline)


def compare_results(
    results: Results, metric: str | None = None, level: str | None = None, baseline: str | None = None
) -> Comparison:
    chosen = results.settings or CompareSettings()
    metric, level = choose("--metric", metric or chosen.metric, list(METRICS)), level or chosen.level
    if results.positive is None and len(results.classes) == 2:
        if level == "group" or metric in ("sensitivity", "specificity", "ppv", "npv", "pr_auc"):
            raise UserError(
                f"Which of {' and '.join(map(repr, results.classes))} is the finding? Add --positive CLASS."
            )
        results.notes.append(
            "No class is known as the positive one. Add --positive CLASS for its sensitivity."
        )
    if metric == "kappa" and len(results.classes) > 2 and not results.grades:
        raise UserError(f"Weighted kappa needs an order of the classes. {ask_for_grades(results.classes)}")
    arms = list(results.factors)
    if baseline:
        baseline = choose("--baseline", baseline, arms)
    elif chosen.baseline:
        baseline = results.names.get(chosen.baseline)
    panels = [Panel(metric, level, evidence.sets, evidence) for evidence in results.evidence.values()]
    for evidence in results.evidence.values():
        evidence.arms = {
            arm: evidence.arms.get(arm) or CrossFitted(ArmPredictions([]), results.scheme) for arm in arms
        }
    return Comparison(results, metric, level, baseline, panels)


def choose(option: str, given: str, choices: Sequence[str]) -> str:
    """The choice that the user meant, whatever its case and spacing."""
    near = [choice for choice in choices if column_key(choice) == column_key(given)]
    if given in choices or len(near) == 1:
        return given if given in choices else near[0]
    raise UserError(f"{option}: there is no '{given}'. {did_you_mean(given, choices)}")


def _compare_scores(
    sources: dict[Path, ScoreTable], metric: str | None, level: str | None, baseline: str | None
) -> Comparison:
    results, tables = Results([], None), []
    spelling: dict[str, str] = {}
    names = arm_names({path: list(source.table["arm"].unique()) for path, source in sources.items()})
    for path, source in sources.items():
        table = source.table.assign(arm=source.table["arm"].map(names[path]))
        results.factors |= arm_factors(table["arm"], source.others)
        if "level" in table:
            table = table[
                table["level"] == choose("--level", level or "image", list(table["level"].unique()))
            ]
        tables.append(
            table.rename(
                columns={name: spelling.setdefault(column_key(name), name) for name in source.metrics}
            )
        )
    if len({"test_set" in table for table in tables}) > 1:
        raise UserError(f"Only some of {some_of(sources)} have the columns train_set and test_set.")
    columns, table = list(spelling.values()), pd.concat(tables)
    if metric is None and "auc" not in spelling and len(columns) > 1:
        raise UserError(
            f"{some_of(sources)}: say which scores to compare, with --metric. There are: {some_of(columns, 30)}."
        )
    metric = choose("--metric", metric or spelling.get("auc", columns[0]), columns)
    if missing := int(table[metric].isna().sum()):
        results.notes.append(f"Left out for having no {metric}: {count(missing, 'row')}.")
    results.notes.append(
        "Runs with the same repeat number are taken to share a split. Scores cannot show that they do."
    )
    panels = []
    for sets, rows in table.groupby(SETS, sort=False) if "test_set" in table else [((), table)]:
        by_repeat = rows.groupby(["arm", "repeat"], sort=False)
        means, folds = by_repeat[columns].mean(), by_repeat.size()
        whole = folds == folds.groupby("arm").transform("max")
        if not whole.all():
            results.notes.append(f"Left out for lacking a fold: {count(int((~whole).sum()), 'repeat')}.")
        panels.append(
            Panel(
                metric,
                level or "image",
                dict(zip(SETS, sets, strict=False)),
                scores=means[whole].reset_index(),
            )
        )
    baseline = baseline and choose("--baseline", baseline, list(table["arm"].unique()))
    return Comparison(results, metric, level or "image", baseline, panels, columns)
