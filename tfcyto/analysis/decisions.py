"""Moved to `cross_fitting`."""

from tfcyto.analysis.cross_fitting import decide as decide
