"""Reading a study folder, finished or still running.

Each fit's own folder is the truth: its result.json is written last, and a fit without one does not count.
The tables at the top of the study folder are copies put together from those, for the user.
"""

import copy
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from tfcyto.data.bags import BAG, IMAGE_LABEL, bag_table
from tfcyto.errors import UserError
from tfcyto.files import atomic, safe_name
from tfcyto.folder.record import FORMAT, FitKey, FitResult, StudyRecord, from_format_1

RECORD, IMAGES, EXCLUDED, SPLITS = "study.yaml", "images.csv", "excluded.csv", "splits.csv"
RESULT, MODEL, HISTORY = "result.json", "model.keras", "history.csv"
PREDICTIONS, VALIDATION_PREDICTIONS = "predictions.csv", "validation_predictions.csv"
NETWORK_OUTPUTS, CALIBRATION = "network_outputs.npz", "calibration.json"
METRICS, PATIENTS = "metrics.csv", "predictions_groups.csv"
EVIDENCE, EVIDENCE_TABLE = "evidence.npz", "evidence.csv"
TILES = "tiles"  # a column of `images`, in a study of feature files
WHOLE_SLIDES = "whole_slides"
SLIDE_COLUMNS = ["dataset", "slide", "group", "block", "diagnosis", "fingerprint"]
GABOR_FILTERS, GALLERY_MAPS = "gabor_filters.npz", "gallery_maps.npz"
HISTORY_COLUMNS = [
    "epoch",
    "learning_rate",
    "train_loss",
    "train_accuracy",
    "validation_loss",
    "validation_accuracy",
    "seconds",
]
TEXT_COLUMNS = dict.fromkeys(
    [
        "arm",
        "path",
        "group",
        "label",
        "prediction",
        "role",
        "train_set",
        "test_set",
        BAG,
        "bag_label",
        IMAGE_LABEL,
    ],
    str,
)


def is_study(path: Path) -> bool:
    return (path / RECORD).is_file() and (path / "fits").is_dir()


def fit_folder(study: Path, key: FitKey) -> Path:
    name = "final" if key.is_final else f"repeat{key.repeat}-fold{key.fold}"
    return study.joinpath("fits", *map(safe_name, filter(None, [key.arm, key.train_set])), name)


def feature_bag_table(files: pd.DataFrame) -> pd.DataFrame:
    """`bag_table` for feature files: a bag's `images` are its tiles."""
    bags, tiles = bag_table(files), files[TILES].astype(int).groupby(files[BAG]).sum()
    return bags.assign(images=bags["path"].map(tiles).astype(str))


class StudyFolder:
    def __init__(self, path: Path) -> None:
        if not is_study(path):
            raise UserError(f"{path} is not a study folder: it has no {RECORD} and fits/.")
        self.path = path
        self._unwritten: Mapping[Path, pd.DataFrame] = {}
        try:
            stored = YAML(typ="safe").load((path / RECORD).read_bytes())
            version = stored.get("format") if isinstance(stored, dict) else None
            if isinstance(version, int) and version > FORMAT:
                raise UserError(f"{path} was made by a newer tfcyto (format {version}). Upgrade tfcyto.")
            if version == 1:
                from_format_1(stored)
            self.record = StudyRecord.model_validate(stored)
        except (YAMLError, ValidationError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path / RECORD} is damaged or was edited: {error}") from None

    @functools.cached_property
    def images(self) -> pd.DataFrame:
        """The cohort, as text: path, label, group, block, pixel_hash, then the manifest's other columns.

        Groups that share a copy of an image are one `block`, and blocks are what splits keep whole.
        In an external study there is also `dataset`, and paths and groups start with "<dataset>/".
        A study of feature files has a row for each file, with its number of `tiles`.
        """
        return _read_text(self.path / IMAGES)

    @functools.cached_property
    def examples(self) -> pd.DataFrame:
        """What splits and predictions name in `path`: the images, or with bags a row for each bag."""
        if self.record.feature_width:
            return feature_bag_table(self.images)
        return bag_table(self.images) if self.record.has_bags else self.images

    def images_of(self, dataset: str) -> pd.DataFrame:
        """All images if `dataset` is "", the name of a study's only data set."""
        return _of_dataset(self.images, dataset)

    def examples_of(self, dataset: str) -> pd.DataFrame:
        return _of_dataset(self.examples, dataset)

    def image_files(self, paths: pd.Series | list[str]) -> list[Path]:
        """Where the images were when the study last ran."""
        datasets = self.record.datasets
        if self.record.design != "external":
            return [Path(datasets[""].root) / path for path in paths]
        return [Path(datasets[name].root) / rest for name, _, rest in (path.partition("/") for path in paths)]

    def excluded(self) -> pd.DataFrame:
        """path, reason."""
        return _read_text(self.path / EXCLUDED)

    def splits(self) -> pd.DataFrame:
        """repeat, fold, path, group, role; and train_set in an external study.

        There the role `shared` marks images of other sets that are copies of this fit's, and so not tested.
        """
        return read_rows(self.path / SPLITS)

    def fit_folder(self, key: FitKey) -> Path:
        return fit_folder(self.path, key)

    def result(self, key: FitKey) -> FitResult | None:
        file = self.fit_folder(key) / RESULT
        return _read_result(file) if file.is_file() else None

    def results(self, final: bool = False) -> list[FitResult]:
        """The fits that have ended, failed ones too, in the order in which they run."""
        arms = list(self.record.arms)
        found = [_read_result(file) for file in (self.path / "fits").rglob(RESULT)]
        return sorted(
            (result for result in found if result.is_final == final and result.arm in arms),
            key=lambda result: (result.repeat, result.train_set, arms.index(result.arm), result.fold),
        )

    def fits(self) -> pd.DataFrame:
        """A row for each of `results`."""
        table = pd.DataFrame(
            [result.model_dump() for result in self.results()], columns=list(FitResult.model_fields)
        )
        return table if self.record.design == "external" else table.drop(columns="train_set")

    def predictions(
        self, validation: bool = False, arm: str | None = None, repeat: int | None = None
    ) -> pd.DataFrame:
        """arm, repeat, fold, path, group, label, prediction, p_<class>; then train_set, test_set if external."""
        tables = [
            table
            for result in self.results()
            if result.status == "done" and arm in (None, result.arm) and repeat in (None, result.repeat)
            if len(table := self.fit_predictions(result, validation))
        ]
        return pd.concat(tables or [pd.DataFrame(columns=self.prediction_columns)], ignore_index=True)

    def fit_predictions(self, key: FitKey, validation: bool = False) -> pd.DataFrame:
        file = self.fit_folder(key) / (VALIDATION_PREDICTIONS if validation else PREDICTIONS)
        return self._unwritten[file] if file in self._unwritten else read_rows(file)

    def with_predictions(self, tables: Mapping[Path, pd.DataFrame]) -> "StudyFolder":
        """The folder as it will read once these files of predictions have been replaced."""
        folder = copy.copy(self)
        folder._unwritten = tables
        return folder

    @property
    def prediction_columns(self) -> list[str]:
        sets = ["train_set", "test_set"] if self.record.design == "external" else []
        scores = self.record.probability_columns
        return ["arm", "repeat", "fold", "path", "group", "label", "prediction", *scores, *sets]

    def history(self) -> pd.DataFrame:
        """arm, repeat, fold, train_set, then HISTORY_COLUMNS. Without a validation part its scores are NaN."""
        tables = [
            pd.read_csv(self.fit_folder(result) / HISTORY).assign(**result.key.model_dump())
            for result in self.results()
            if result.epochs
        ]
        columns = [*FitKey.model_fields, *HISTORY_COLUMNS]
        return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)

    def models(self, final: bool = False) -> dict[FitKey, Path]:
        """The saved models of finished fits."""
        done = (result for result in self.results(final) if result.status == "done")
        files = {result.key: self.fit_folder(result) / MODEL for result in done}
        return {key: file for key, file in files.items() if file.is_file()}

    def tested_blocks(self, key: FitKey) -> frozenset[str]:
        """The blocks that a fit was tested on, and learnt nothing from."""
        if key.is_final:
            return frozenset()
        rows = self._block_roles
        rows = rows[(rows["repeat"] == key.repeat) & (rows["fold"] == key.fold)]
        if key.train_set:
            rows = rows[rows["train_set"] == key.train_set]
        learnt = rows["role"].isin(["train", "validation"])
        return frozenset(rows["block"][rows["role"] == "test"]) - frozenset(rows["block"][learnt])

    @functools.cached_property
    def _block_roles(self) -> pd.DataFrame:
        rows = self.splits().merge(self.examples[["path", "block"]], on="path")
        return rows.drop(columns=["path", "group"]).drop_duplicates()

    def whole_slides(self) -> pd.DataFrame:
        """SLIDE_COLUMNS, for the slides that the study's tiles were cut from. A diagnosis is a class, or empty."""
        file = self.path / WHOLE_SLIDES / "slides.csv"
        return _read_text(file) if file.is_file() else pd.DataFrame(columns=SLIDE_COLUMNS)

    def slide_scores_file(self, arm: str, dataset: str, slide: str) -> Path:
        """Holds `probabilities` of all the slide's tiles, and the `fold` that held it out: 0 if all did."""
        names = map(safe_name, filter(None, [arm, dataset]))
        return self.path.joinpath(WHOLE_SLIDES, *names, f"{safe_name(slide)}.npz")

    def fit_evidence(self, key: FitKey) -> tuple[np.ndarray, np.ndarray]:
        """In a bag study: the images that a fit was tested on, and each one's log-odds for each class.

        The images are positions in `image_rows`. Unless the study read feature files, those are rows of `images`.
        """
        with np.load(self.fit_folder(key) / EVIDENCE) as stored:
            return stored["rows"], stored["evidence"]

    @functools.cached_property
    def image_rows(self) -> np.ndarray:
        """For each image, its row of `images`. All the tiles in a feature file share that file's row."""
        tiles = self.images[TILES].astype(int) if self.record.feature_width else 1
        return np.repeat(np.arange(len(self.images)), tiles)

    def gabor_filters(self, arm: str) -> tuple[np.ndarray, np.ndarray] | None:
        """The first fit's kernels (height, width, in, out) before and after training, if the arm has them."""
        for result in self.results():
            if result.arm == arm and (file := self.fit_folder(result) / GABOR_FILTERS).is_file():
                with np.load(file) as stored:
                    return stored["before"], stored["after"]
        return None

    def gallery_maps(self) -> dict[tuple[str, str], np.ndarray]:
        """Grad-CAM maps for the report's pictures, by arm and path."""
        if not (self.path / GALLERY_MAPS).is_file():
            return {}
        with np.load(self.path / GALLERY_MAPS) as stored:
            return {(str(arm), str(path)): stored[f"arr_{n}"] for n, (arm, path) in enumerate(stored["keys"])}

    def write_gallery_maps(self, maps: Mapping[tuple[str, str], np.ndarray]) -> None:
        with atomic(self.path / GALLERY_MAPS) as partial:
            np.savez_compressed(partial, *maps.values(), keys=np.array(list(maps), dtype=str))


def read_rows(path: Path, blank_numbers: bool = False) -> pd.DataFrame:
    """A label such as `NA` stays text. With `blank_numbers`, an empty cell is a missing value."""
    return pd.read_csv(path, dtype=TEXT_COLUMNS, na_filter=blank_numbers, keep_default_na=False, na_values="")


def _of_dataset(table: pd.DataFrame, dataset: str) -> pd.DataFrame:
    return table[table["dataset"] == dataset] if dataset else table


def _read_text(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, na_filter=False)


def _read_result(file: Path) -> FitResult:
    try:
        return FitResult.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UserError(
            f"{file} is damaged. Move its folder out of the study, and run the study again."
        ) from None
