import subprocess
import sys

import cv2
import numpy as np
import openslide
import pandas as pd
import pytest
from PIL import Image

from tests.ingest.builders import read_csv, write_tiff
from tfcyto.errors import UserError
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.locators import Locations
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.ingest.tiling.slide_pass import open_pass
from tfcyto.synthetic.slides import PlantedCell, write_annotations

SIDE = 96
CELLS = [
    PlantedCell(701, 333, "abnormal"),
    PlantedCell(255, 259, "normal"),
    PlantedCell(313, 281, "abnormal"),  # its tile overlaps the last one's
    PlantedCell(25, 31, "normal"),  # its tile reaches beyond the slide
]
POINTS = [*((cell.x, cell.y) for cell in CELLS), (520, 90)]  # the last is bare glass


class AtPoints:
    def __init__(self, points):
        self.points = pd.DataFrame(points, columns=["centre_x", "centre_y"])

    def settings(self):
        return {"locator": "points"}

    def locate(self, slide, reader, survey):
        corners = self.points - reader.extent // 2
        return Locations(self.points.assign(x=corners.centre_x, y=corners.centre_y))


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("points"), np.full((512, 1024, 3), 236, np.uint8)
    for cell in CELLS:
        cv2.circle(pixels, (cell.x, cell.y), 9, (90, 50, 130), -1)
    write_annotations(folder / "s.geojson", CELLS)
    return write_tiff(folder / "s.tif", pixels)


def expected_pixels(slide, x, y):
    region = openslide.OpenSlide(slide).read_region((x, y), 0, (SIDE, SIDE))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB"))


@pytest.mark.parametrize("mpp", [0.5, 1])
def test_tiles_at_any_points_get_their_pixels_labels_and_rows(slide, tmp_path, mpp):
    size = int(SIDE * 0.5 / mpp)
    options = {"mpp": mpp, "size": size, "annotations": slide.with_suffix(".geojson")}
    tiled = tile_slides([slide], tmp_path, locator=AtPoints(POINTS), **options)
    tiles = read_csv(tiled.manifest)
    assert tiles[["centre_x", "centre_y", "label", "x", "y", "extent"]].to_numpy().tolist() == [
        [c.x, c.y, c.label, c.x - 48, c.y - 48, SIDE] for c in sorted(CELLS, key=lambda cell: cell.y)
    ]
    for tile in tiles.itertuples():
        expected = cv2.resize(
            expected_pixels(slide, tile.x, tile.y), (size, size), interpolation=cv2.INTER_AREA
        )
        assert np.array_equal(Image.open(tmp_path / tile.path), expected)
    assert tiled.summary.loc[0, ["kept", "empty", "labelled"]].tolist() == [4, 1, 4]
    overview = np.asarray(Image.open(tmp_path / "overviews/s.jpg"), int)[36:]
    tinted = [overview[y + 20, x + 20, 1] - overview[y + 20, x + 20, 0] > 30 for x, y in POINTS]
    assert tinted == [True, True, True, True, False]


def test_a_folder_resumes_with_its_own_locator_only(slide, tmp_path):
    options = {"size": SIDE, "locator": AtPoints(POINTS)}
    first = tile_slides([slide], tmp_path, annotations=slide.with_suffix(".geojson"), **options).tiles
    (tmp_path / first.path[0]).unlink()
    assert tile_slides([slide], tmp_path, **options).tiles.equals(first)
    with pytest.raises(UserError, match="locator is points, not None"):
        tile_slides([slide], tmp_path, size=SIDE)


def test_screening_gets_the_located_tiles_in_their_order(slide):
    (measured,), _ = measure_slides([slide], {}, None)
    with (
        open_pass(measured, Tiling(size=SIDE), locator=AtPoints(POINTS)) as run,
        run.tiles(lambda x, y, pixels: pixels) as tiles,
    ):
        found = list(tiles)
    assert [(tile.row["centre_x"], tile.row["centre_y"]) for tile in found] == POINTS[:4]
    assert all(np.array_equal(tile.product, expected_pixels(slide, tile.x, tile.y)) for tile in found)


def test_black_filling_just_beside_a_located_tile_is_known(tmp_path):
    pixels = np.full((512, 1024, 3), 236, np.uint8)
    pixels[:, 700:] = 0
    (measured,), _ = measure_slides([write_tiff(tmp_path / "s.tif", pixels)], {}, None)
    with open_pass(measured, Tiling(size=SIDE), locator=AtPoints([(651, 205)])) as run:
        assert run.survey.near_filling(603, 157) and not run.survey.near_filling(301, -20)


def test_a_position_is_given_once(slide, tmp_path):
    with pytest.raises(ValueError, match="each position once"):
        tile_slides([slide], tmp_path, locator=AtPoints([POINTS[0]] * 2))


def test_light_modules_do_not_load_their_whole_package():
    program = (
        "import sys, tfcyto.ingest.tiling.scale, tfcyto.ingest.slicing.decoders;"
        "print(*sorted({'openslide', 'shapely', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
