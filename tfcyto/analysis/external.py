"""`external_matrix`, for use from Python. It joins the numbers of `analysis` to the tables of `report`."""

from tfcyto.analysis.sources import gather
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.matrix import Matrix


def external_matrix(folder: StudyFolder) -> Matrix:
    """On the metric and level that the study chose. Fits that have not ended leave their cells undefined."""
    return Matrix(folder, gather({folder.path: folder}))
