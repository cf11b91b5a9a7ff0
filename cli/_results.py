"""Printing results. The text and the tables come from `tfcyto.report`."""

from tfcyto.analysis.external import print_matrix
from tfcyto.analysis.summary import print_results, print_verdict
from tfcyto.folder.study_folder import StudyFolder


def print_study_results(folder: StudyFolder) -> None:
    """The tables and the verdict that end a run."""
    if folder.record.design != "external":
        print_results(folder)
        return
    print_matrix(folder)
    if len(folder.record.arms) > 1:
        print_verdict(folder)
