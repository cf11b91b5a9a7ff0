"""Writing a model as ONNX or a TensorFlow SavedModel, and checking that the file gives the same answers."""

import functools
import json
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
from tfcyto.device import require_tensorflow
from tfcyto.errors import UserError
from tfcyto.files import PARTIAL_PREFIX, atomic, require_new, write_text
from tfcyto.inference.ensemble import EVIDENCE, PROBABILITIES
from tfcyto.inference.predictor import Batch, ModelLike, Predictor, load_predictor
from tfcyto.inference.provenance import Identity
from tfcyto.inference.sources import Names
from tfcyto.models.card import CARD_FILE, DETECTOR_FILE, ModelCard, read_detector
from tfcyto.notebook import Displayable, Overview
from tfcyto.onnx_sessions import open_session
from tfcyto.progress import Progress, reporting
from tfcyto.report.rule_words import aggregate_words
from tfcyto.runtime.onnx.network import MAX_ONNX_BYTES
from tfcyto.wording import count

LOG_TOLERANCE = 0.005
TEST_IMAGES, TEST_BAG = 3, 8

Answers = dict[str, np.ndarray]  # by the output's name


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

    The new file is loaded again, and is kept only if its answers agree with tfcyto's. A model that was
    trained on bags takes one bag's images, and gives the bag's probabilities and each image's evidence.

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
    detector = out.with_name(f"{out.name}.{DETECTOR_FILE}") if is_onnx else out / DETECTOR_FILE
    for path in (out, sidecar, detector):
        require_new(path)
    _check(predictor, is_onnx)
    description = json.dumps(_describe(predictor, detector.name), indent=2, ensure_ascii=False) + "\n"

    inputs = _test_inputs(predictor.card)
    expected = _own_answers(predictor, inputs)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=out.parent) as folder:
        partial = Path(folder, "model")
        write = functools.partial(_write_onnx, description=description) if is_onnx else _write_saved_model
        found = write(predictor, partial, inputs.astype(np.float32))
        difference = float(np.abs(found[PROBABILITIES] - expected[PROBABILITIES]).max())
        if not all(_agree(name, found[name], expected[name]) for name in expected):
            raise UserError(
                f"The exported model's answers differ from tfcyto's (its probabilities by up to {difference:.2g}), "
                f"so {out} was not written. Try the other format, or the versions in constraints.txt."
            )
        if out.is_dir():
            out.rmdir()
        partial.rename(out)
    if predictor.card.detector:
        with atomic(detector) as partial:
            partial.write_bytes(read_detector(predictor.members[0].path))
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
            "stain normalisation, range of 16-bit values or order of classes. Export each on its own."
        )
    if len({member.card.detector for member in predictor.members}) > 1:
        raise UserError(
            "These models do not find their cells with the same detector. Export each on its own."
        )
    if is_onnx and sum(member.path.stat().st_size for member in predictor.members) > MAX_ONNX_BYTES:
        raise UserError(
            f"An ONNX file holds at most 2 GB, which is too little for {count(len(predictor.members), 'model')} "
            "of this size. Export a SavedModel, or one model from `tfcyto train --final`."
        )
    if not is_onnx:
        require_tensorflow("Exporting a SavedModel")


def _describe(predictor: Predictor, detector: str) -> dict[str, Any]:
    rules, cards = predictor.rules, [member.card for member in predictor.members]
    # A scale or window on which the models disagree is unset.
    unset = [name for name in ("mpp", "tile_size", "window") if len({getattr(c, name) for c in cards}) > 1]
    card = predictor.card.model_copy(update=dict.fromkeys(unset) | {"threshold": rules.image_threshold()})
    has_slides = card.tiling and card.positive and not card.pooling
    return {
        "tfcyto": __version__,
        **_describe_tensors(card, predictor.noun),
        **({"crops": _describe_crops(card, detector)} if card.detector else {}),
        "models": len(predictor.members),
        **card.model_dump(
            mode="json", exclude={"training_hashes", "threshold_slides", "format", "rules", "familiarity"}
        ),
        "class_weights": rules.for_images().class_weights,
        "patient": _rule(rules.for_patient(), rules.target),
        "slide": _rule(rules.for_slide((card.positive,)), rules.target) if has_slides else None,
    }


def _describe_crops(card: ModelCard, detector: str) -> str:
    known = card.mpp and card.tile_size
    scale = f" --mpp {card.mpp:g} --size {card.tile_size}" if known else ""
    square = f"of {card.tile_size} px at {card.mpp:g} µm per pixel" if known else "as in training"
    assert card.tiling is not None
    return (
        f"Each image is a square crop {square}, with the centre of one nucleus in its middle. Cut it first, and "
        "then prepare it. The slide's threshold holds for the cells that this command cuts: tfcyto tile SLIDE "
        f"--cells --detector {detector}{scale} --min-sharpness {card.tiling.min_sharpness:g} "
        f"--format {card.tiling.format} --out DIR"
    )


def _describe_tensors(card: ModelCard, noun: str) -> dict[str, str]:
    shape, classes = " × ".join(map(str, ["N", *card.input_shape])), len(card.classes)
    if card.feature_width:
        kind, prepare = "a row for each tile", "Compute the features with the same network as in the study."
    else:
        kind, prepare = "RGB from 0 to 255", describe_preprocessing(card.preprocessing)
    inputs, outputs = (
        f"{_input_name(card)}: float32, {shape}, {kind}",
        f"{PROBABILITIES}: float32, N × {classes}",
    )
    if card.pooling:
        inputs += f". Give all of one {noun}'s {_input_name(card)} in one call"
        outputs = (
            f"{PROBABILITIES}: float32, {classes}, for the {noun}; and {EVIDENCE}: float32, N × {classes}"
        )
    return {"input": inputs, "prepare": prepare, "output": f"{outputs}, in the order of classes"}


def _input_name(card: ModelCard) -> str:
    return "features" if card.feature_width else "images"


def _rule(rule: Rule, target: float | None) -> dict[str, Any]:
    return {
        "aggregate": rule.aggregate,
        "score": aggregate_words([rule.aggregate]),
        "threshold": rule.threshold(target),
    }


def _test_inputs(card: ModelCard) -> np.ndarray:
    """Random blobs of three sizes, or random features. A bag has more than its pooling's top few."""
    random, number = np.random.default_rng(0), TEST_BAG if card.pooling else TEST_IMAGES
    if card.feature_width:
        return random.normal(size=(number, card.feature_width)).astype(np.float32)
    blobs = (random.integers(0, 256, (side, side, 3), np.uint8) for side in np.resize((3, 9, 27), number))
    return np.stack([cv2.resize(each, card.input_shape[:2]) for each in blobs])


def _own_answers(predictor: Predictor, inputs: np.ndarray) -> Answers:
    batch = Batch(lambda _, rows: inputs[rows], [predictor.provenance.select(Identity())] * len(inputs))
    if not predictor.has_bags:
        return {PROBABILITIES: predictor.predict(batch)}
    (answer,) = predictor.predict_bags(batch, [np.arange(len(inputs))])
    return {PROBABILITIES: answer.probabilities, EVIDENCE: answer.evidence}


def _agree(name: str, found: np.ndarray, expected: np.ndarray) -> bool:
    """On a log scale, as evidence is, since any two confident answers look alike as probabilities."""
    if name == PROBABILITIES:
        found, expected = (np.log(np.maximum(each, 1e-30, dtype=float)) for each in (found, expected))
    return np.allclose(found, expected, atol=LOG_TOLERANCE, rtol=LOG_TOLERANCE)


def _write_onnx(predictor: Predictor, path: Path, inputs: np.ndarray, description: str) -> Answers:
    """Returns the written file's answers for `inputs`."""
    from tfcyto.inference.export_onnx import onnx_model

    name = _input_name(predictor.card)
    model = onnx_model(predictor, name)
    model.metadata_props.add(key="tfcyto", value=description)
    path.write_bytes(model.SerializeToString())
    session = open_session(path.read_bytes())
    outputs = [each.name for each in session.get_outputs()]
    return dict(zip(outputs, session.run(outputs, {name: inputs}), strict=True))


def _write_saved_model(predictor: Predictor, path: Path, inputs: np.ndarray) -> Answers:
    import tensorflow as tf

    from tfcyto.inference.export_tracing import serving_module

    name = _input_name(predictor.card)
    module = serving_module(predictor, name)
    tf.saved_model.save(module, str(path), signatures=module.serve)
    loaded = tf.saved_model.load(str(path))
    answers = loaded.signatures["serving_default"](**{name: tf.constant(inputs)})
    return {output: each.numpy() for output, each in answers.items()}
