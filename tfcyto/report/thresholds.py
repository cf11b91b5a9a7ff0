"""The report's section on the thresholds for new patients, and on screening the study's own slides."""

from collections.abc import Iterator, Mapping

import pandas as pd

from tfcyto.analysis.rule import Rule
from tfcyto.analysis.sources import Results
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.clinical import MAIN_METRICS, metric_table
from tfcyto.report.rule_words import aggregate_words, point_name, value_range
from tfcyto.report.table import Table


def threshold_blocks(
    study: StudyFolder, results: Results, titles: Mapping[str, str], images: bool
) -> Iterator[object]:
    record, rows, slides, figures = study.record, [], [], {}
    if (positive := record.positive) is None:
        return
    for arm, train_set in dict.fromkeys((each.arm, each.train_set) for each in study.results()):
        own = StudyRules(study, arm, train_set, results.aggregate)
        name = titles[arm] + f", on {train_set}" * bool(train_set)
        rules = own.with_slides()
        target = results.target or rules.target
        by_noun = {"image": target and rules.image, "patient": rules.patient, "slide": rules.slide}
        for noun, rule in by_noun.items():
            if rule and (limit := rule.worst_threshold):
                score = "its probability" if noun == "image" else rule.aggregate
                patients = limit.positives, limit.negatives
                rows.append([name, noun, score, point_name(target), limit.at(target), *patients])
        if rules.slide:
            table, figures[name,] = own.slides.judged(
                Rule.for_slides(record.classes, [positive], results.aggregate, rules.patient), target
            )
            slides.append(table.assign(arm=name))
    if rows:
        header = [
            "Arm",
            "For each",
            "Score",
            "Set for",
            "Threshold",
            "Positive patients",
            "Negative patients",
        ]
        exact = pd.DataFrame(rows, columns=header)
        caption = (
            "The thresholds that tfcyto predict uses for new patients. They are set on all the study's held-out "
            "patients, whose numbers are shown."
        )
        if results.target or results.aggregate != record.settings.data.aggregate:
            caption += " Give it the same --aggregate and --target-sensitivity as this report."
        shown = exact.assign(Threshold=[value_range([value]) for value in exact["Threshold"]])
        yield Table("thresholds", caption, shown, exact, folded=len(rows) > 12)
    if slides:
        table = pd.concat(slides, ignore_index=True)
        caption = (
            f"Screening of the study's {len(slides[0]):,} held-out slides with a known diagnosis. Every usable "
            "tile was scored, labelled or not. "
            f"A slide's score was {aggregate_words(table['aggregate'], 'tile')}, and its "
            "threshold was set on other patients' slides. With 95% confidence intervals."
        )
        yield metric_table("clinical_by_slide", caption, ["arm"], figures, MAIN_METRICS)
        if images:
            yield Table(
                "slides", "Each of those slides.", table[["arm", *table.columns.drop("arm")]], folded=True
            )
