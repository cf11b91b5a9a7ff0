"""The report's section on images that have labels of their own, in a study that learnt from diagnoses."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.intervals import estimate
from tfcyto.analysis.own_labels import TOP, Finding, LabelledImages, findings_of, without_inherited
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.predictions import ArmPredictions, set_columns
from tfcyto.analysis.units import study_unit
from tfcyto.data.bags import IMAGE_LABEL
from tfcyto.data.draws import draws_of
from tfcyto.files import safe_name
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.result_tables import estimate_row, leading_arms, metric_table
from tfcyto.report.table import Table
from tfcyto.report.wording import heading, interval_note, sets_suffix, title_of
from tfcyto.wording import count, some_of


def own_label_blocks(study: StudyFolder, comparison: Comparison, images: bool) -> Iterator[object]:
    """Without `images`, they name no bag and quote no label from the user's table."""
    for evaluation in comparison.evaluations:
        dataset = evaluation.sets[1] if evaluation.sets else ""
        unit, blocks = study_unit(study, dataset), []
        if unit.inherited_from:
            blocks = list(_not_inherited(study, evaluation, dataset))
        elif unit.is_bag and IMAGE_LABEL in study.images and not study.record.feature_width:
            for finding in findings_of(study.record):
                blocks += _against_evidence(LabelledImages(study, dataset, finding), evaluation, images)
        if blocks and evaluation.sets:
            yield f"{title_of(evaluation)}:"
        yield from dict.fromkeys(block for block in blocks if isinstance(block, str))
        caution = draws_of(study.images_of(dataset)).caution if blocks else ""
        tables = (block.with_caution(caution) for block in blocks if isinstance(block, Table))
        yield from (replace(table, name=table.name + sets_suffix(evaluation)) for table in tables)


def _not_inherited(study: StudyFolder, evaluation: Evaluation, dataset: str) -> Iterator[object]:
    arms: dict[tuple, ArmPredictions] = {
        (name,): without_inherited(
            study, evaluation.results, dataset, evaluation.cross_fitted[name].predictions
        )
        for name in leading_arms(evaluation)
    }
    if any(not np.isnan(estimate(arm, "auc").value) for arm in arms.values()):
        caption = (
            "Results for single images, using only those that were labelled themselves or came from a healthy "
            f"{study_unit(study, dataset).inherited_from}. {interval_note(evaluation)}"
        )
        yield metric_table("own_labels", caption, ["arm"], arms, ["auc", "sensitivity", "specificity"])


def _against_evidence(labelled: LabelledImages, evaluation: Evaluation, images: bool) -> Iterator[object]:
    finding, study = labelled.finding, labelled.folder
    if not labelled.matched:
        return
    if unclear := [label for label, answer in labelled.matched.items() if answer == UNKNOWN]:
        yield _unmatched(study, finding, unclear, images)
    if not {0, 1} <= set(labelled.matched.values()):
        yield (
            f"The evidence for '{finding.name}' could not be scored. That needs both images that are labelled "
            "with this finding and images that are labelled without it."
        )
        return
    arms = {title: arm for arm, title in evaluation.results.names.items()}
    train_set, test_set = evaluation.sets or ("", "")
    noun, exact, shown, bags = study_unit(study, test_set).noun, [], [], []
    for name in leading_arms(evaluation):
        tested = labelled.tested(arms[name], train_set, evaluation.cross_fitted[name].predictions)
        found, top = estimate(tested, "auc"), labelled.top_of_bags(arms[name], train_set)
        means = top[["positive_in_top", "labelled_in_top", "by_chance"]].mean()
        about = {"arm": name, "finding": finding.name, **set_columns(evaluation.sets), **estimate_row(found)}
        exact.append(about | {"bags": len(top), **means})
        shown.append([name, str(found), len(top), *(f"{value:.1f}".replace("nan", "–") for value in means)])
        bags.append(top.assign(arm=name)[["arm", *top]])
    positives = some_of(repr(label) for label, answer in labelled.matched.items() if answer == 1)
    caption = (
        f"The evidence for '{finding.name}', scored against the labels that "
        f"{count(int((labelled.truth != UNKNOWN).sum()), 'image')} have of their own. These labels were not used for "
        f"training.{f' An image counts as positive if its label is {positives}.' * images} The AUC is the mean over "
        f"the test parts. {interval_note(evaluation)} The last three columns are means over the positive {noun}s that "
        f"have a labelled image. They describe the {TOP} images with the highest evidence in each: how many are "
        "positive, how many have a label, and how many would be positive in a random choice."
    )
    header = ["Arm", "AUC of the evidence", f"Positive {noun}s", f"Positive in the top {TOP}"]
    header += [f"Labelled in the top {TOP}", "Positive by chance"]
    suffix = f"_{safe_name(finding.name)}" * (len(findings_of(study.record)) > 1)
    yield Table(f"own_labels{suffix}", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))
    if images and bags:
        table = pd.concat(bags, ignore_index=True)
        caption = f"The top {TOP} images of each positive {noun}, for '{finding.name}'."
        titled = table.rename(columns={"bag": noun}).rename(
            columns=lambda name: heading(name.replace("_", " "))
        )
        yield Table(f"top_images{suffix}", caption, titled, table, folded=True)


def _unmatched(study: StudyFolder, finding: Finding, labels: list[str], images: bool) -> str:
    which = f" ({some_of(map(repr, labels), 8)})" * images
    words = ", or the words normal and abnormal" * finding.is_any_disease
    return (
        f"Images with {count(len(labels), 'label')}{which} were not scored, because tfcyto cannot match such a label "
        f"to a diagnosis. It understands the names of the classes ({some_of(study.record.classes, 8)}){words}."
    )
