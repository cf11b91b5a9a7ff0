"""The loops that a user would write to cut slides and scans into PNGs.

slides_and_scans.py tile|cells SLIDE OUT
slides_and_scans.py slices DICOM_FOLDER OUT
"""

import itertools
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

REGION, CROP = 2048, 64
LUNG_CENTRE, LUNG_WIDTH = -600, 1500


def tile(path: Path, out: Path) -> None:
    import openslide
    from openslide.deepzoom import DeepZoomGenerator

    zoom = DeepZoomGenerator(openslide.OpenSlide(path), tile_size=256, overlap=0)
    columns, rows = zoom.level_tiles[-1]
    for row, column in itertools.product(range(rows), range(columns)):
        zoom.get_tile(zoom.level_count - 1, (column, row)).save(out / f"{column}_{row}.png")


def cells(path: Path, out: Path) -> None:
    """No tool that installs here finds these nuclei, so this runs tfcyto's own detector in a plain loop."""
    import openslide

    from tfcyto.ingest.nuclei.detector import load_detector

    slide, detector = openslide.OpenSlide(path), load_detector()
    scale = detector.mpp / float(slide.properties[openslide.PROPERTY_NAME_MPP_X])
    for left, top in itertools.product(*(range(0, side, REGION) for side in slide.dimensions)):
        size = min(REGION, slide.dimensions[0] - left), min(REGION, slide.dimensions[1] - top)
        region = slide.read_region((left, top), 0, size).convert("RGB")
        small = region.resize([round(side / scale) for side in size], Image.Resampling.BILINEAR)
        for x, y in (scale * detector.find(np.asarray(small))[:, :2]).astype(int) - CROP // 2:
            region.crop((x, y, x + CROP, y + CROP)).save(out / f"{left + x}_{top + y}.png")


def slices(folder: Path, out: Path) -> None:
    import pydicom

    series = defaultdict(list)
    for path in folder.rglob("*.dcm"):
        dataset = pydicom.dcmread(path, defer_size=1024)
        series[dataset.SeriesInstanceUID].append(dataset)
    for scan, uid in enumerate(list(series)):
        for number, each in enumerate(sorted(series.pop(uid), key=lambda each: each.ImagePositionPatient[2])):
            hounsfield = each.pixel_array * np.float32(each.RescaleSlope) + np.float32(each.RescaleIntercept)
            grey = np.clip((hounsfield - LUNG_CENTRE) / LUNG_WIDTH + 0.5, 0, 1) * 255
            Image.fromarray(grey.astype(np.uint8)).save(out / f"{scan}_{number}.png")


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(exist_ok=True)
    {"tile": tile, "cells": cells, "slices": slices}[sys.argv[1]](*map(Path, sys.argv[2:]))
