"""Moved to `predictions`."""

from tfcyto.analysis.predictions import StudyFits as StudyFits
