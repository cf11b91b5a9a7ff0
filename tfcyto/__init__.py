"""From slides, CT scans or images to classifiers and results that hold up on new patients."""

import os

__version__ = "0.1.0"

# TensorFlow reads this as it is imported. oneDNN trains a third faster, but is off by default on some CPUs.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
