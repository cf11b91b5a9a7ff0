"""Printing results. The text and the tables come from `tfcyto.report`."""

from collections.abc import Iterable

from tfcyto.console import say, show_table
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.table import Table
from tfcyto.report.terminal import study_summary


def print_blocks(blocks: Iterable[str | Table]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            show_table(block.header, block.shown.itertuples(index=False), block.caption)
        else:
            say(block)


def print_study_results(folder: StudyFolder) -> None:
    print_blocks(study_summary(folder))
