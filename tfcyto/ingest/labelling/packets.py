"""A rater's packet: pictures under meaningless names in an order of their own, and room to answer."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.sources import Source
from tfcyto.ingest.encoding import encode_png
from tfcyto.ingest.file_names import folder_name
from tfcyto.ingest.labelling.key import RatingKey, new_ids, packet_folder
from tfcyto.ingest.labelling.page import write_page
from tfcyto.ingest.labelling.pictures import Pictures, encode_images
from tfcyto.ingest.labelling.surroundings import encode_surroundings
from tfcyto.ingest.tiling.cut_slides import tiling_of
from tfcyto.progress import track
from tfcyto.tables import write_csv

FORMS = ("page", "sheet", "csv", "folder")
UNSORTED = "to-sort"
IMAGES = "images"


def add_packets(
    key: RatingKey, raters: Sequence[str], paths: pd.Series, source: Source, out: Path, subfolder: str = ""
) -> dict[str, Path]:
    """Give each rater these images, and save the key. Returns each rater's folder."""
    files = dict(zip(paths, source.files(paths), strict=True))
    folders = {rater: packet_folder(out, rater) / subfolder for rater in raters}
    encode = encode_png
    if key.form == "sheet":
        from tfcyto.ingest.labelling import sheets  # openpyxl is slow to import

        encode = sheets.encode_for_sheet
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=out) as image_store, tempfile.TemporaryFile(dir=out) as other_store:
        pictures, surroundings = Pictures(image_store), Pictures(other_store)
        usual_side = encode_images(list(files.values()), encode, pictures)
        if key.form == "page" and key.surroundings:
            encode_surroundings(list(files.values()), [Path(each) for each in key.cut_from], surroundings)
        centred = key.form == "page" and "locator" in (tiling_of(files.values()) or {})
        for rater, folder in folders.items():
            handed = _shuffled(key, paths)
            images = {name: files[path] for name, path in handed.items()}
            if key.form == "sheet":
                rows = ((name, pictures[file]) for name, file in track(images.items(), rater))
                sheets.write_sheets(folder, rows, key.choices)
            else:
                place = folder / (UNSORTED if key.form == "folder" else IMAGES)
                _write_pictures(place, images, pictures, surroundings, rater)
            if key.form == "page":
                surrounded = [name for name, file in images.items() if file in surroundings]
                write_page(folder, rater, key.choices, list(images), surrounded, usual_side, centred)
            elif key.form == "csv":
                write_csv(
                    pd.DataFrame({"id": list(images), "label": ""}), folder / f"sheet-{min(images)}.csv"
                )
            elif key.form == "folder":
                for answer in key.choices:
                    (folder / folder_name(answer)).mkdir(exist_ok=True)
            key.ids.setdefault(rater, {}).update(handed)
            key.save(out)
    return folders


def _shuffled(key: RatingKey, paths: pd.Series) -> dict[str, str]:
    """Each new id's path. The key grows with each packet, so each gets another order."""
    rng = np.random.default_rng([key.seed, sum(map(len, key.ids.values()))])
    return dict(zip(new_ids(len(paths)), paths.iloc[rng.permutation(len(paths))], strict=True))


def _write_pictures(
    folder: Path, images: Mapping[str, Path], pictures: Pictures, surroundings: Pictures, rater: str
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in track(images.items(), rater):
        (folder / f"{name}.png").write_bytes(pictures[file])
        if file in surroundings:
            (folder / f"{name}-around.jpg").write_bytes(surroundings[file])
