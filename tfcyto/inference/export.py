"""Writing a model as ONNX or a TensorFlow SavedModel, and checking that the file gives the same answers."""

import functools
import importlib.util
import json
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tfcyto import __version__
from tfcyto.analysis.rule import Rule
from tfcyto.arguments import PathLike, as_path
from tfcyto.data.images import describe_preprocessing
from tfcyto.device import start_keras
from tfcyto.errors import UserError
from tfcyto.files import PARTIAL_PREFIX, require_new, write_text
from tfcyto.inference.predictor import Batch, ModelLike, Predictor, load_predictor
from tfcyto.inference.provenance import Identity
from tfcyto.inference.sources import Names
from tfcyto.models.card import CARD_FILE
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, reporting
from tfcyto.report.rule_words import aggregate_words
from tfcyto.wording import count

INPUT, OUTPUT = "images", "probabilities"
OPSET = 17
MAX_ONNX_BYTES = 2 * 1000**3  # protobuf's limit
LOG_TOLERANCE = 0.005


@dataclass(frozen=True, repr=False)
class ExportResult(Displayable):
    path: Path
    description: Path
    models: int
    largest_difference: float  # in a probability, between the file and tfcyto

    def overview(self) -> Overview:
        mean = f"the mean of {count(self.models, 'model')}" if self.models > 1 else "1 model"
        return Overview(
            headline=f"Exported {mean}.",
            notes=[f"Its probabilities differ from tfcyto's by at most {self.largest_difference:.1e}."],
            files={"Model": self.path, "Description": self.description},
        )


def export_model(
    models: ModelLike,
    out: PathLike,
    *,
    arm: Names = None,
    train_set: Names = None,
    format: str | None = None,
    progress: Progress = False,
) -> ExportResult:
    """Saves a model for use in other software, like the command `tfcyto export`.

    The new file is loaded again, and is kept only if its answers agree with tfcyto's.

    Args:
        models: A saved model, a study folder, a study's result or a `Predictor`. Several models are averaged.
        out: A new `.onnx` file, or a new folder for a TensorFlow SavedModel.
        arm: Which arm of a study that has several.
        train_set: Which training set of an external study.
        format: `"onnx"` or `"savedmodel"`. The default is ONNX if `out` ends in `.onnx`.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        The `path` of the model, and its `description`: a JSON file that gives the classes and thresholds, and
        says how to prepare images.

    Example:
        >>> import tfcyto
        >>> tfcyto.export_model("runs/tiny", "exported").description.name
        'tfcyto.json'
    """
    if format not in (None, "onnx", "savedmodel"):
        raise UserError(f"The format is '{format}'. It must be onnx or savedmodel.")
    # A GPU rounds its convolutions more coarsely than the comparison allows.
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    with reporting(progress):
        return _export(load_predictor(models, arm, train_set=train_set), as_path(out), format)


def _export(predictor: Predictor, out: Path, format: str | None) -> ExportResult:
    is_onnx = format == "onnx" if format else out.suffix.lower() == ".onnx"
    if not format and out.suffix.lower() in (".keras", ".h5", ".tflite", ".pb", ".pt"):
        raise UserError(f"--out is {out}. Give a file name that ends in .onnx, or a folder for a SavedModel.")
    sidecar = out.with_name(f"{out.name}.json") if is_onnx else out / CARD_FILE
    for path in (out, sidecar):
        require_new(path)
    _check(predictor, is_onnx)
    description = json.dumps(_describe(predictor), indent=2, ensure_ascii=False) + "\n"

    images = _test_images(predictor.card.preprocessing.image_size)
    selections = [predictor.provenance.select(Identity())] * len(images)
    expected = predictor.predict(Batch(lambda _, rows: images[rows], selections))
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=out.parent) as folder:
        partial, module = Path(folder, "model"), _serving_module(predictor)
        write = functools.partial(_write_onnx, description=description) if is_onnx else _write_saved_model
        found = write(module, partial, images.astype(np.float32))
        # On a log scale, since any two confident answers look alike as probabilities.
        logs = [np.log(np.maximum(each, 1e-30, dtype=float)) for each in (found, expected)]
        difference = float(np.abs(found - expected).max())
        if not np.allclose(logs[0], logs[1], atol=LOG_TOLERANCE, rtol=LOG_TOLERANCE):
            raise UserError(
                f"The exported model's probabilities differ from tfcyto's, by up to {difference:.2g}, so {out} "
                "was not written. Try the other format, or the versions in constraints.txt."
            )
        if out.is_dir():
            out.rmdir()
        partial.rename(out)
    write_text(sidecar, description)
    return ExportResult(out, sidecar, len(predictor.members), difference)


def _check(predictor: Predictor, is_onnx: bool) -> None:
    if predictor.ensemble.tta or predictor.ensemble.method != "mean":
        raise UserError(
            "An exported file cannot use tta or the min-max ensemble. Load the models without them."
        )
    if len({(member.card.preprocessing, *member.card.classes) for member in predictor.members}) > 1:
        raise UserError(
            "One exported file takes one kind of input, but these models differ in image size, equalisation, "
            "range of 16-bit values or order of classes. Export each on its own."
        )
    if is_onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "tf2onnx"))):
        raise UserError('ONNX needs three more packages. In tfcyto\'s folder: pip install ".[onnx]"')
    if is_onnx and sum(member.path.stat().st_size for member in predictor.members) > MAX_ONNX_BYTES:
        raise UserError(
            f"An ONNX file holds at most 2 GB, which is too little for {count(len(predictor.members), 'model')} "
            "of this size. Export a SavedModel, or one model from `tfcyto train --final`."
        )
    if start_keras().backend != "tensorflow":
        raise UserError(
            "Exporting needs TensorFlow, whichever back end trained the model. Unset KERAS_BACKEND."
        )


def _describe(predictor: Predictor) -> dict[str, Any]:
    rules, cards = predictor.rules, [member.card for member in predictor.members]
    # A scale or window on which the models disagree is unset.
    unset = [name for name in ("mpp", "tile_size", "window") if len({getattr(c, name) for c in cards}) > 1]
    card = predictor.card.model_copy(update=dict.fromkeys(unset) | {"threshold": rules.image_threshold()})
    size, has_slides = card.preprocessing.image_size, card.tiling and card.positive
    return {
        "tfcyto": __version__,
        "input": f"{INPUT}: float32, N × {size} × {size} × 3, RGB from 0 to 255",
        "prepare": describe_preprocessing(card.preprocessing),
        "output": f"{OUTPUT}: float32, N × {len(card.classes)}, in the order of classes",
        "models": len(predictor.members),
        **card.model_dump(mode="json", exclude={"training_hashes", "threshold_slides", "format", "rules"}),
        "class_weights": rules.for_images().class_weights,
        "patient": _rule(rules.for_patient(), rules.target),
        "slide": _rule(rules.for_slide((card.positive,)), rules.target) if has_slides else None,
    }


def _rule(rule: Rule, target: float | None) -> dict[str, Any]:
    return {
        "aggregate": rule.aggregate,
        "score": aggregate_words([rule.aggregate]),
        "threshold": rule.threshold(target),
    }


def _test_images(size: int) -> np.ndarray:
    """Random blobs of three sizes: the file must also work with more than one image at a time."""
    random = np.random.default_rng(0)
    return np.stack(
        [cv2.resize(random.integers(0, 256, (side, side, 3), np.uint8), (size, size)) for side in (3, 9, 27)]
    )


def _serving_module(predictor: Predictor) -> Any:
    """A tf.Module whose `serve` takes images to probabilities."""
    import tensorflow as tf

    from tfcyto.models.saved import load_model

    models = [load_model(member.path).model for member in predictor.members]
    shares = [
        1 / len(predictor.sources) / len(each.members) for each in predictor.sources for _ in each.members
    ]

    def serve(images: Any) -> dict[str, Any]:
        votes = []
        for model, share, member in zip(models, shares, predictor.members, strict=True):
            logits = model(images)
            if calibration := member.card.rules.calibration:
                logits = calibration.scale * logits + tf.constant(calibration.shifts, tf.float32)
            votes.append(share * tf.nn.softmax(logits))
        return {OUTPUT: tf.add_n(votes)}

    signature = [tf.TensorSpec(models[0].input_shape, tf.float32, name=INPUT)]
    module = tf.Module()
    module.serve = tf.function(serve, input_signature=signature, autograph=False)
    module.weights = [variable.value for model in models for variable in model.variables]
    return module


def _write_onnx(module: Any, path: Path, images: np.ndarray, description: str) -> np.ndarray:
    """Returns the written file's answers for `images`."""
    import onnx
    import onnxruntime
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    graph, _ = tf2onnx.convert.from_function(module.serve, module.serve.input_signature, opset=OPSET)
    onnx.helper.set_model_props(graph, {"tfcyto": description})
    path.write_bytes(graph.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run([OUTPUT], {INPUT: images})[0]


def _write_saved_model(module: Any, path: Path, images: np.ndarray) -> np.ndarray:
    import tensorflow as tf

    tf.saved_model.save(module, str(path), signatures=module.serve)
    loaded = tf.saved_model.load(str(path))
    return loaded.signatures["serving_default"](**{INPUT: tf.constant(images)})[OUTPUT].numpy()
