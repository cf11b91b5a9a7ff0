"""`tfcyto detector`: from slides with marked nuclei to a detector, and its figures on held-out slides."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.config.schema import ModelSettings
from tfcyto.device import start_keras
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_exists, require_new
from tfcyto.ingest.encoding import save_picture
from tfcyto.ingest.nuclei.architecture import ENCODER
from tfcyto.ingest.nuclei.detector import Detector, detector_bytes, load_detector
from tfcyto.models.weights import fetch_weights
from tfcyto.progress import Progress, note, reporting
from tfcyto.tables import write_safe_csv
from tfcyto.training.detector.crops import Crops
from tfcyto.training.detector.fields import Field
from tfcyto.training.detector.gallery import draw_gallery
from tfcyto.training.detector.material import gather_material
from tfcyto.training.detector.parts import TEST, TRAIN
from tfcyto.training.detector.result import EARLIER, NEW, TrainedDetector
from tfcyto.training.detector.scoring import choose_threshold, estimates, outcomes

MPP = 1.0  # of a new detector
ADAPTING_STEPS, ADAPTING_RATE = 600, 1e-3
FRESH_STEPS, FRESH_RATE = 12_000, 4e-3


def train_detector(
    sources: PathLike | Iterable[PathLike],
    annotations: PathLike,
    out: PathLike,
    *,
    detector: PathLike | None = None,
    from_scratch: bool = False,
    slides_table: "TableLike | None" = None,
    slide_mpp: float | None = None,
    exact_ids: bool = False,
    partly_marked: bool = False,
    use_detections: bool = False,
    steps: int | None = None,
    seed: int = 0,
    progress: Progress = False,
) -> TrainedDetector:
    """Trains a detector of nuclei on the points that you marked, like the command `tfcyto detector`.

    It adapts the detector that comes with tfcyto, and tests both on patients or slides that it held out. A
    nucleus with no mark counts as something that should not be found. That holds for all of a photograph, but on
    a whole slide only between the marks. If you outline regions, it holds exactly inside them.

    Args:
        sources: Whole slides or photographs, or folders of them.
        annotations: A table with the columns `slide`, `x`, `y` and perhaps `label`. Or a QuPath, ASAP or
            ImageScope file, or a folder of files that are named after the slides.
        out: A new file for the detector, such as `"ours.safetensors"`.
        detector: A detector of your own to adapt.
        from_scratch: Start from ImageNet's weights, which are downloaded once, and not from a detector.
        slides_table: A table or DataFrame with the columns `slide` and `patient`. Patients are then held out whole.
        slide_mpp: The µm per pixel of photographs, and of slides that do not state their own.
        exact_ids: Patient ids such as 007 and 7 are different people.
        partly_marked: In photographs too, use only the area between the marks.
        use_detections: Use QuPath's detections too, because a person has checked them.
        steps: The number of training steps. The default is 600, or 12,000 from scratch.
        seed: Decides which slides are held out, and the order of training.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result whose `path` you can give to `tile_slides` as `detector`. `scores` has the precision, recall and
        F1 of the new and the earlier detector, and `cautions` says what limits them. `parts` says what each slide
        was used for, and `picture` shows hits, misses and false finds.

    Example:
        >>> import tfcyto
        >>> trained = tfcyto.train_detector("slides", "annotations", "ours.safetensors", steps=2)
        >>> trained.scores["measure"].tolist()[:3]
        ['precision', 'recall', 'F1']
    """
    if detector is not None and from_scratch:
        raise UserError("Give only one of --detector and --from-scratch.")
    if steps is None:
        steps = FRESH_STEPS if from_scratch else ADAPTING_STEPS
    if steps < 1 or seed < 0:
        raise UserError(f"--steps is {steps} and --seed is {seed}. Expected at least 1 and at least 0.")
    annotations, (out, picture, parts_file) = as_path(annotations), _new_files(as_path(out))
    require_exists(annotations)
    with reporting(progress):
        earlier = None if from_scratch else load_detector(None if detector is None else as_path(detector))
        mpp, seen = (earlier.mpp, earlier.trained_on) if earlier else (MPP, frozenset())
        material = gather_material(
            as_paths(sources),
            annotations,
            mpp,
            seen,
            slides_table=slides_table,
            slide_mpp=slide_mpp,
            exact_ids=exact_ids,
            partly_marked=partly_marked,
            use_detections=use_detections,
            seed=seed,
        )
        note(material.describe())
        out.parent.mkdir(
            parents=True, exist_ok=True
        )  # so that a folder which cannot be made costs no training
        weights = _fit(material.fields_of(TRAIN), earlier, steps, seed)
        threshold = choose_threshold(Detector(detector_bytes(weights, mpp, 0.5)), material.threshold_fields())
        new = Detector(detector_bytes(weights, mpp, threshold, seen | material.checksums_outside_test()))
        _new_files(out)  # again, since training takes minutes
        with atomic(out) as partial:
            partial.write_bytes(new.data)

        tested, groups = material.fields_of(TEST), material.groups_of(TEST)
        judged = {name: outcomes(each, tested) for name, each in ((NEW, new), (EARLIER, earlier)) if each}
        save_picture(draw_gallery(judged[NEW], judged.get(EARLIER), tested), picture)
        write_safe_csv(material.by_slide(), parts_file)
    return TrainedDetector(
        path=out,
        picture=picture,
        parts_file=parts_file,
        threshold=threshold,
        parts=material.by_slide(),
        estimates={name: estimates(each, groups) for name, each in judged.items()},
        tested_on=material.tested_on(),
        cautions=material.cautions(),
    )


def _new_files(out: Path) -> tuple[Path, Path, Path]:
    """The detector, its picture and its table of parts."""
    if out.is_dir():
        raise UserError(
            f"--out is the folder {out}. Give the name of a new file, such as {out / 'ours.safetensors'}."
        )
    files = out, out.with_name(f"{out.stem}-finds.png"), out.with_name(f"{out.stem}-slides.csv")
    for file in files:
        require_new(file)
    return files


def _fit(fields: Sequence[Field], earlier: Detector | None, steps: int, seed: int) -> dict[str, np.ndarray]:
    device = start_keras()
    from tfcyto.training.detector.fit import fit_network

    if earlier:
        return fit_network(Crops(fields, seed), earlier.weights, steps, ADAPTING_RATE, device)
    imagenet = safetensors.numpy.load_file(str(fetch_weights(ModelSettings(name=ENCODER))))
    return fit_network(Crops(fields, seed), imagenet, steps, FRESH_RATE, device)
