"""From slides, CT scans or images to classifiers and results that hold up on new patients."""

__version__ = "0.1.0"
