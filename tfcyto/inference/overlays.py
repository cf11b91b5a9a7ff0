"""`tfcyto gradcam`: an overlay and a raw map for each image, contact sheets and an index."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tfcyto.arguments import PathLike, TableLike, as_path, as_paths
from tfcyto.config.schema import ValueRange
from tfcyto.data.bags import BAG
from tfcyto.data.images import read_picture
from tfcyto.data.seen_once import ImagesSeenOnce
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_new
from tfcyto.inference.batch import Batch
from tfcyto.inference.classify import predict_images, predict_with_evidence
from tfcyto.inference.inputs import InputOptions, load_inputs
from tfcyto.inference.predictor import ModelLike, Predictor, load_predictor
from tfcyto.inference.sources import Names
from tfcyto.ingest.encoding import save_picture
from tfcyto.notebook import Displayable, Overview
from tfcyto.parallel import in_parallel
from tfcyto.progress import Progress, note, reporting, track
from tfcyto.report.contact_sheet import IMAGES_PER_SHEET, contact_sheet
from tfcyto.report.overlay import is_empty, overlay
from tfcyto.report.page import image_uri
from tfcyto.spelling import spelling_key
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count, did_you_mean

INDEX, FIRST_SHEET = "gradcam.csv", "contact_sheet.png"
SHOWN_IN_NOTEBOOK = 12


@dataclass(frozen=True, kw_only=True, repr=False)
class GradCamResult(Displayable):
    table: pd.DataFrame  # a row for each image
    maps: list[np.ndarray]  # raw, on the layer's own grid
    image_files: list[Path]
    value_range: ValueRange | None
    folder: Path | None

    def overlay(self, row: int) -> Image.Image:
        """The image of this row of `table`, with its map drawn over it."""
        return Image.fromarray(overlay(self._picture(row), self.maps[row]))

    def sheet(self, rows: Sequence[int]) -> Image.Image:
        """These images, each beside its overlay."""
        pairs = ((Image.fromarray(self._picture(row)), self.overlay(row)) for row in rows)
        return contact_sheet(self.table.iloc[list(rows)], pairs)

    def overview(self) -> Overview:
        first = f"The first {SHOWN_IN_NOTEBOOK} are shown. `sheet(rows)` and `overlay(row)` show others."
        return Overview(
            headline=f"Grad-CAM maps of {count(len(self.maps), 'image')}.",
            notes=[first] * (len(self.maps) > SHOWN_IN_NOTEBOOK),
            files={"Folder": self.folder},
        )

    def _repr_html_(self) -> str:
        sheet = self.sheet(range(min(len(self.maps), SHOWN_IN_NOTEBOOK)))
        uri = image_uri(np.asarray(sheet), max(sheet.size))
        return f'{super()._repr_html_()}<img src="{uri}" alt="Each image beside its Grad-CAM map">'

    def _picture(self, row: int) -> np.ndarray:
        return read_picture(self.image_files[row], self.value_range)


def gradcam(
    models: ModelLike,
    inputs: "TableLike | Sequence[TableLike]",
    out: PathLike | None = None,
    *,
    arm: Names = None,
    train_set: Names = None,
    class_name: str | None = None,
    layer: str | None = None,
    label: str | None = None,
    group: str | None = None,
    bag: str | None = None,
    new_patients: bool = False,
    exact_ids: bool = False,
    any_scale: bool = False,
    progress: Progress = False,
) -> GradCamResult:
    """Shows which parts of each image raised a class's score, like the command `tfcyto gradcam`.

    For a Keras model of your own, use `tfcyto.keras.gradcam`.

    Args:
        models: A saved model, a study folder, a study's result or a `Predictor`. Several models are averaged.
        inputs: An image, a folder of images, a table or a DataFrame, or a list of these.
        out: A new folder for the pictures, the raw maps and the table. Without it, no result is saved.
        arm: Which arm of a study that has several.
        train_set: Which training set of an external study.
        class_name: The class to explain. The default is each image's predicted class or, with a model that was
            trained on bags, the class that the image's evidence is for.
        layer: The layer to look at, from `list_layers`. The default is the last one with a map of at least 4 × 4.
        label: The column of labels. The default is the study's.
        group: The column of patients, or `"none"`. The default is the study's.
        bag: For a model that was trained on bags, the column that forms them. The default is the study's.
        new_patients: Patients who have the same id as a patient in the study are other people.
        exact_ids: Patient ids such as 001 and 1 are different people.
        any_scale: Accept images with another µm per pixel or CT window than the model's.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A result that shows its pictures in a notebook. Its `table` has a row for each image, and `maps` has the
        raw maps. `overlay(row)` gives one picture, and `sheet(rows)` gives several images beside their maps.

    Example:
        >>> import tfcyto
        >>> explained = tfcyto.gradcam("runs/tiny", "tiles/tiles/slide-01", class_name="abnormal")
        >>> explained.overlay(0).size
        (256, 256)
    """
    options = InputOptions(
        label=label, group=group, bag=bag, new_patients=new_patients, exact_ids=exact_ids, any_scale=any_scale
    )
    with reporting(progress), ImagesSeenOnce() as cache:
        predictor = load_predictor(models, arm, train_set=train_set)
        predictor.require_images("Grad-CAM")
        if folder := None if out is None else as_path(out):
            require_new(folder)
        wanted = None if class_name is None else _class_number(predictor, class_name)
        images, batch = load_inputs(as_paths(inputs), predictor, cache, options)
        table, explained = _answers(predictor, images, batch, wanted)
        maps = [
            raw_map
            for rows, chunk in predictor.in_chunks(batch, "Making maps")
            for raw_map in predictor.gradcam(chunk, explained[rows], layer)
        ]
        result = GradCamResult(
            table=table.assign(empty=list(map(is_empty, maps)), in_training=images["seen"]),
            maps=maps,
            image_files=[file.absolute() for file in images["file"]],
            value_range=predictor.value_range,
            folder=folder,
        )
        if folder:
            _write(result, folder)
        if empty := int(result.table["empty"].sum()):
            note(
                f"{empty:,} of {count(len(maps), 'map')} came out empty, because at this layer nothing in the image "
                "supports the class. The table and the contact sheet mark them."
            )
    return result


def list_layers(
    models: ModelLike, *, arm: Names = None, train_set: Names = None, progress: Progress = False
) -> list[str]:
    """Lists the layers that `gradcam` can look at, like the command `tfcyto gradcam --list-layers`.

    Args:
        models: A saved model, a study folder, a study's result or a `Predictor`.
        arm: Which arm of a study that has several.
        train_set: Which training set of an external study.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        The layers' names, from the first in the network to the last.

    Example:
        >>> import tfcyto
        >>> "stage1" in tfcyto.list_layers("runs/tiny")
        True
    """
    with reporting(progress):
        predictor = load_predictor(models, arm, train_set=train_set)
        predictor.require_images("Grad-CAM")
        engine, _ = predictor.ensemble.engines.open(predictor.members[0].path)
        return engine.layers_with_maps()


def _class_number(predictor: Predictor, name: str) -> int:
    numbers = {spelling_key(each): at for at, each in enumerate(predictor.classes)}
    if spelling_key(name) not in numbers:
        raise UserError(
            f"--class '{name}' is not a class of the model. {did_you_mean(name, predictor.classes)}"
        )
    return numbers[spelling_key(name)]


def _answers(
    predictor: Predictor, images: pd.DataFrame, batch: Batch, wanted: int | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """What the model says of each image, and the class that its map is to explain."""
    names = np.array(predictor.classes)
    if predictor.has_bags:
        measure, values = "evidence", predict_with_evidence(predictor, images, batch)[1]
        own, table = values.argmax(axis=1), images[["path", BAG]]
    else:
        measure, values = "probability", predict_images(predictor, images, batch)
        own = predictor.rules.decide_images(values, batch.selections)
        table = images[["path", "label"]].assign(prediction=names[own])
    explained = own if wanted is None else np.full_like(own, wanted)
    return table.assign(
        **{"class": names[explained], measure: values[np.arange(len(own)), explained]}
    ), explained


def _write(result: GradCamResult, folder: Path) -> None:
    table, names = result.table, _file_names(result.image_files)
    table["overlay"], table["map"] = [f"overlays/{n}.png" for n in names], [f"maps/{n}.npy" for n in names]
    rows, starts = range(len(table)), range(0, len(table), IMAGES_PER_SHEET)

    def save_row(row: int) -> None:
        save_picture(result.overlay(row), folder / table["overlay"][row])
        with atomic(folder / table["map"][row]) as partial:
            np.save(partial, result.maps[row])

    def save_sheet(page: int) -> None:
        name = f"contact_sheet_{page + 1:0{len(str(len(starts)))}}.png" if page else FIRST_SHEET
        save_picture(result.sheet(rows[starts[page] :][:IMAGES_PER_SHEET]), folder / name)

    list(track(in_parallel(save_row, rows, None), "Saving pictures", len(rows)))
    write_safe_csv(table, folder / INDEX)
    list(in_parallel(save_sheet, range(len(starts)), None))


def _file_names(files: Iterable[Path]) -> list[str]:
    """Each image's own name, numbered where several share one."""
    taken: set[str] = set()
    last_number: Counter[str] = Counter()
    names = []
    for file in files:
        name = stem = file.stem.encode()[:200].decode(errors="ignore")
        while spelling_key(name) in taken:
            last_number[spelling_key(stem)] += 1
            name = f"{stem}-{last_number[spelling_key(stem)] + 1}"
        taken.add(spelling_key(name))
        names.append(name)
    return names
