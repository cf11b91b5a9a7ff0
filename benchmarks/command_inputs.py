"""Synthetic inputs for commands.py. Each is made once, when a job first names it."""

import math
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import tfcyto
from tfcyto.synthetic.scans import draw_slice
from tfcyto.synthetic.slides import CELL_PIXELS, draw_cell, random_stain, write_cohort, write_pyramid

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

PATIENTS, SCAN_SLICES, CELLS_PER_TILE = 40, 50, 6
ARMS, REPEATS, PATIENT_IMAGES = {"a": 1.0, "b": 1.0, "c": 1.1, "d": 1.5}, 10, 20


@dataclass(frozen=True)
class Inputs:
    folder: Path
    amount: int

    def __getitem__(self, name: str) -> Path | int:
        if name == "amount":
            return self.amount
        write, is_sized, inside = KINDS[name]
        return made(self.folder, write, self.amount if is_sized else 1) / inside


def made(folder: Path, write: Callable[[Path, int], None], amount: int) -> Path:
    """In a process of its own, so that the one that measures stays small."""
    path = folder / f"{write.__name__.removeprefix('write_')}-{amount}"
    if not (path / "finished").exists():
        path.mkdir(parents=True)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, path, amount).result()
        (path / "finished").touch()
    return path


def write_cells(folder: Path, images: int) -> None:
    """Half of the patients are ill, and half of an ill patient's cells are abnormal."""
    rng, rows = np.random.default_rng(17), []
    stains = [random_stain(rng) for _ in range(PATIENTS)]
    (folder / "images").mkdir()
    for number in range(images):
        patient, path = number % PATIENTS, f"images/{number:06}.jpg"
        abnormal = patient % 2 and number // PATIENTS % 2 == 0
        light = stains[patient].glass * draw_cell(rng, stains[patient], bool(abnormal))
        cv2.imwrite(str(folder / path), (255 * light[..., ::-1]).clip(0, 255).astype(np.uint8))
        rows.append(
            (
                path,
                f"P{patient:02}",
                "abnormal" if abnormal else "normal",
                "ill" if patient % 2 else "healthy",
            )
        )
    table = pd.DataFrame(rows, columns=["path", "patient", "label", "patient_label"])
    table.drop(columns="patient_label").to_csv(folder / "labels.csv", index=False)
    table.drop(columns="label").to_csv(folder / "diagnoses.csv", index=False)


def write_slide(folder: Path, tiles: int) -> None:
    rng, across = np.random.default_rng(0), round(math.sqrt(tiles))
    stain, side = random_stain(rng), 256 * across
    cells = [draw_cell(rng, stain, abnormal=number % 5 == 0) for number in range(200)]
    places = rng.integers(0, side - CELL_PIXELS, (CELLS_PER_TILE * across**2, 2)).tolist()
    planted = [(x, y, cells[number % len(cells)]) for number, (x, y) in enumerate(places)]
    write_pyramid(folder / "dense.svs", (side, side), planted, stain.glass)


def write_scans(folder: Path, slices: int) -> None:
    from tests.ingest.ct_builders import write_series

    rng = np.random.default_rng(17)
    for scan in range(slices // SCAN_SLICES):
        grey = draw_slice(rng.uniform(0.88, 1.12, 4), 0.2, 512, rng)
        volume = (5.5 * grey - 1080 + rng.normal(0, 12, (SCAN_SLICES, 512, 512))).astype(np.int16)
        write_series(
            folder / f"scans/{scan}", volume, patient=f"H{scan}", SeriesInstanceUID=f"1.2.{scan + 1}"
        )


def write_predictions(folder: Path, predictions: int) -> None:
    from tests.studies import cohort, write_images, write_study

    patients = predictions // (len(ARMS) * REPEATS * PATIENT_IMAGES)
    study = write_study(folder / "study", ARMS, cohort(patients, PATIENT_IMAGES), repeats=REPEATS)
    write_images(study)
    fits = (pd.read_csv(study.fit_folder(result) / "predictions.csv") for result in study.results())
    pd.concat(fits).to_csv(study.path / "predictions.csv", index=False)


def write_tiles(folder: Path, _: int) -> None:
    cohort = write_cohort(folder, 8, seed=17)
    tfcyto.tile_slides(
        cohort.slides, folder / "tiles", slides_table=cohort.table, annotations=cohort.annotations
    )
    table = pd.read_csv(folder / "tiles/manifest.csv", dtype=str).dropna(subset="label")
    table.groupby(["slide", "label"]).head(6).to_csv(folder / "tiles/few.csv", index=False)


def train(folder: Path, models: int, settings: list[str]) -> None:
    """Briefly, since only its speed matters."""
    tiles = made(folder.parent, write_tiles, 1) / "tiles/few.csv"
    overrides = [
        "train.epochs=1",
        "train.batch_size=16",
        f"split.repeats={models}",
        "keep_models=all",
        *settings,
    ]
    tfcyto.train(data=tiles, out=folder / "study", overrides=overrides, workers=1)


def write_mobilenet(folder: Path, models: int) -> None:
    train(folder, models, ["data.image_size=128"])


def write_dinov2(folder: Path, models: int) -> None:
    frozen = ["model.freeze=backbone", "train.augment=none"]
    train(folder, models, ["model.name=vit_small_dinov2", "data.image_size=112", *frozen])


# By name: what writes it, whether it grows with the job's size, and where it is in its folder.
KINDS: dict[str, tuple[Callable[[Path, int], None], bool, str]] = {
    "images": (write_cells, True, "images"),
    "labels": (write_cells, True, "labels.csv"),
    "diagnoses": (write_cells, True, "diagnoses.csv"),
    "slide": (write_slide, True, "dense.svs"),
    "scans": (write_scans, True, "scans"),
    "study": (write_predictions, True, "study"),
    "mobilenet": (write_mobilenet, False, "study"),
    "ensemble": (write_mobilenet, True, "study"),
    "dinov2": (write_dinov2, False, "study"),
}
