"""How a study's images were cut from their slides. Its models remember that, and screen in the same way."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfcyto.data.manifest import Manifest
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.ingest.nuclei.detector import SHIPPED
from tfcyto.ingest.scale_check import are_cells
from tfcyto.ingest.tiling.cut_slides import DETECTOR, RECORD
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.models.card import read_card, read_detector
from tfcyto.output_folder import read_record
from tfcyto.study.cohort import Cohort, in_dataset
from tfcyto.wording import count, some_of

USUAL_SETTINGS = {"overlap": 0, "min_sharpness": Tiling.min_sharpness, "format": "png"}


@dataclass(frozen=True)
class StudyCutting:
    """Of one training set."""

    card: dict[str, Any]  # fields of its models' cards
    detector: bytes | None = None
    notes: list[str] = field(default_factory=list)


def find_cuttings(cohort: Cohort, begun: StudyFolder | None) -> dict[str, StudyCutting]:
    """By data set."""
    folders = {name: _tile_folders(manifest) for name, manifest in cohort.manifests.items()}
    _refuse_tiles_with_cells({path: record for each in folders.values() for path, record in each.items()})
    return {name: _cutting(cohort, name, folders[name], begun) for name in cohort.manifests}


def _tile_folders(manifest: Manifest) -> dict[Path, dict[str, Any]]:
    """Each one's settings, from the folder with most images down. They are empty if `tile` did not make it."""
    images: Counter[Path] = Counter()
    for folder, number in Counter(file.parent for file in manifest.files).items():
        images[folder.parent.parent] += number
    return {folder: read_record(folder / RECORD) for folder, _ in images.most_common()}


def _refuse_tiles_with_cells(folders: dict[Path, dict[str, Any]]) -> None:
    cells = [folder for folder, record in folders.items() if "locator" in record]
    if cells and (grids := [folder for folder, record in folders.items() if record and folder not in cells]):
        raise UserError(
            f"The data mixes tiles from a grid ({some_of(grids)}) with crops that are centred on cells "
            f"({some_of(cells)}). A model could learn how an image was cut, and could screen in only one of these "
            "ways. Cut all the slides with --cells, or all without it."
        )


def _cutting(
    cohort: Cohort, dataset: str, folders: dict[Path, dict[str, Any]], begun: StudyFolder | None
) -> StudyCutting:
    records = list(folders.values())
    scales = {(record.get("mpp"), record.get("size")) for record in records}
    card: dict[str, Any] = (
        dict(zip(("mpp", "tile_size"), scales.pop(), strict=True)) if len(scales) == 1 else {}
    )
    card |= cohort.scale_of(dataset)
    if not cohort.features:
        sides = cohort.facts.loc[in_dataset(cohort.images, dataset), ["width", "height"]]
        card["longest_side"] = int(sides.to_numpy().max())
    notes = _detectors_note(folders)
    if model := _earlier_model_of_cells(begun, dataset):
        earlier = read_card(model).model_dump(include={"tiling", "mpp", "tile_size"})
        return StudyCutting(card | earlier, read_detector(model), notes)

    has_centres = not cohort.features and are_cells(cohort.manifests[dataset].table)
    if not has_centres and not any("locator" in record for record in records):
        is_one_way = records[0] and all(record == records[0] for record in records)
        return StudyCutting(card | {"tiling": records[0] if is_one_way else None})
    detected = next((folder for folder, record in folders.items() if "detector" in record), None)
    detector = _stored_detector(detected, folders[detected]["detector"]) if detected else SHIPPED.read_bytes()
    settings = folders[detected] if detected else next(filter(None, records), USUAL_SETTINGS)
    tiling = settings | {"locator": "cells" if detected else "points", "detector": _fingerprint(detector)}
    if not detected:
        # A marked cell is kept however blurred it is, but screening must still notice a slide that is out of focus.
        tiling["min_sharpness"] = tiling["min_sharpness"] or Tiling.min_sharpness
    return StudyCutting(card | {"tiling": tiling}, detector, notes)


def _earlier_model_of_cells(begun: StudyFolder | None, dataset: str) -> Path | None:
    """All of a study's models have one detector, even if its tile folder has changed, or tfcyto's own."""
    models = begun.models() | begun.models(final=True) if begun else {}
    first = next((file for key, file in models.items() if key.train_set == dataset), None)
    return first if first and read_card(first).detector else None


def _detectors_note(folders: dict[Path, dict[str, Any]]) -> list[str]:
    detected = [folder for folder, record in folders.items() if "detector" in record]
    if (number := len({folders[folder]["detector"] for folder in detected})) < 2:
        return []
    return [
        f"The cells were found by {count(number, 'different detector')} ({some_of(detected)}). The models will "
        f"screen with the detector of {detected[0]}, and the study sets no threshold for whole slides. To avoid "
        "this, cut all the slides with one detector."
    ]


def _stored_detector(folder: Path, fingerprint: str) -> bytes:
    for file in (folder / DETECTOR, SHIPPED):
        if file.is_file() and _fingerprint(data := file.read_bytes()) == fingerprint:
            return data
    raise UserError(
        f"{folder / DETECTOR} is missing or has changed. It is the detector that found these cells, and the "
        "models need it to screen slides. Copy that detector's file to this place again."
    )


def _fingerprint(detector: bytes) -> str:
    return hashlib.sha256(detector).hexdigest()
