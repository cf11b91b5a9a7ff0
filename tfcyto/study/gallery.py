"""Grad-CAM maps for the report's gallery, each from the model that was tested on the image."""

from contextlib import suppress

import numpy as np

from tfcyto.data.images import pixel_hash, preprocess, read_image
from tfcyto.errors import NoMapError, UserError
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.inference.loading import Engines
from tfcyto.iterables import grouped
from tfcyto.models.card import read_card
from tfcyto.models.layers import LEAST_MAP_SIDE
from tfcyto.progress import note, warn
from tfcyto.report.gallery import choose_examples
from tfcyto.wording import count


def write_gallery_maps(folder: StudyFolder) -> None:
    """Maps of the predicted class. Those already stored are kept, since a finished fit never changes."""
    examples, stored, models = choose_examples(folder), folder.gallery_maps(), folder.models()
    shown = set(zip(examples["arm"], examples["path"], strict=True))
    maps = {
        key: raw_map for key, raw_map in stored.items() if key in shown and len(raw_map) >= LEAST_MAP_SIDE
    }
    record, hashes = folder.record, folder.images.set_index("path")["pixel_hash"]
    engines, lost, mapless = Engines(), 0, set()
    examples = examples.assign(file=folder.image_files(examples["path"]))
    wanted = (row for row in examples.to_dict("records") if (row["arm"], row["path"]) not in maps)
    for key, rows in grouped(wanted, FitKey.model_validate).items():
        if key not in models or key.arm in mapless:
            continue
        images, classes = {}, []
        for row in rows:
            with suppress(UserError):
                pixels = read_image(row["file"])
                if pixel_hash(pixels, record.value_range) == hashes[row["path"]]:
                    images[key.arm, row["path"]] = preprocess(pixels, record.arms[key.arm].data)
                    classes.append(record.classes.index(row["prediction"]))
        lost += len(rows) - len(classes)
        if images:
            file, batch = models[key], np.stack(list(images.values()))
            try:
                found = engines.gradcam(file, read_card(file), batch, np.array(classes))
                maps |= dict(zip(images, found, strict=True))
            except NoMapError as error:
                mapless.add(key.arm)
                note(f"The report has no Grad-CAM maps for the arm '{key.arm}'. {error}")
    if lost:
        warn(
            f"The report has no Grad-CAM map for {count(lost, 'image')} that moved or changed since the study began."
        )
    if maps.keys() != stored.keys() or any(maps[key] is not stored[key] for key in maps):
        folder.write_gallery_maps(maps)
