"""From slides, CT scans or images to classifiers and results that hold up on new patients.

Each command is a function here, such as `tfcyto.kfold` and `tfcyto.predict`. `tfcyto.keras` has parts for your
own Keras code. A mistake in the input raises `UserError`. Nothing is printed unless you pass `progress=True`.
"""

import os

import lazy_loader

__version__ = "0.1.0"

# TensorFlow reads this as it is imported. oneDNN trains a third faster, but is off by default on some CPUs.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# ONNX Runtime reads this as it starts. Without it, it sends Microsoft a device id and facts about each model.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
