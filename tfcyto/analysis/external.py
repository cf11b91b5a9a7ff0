"""`external_matrix`, for use from Python. It joins the numbers of `analysis` to the tables of `report`."""

from tfcyto.analysis.sources import StudyLike, gather, source_path
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.progress import Progress, reporting
from tfcyto.report.matrix import Matrix


def external_matrix(folder: StudyLike, *, progress: Progress = False) -> Matrix:
    """Gives an external study's score for each training set and test set, by the metric that the study chose.

    Args:
        folder: The study's folder, or what `external` returned. A cell whose fits have not ended is undefined.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        An object whose `exact()` is a DataFrame with a row for each arm, training set and test set.
    """
    with reporting(progress):
        study = StudyFolder(source_path(folder))
        if study.record.design != "external":
            raise UserError(
                f"{study.path} has one data set, so it has no results across data sets. Use `compare` for it."
            )
        return Matrix(study, gather({study.path: study}))
