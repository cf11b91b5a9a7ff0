"""The tables of the random sample, in a study on images that a model chose for labelling."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.random_sample import random_sample
from tfcyto.report.result_tables import estimate_row, metric_table, refer_to
from tfcyto.report.table import Table
from tfcyto.report.wording import interval_note, title_of
from tfcyto.wording import count

METRICS = ["auc", "accuracy", "sensitivity", "specificity", "ppv", "npv"]


def random_sample_tables(evaluation: Evaluation) -> Iterator[Table]:
    if not (sample := random_sample(evaluation)):
        return
    scheme, caution = evaluation.results.scheme, replace(evaluation.draws, chosen=0).caution
    where = f"{title_of(evaluation)}. " if evaluation.sets else ""
    images, exact, shown = count(len(sample.cases.labels), "image"), [], []
    for name, index in zip(scheme.in_order, scheme.indices(scheme.in_order), strict=True):
        share = sample.share(index)
        exact.append({"class": name, "images": sample.size(index), **estimate_row(share)})
        shown.append([name, sample.size(index), str(share)])
    caption = (
        f"{where}The share of each class in the random sample of {images}. It estimates how common the class is "
        f"among all the images that raters can classify. {interval_note(evaluation)}"
    )
    header = ["Class", "Images", "Share"]
    yield Table("random_sample_shares", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))
    if sample.is_enough:
        caption = (
            f"{where}Results by image on the random sample of {images} alone, with any folds pooled. "
            f"Sensitivity, specificity and the predictive values (PPV, NPV) {refer_to(scheme.positive)}. "
            f"{interval_note(evaluation)}"
        )
        rows = {(name,): arm for name, arm in sample.arms.items()}
        yield metric_table("random_sample", caption, ["arm"], rows, METRICS).with_caution(caution)
