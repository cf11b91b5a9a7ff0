import json

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy.spatial.distance import cdist

from tests.ingest.builders import write_tiff
from tfcyto.errors import UserError
from tfcyto.ingest.nuclei.detector import load_detector
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.annotations import Annotation
from tfcyto.ingest.tiling.cell_locators import CellLocator
from tfcyto.ingest.tiling.claims import claim_cells
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.nucleus_search import NucleusSearch
from tfcyto.ingest.tiling.scale import Tiling
from tfcyto.ingest.tiling.slide_pass import open_pass
from tfcyto.synthetic.slides import write_slide

CENTRES = ["centre_x", "centre_y"]


class DarkSpots:
    """A detector that is exact on dark discs. It counts the pixels that it is shown."""

    mpp, margin, fingerprint, data = 0.75, 16, "spots", b"spots"

    def __init__(self):
        self.shown = []

    def find(self, rgb):
        self.shown.append(rgb[..., 0].size)
        centres = cv2.connectedComponentsWithStats((rgb[..., 1] < 130).astype(np.uint8))[3][1:]
        return np.column_stack([centres + 0.5, np.full(len(centres), 0.9)]).astype(np.float32)


def with_discs(width, height, points, radius=8):
    pixels = np.full((height, width, 3), 236, np.uint8)
    for point in np.asarray(points).tolist():
        cv2.circle(pixels, point, radius, (90, 50, 130), -1)
    return pixels


def search(path, detector, region):
    (slide,), _ = measure_slides([path], {}, None)
    with open_pass(slide, Tiling(size=96)) as run:
        return NucleusSearch(detector, run.reader, run.survey).run("s", 1, region)[:, :2]


@pytest.mark.parametrize(("seed", "mpp"), [(0, 0.5), (1, 0.23), (2, 0.37), (3, 0.8)])
def test_each_nucleus_is_found_once_whatever_the_size_of_the_regions(tmp_path, seed, mpp):
    rng, lattice = np.random.default_rng(seed), np.mgrid[24:1000:48, 24:700:48].reshape(2, -1).T
    points = lattice + rng.choice([-24, 0, 5], 2) + rng.integers(-1, 2, lattice.shape)
    points = points[(rng.random(len(points)) < 0.3) & (points > 8).all(axis=1)]
    path = write_tiff(tmp_path / "s.tif", with_discs(1030, 730, points), mpp)
    for region in (2, 7, 56):
        found = search(path, DarkSpots(), region)
        assert len(found) == len(points) and cdist(points + 0.5, found).min(axis=1).max() < 2


def test_bare_glass_is_not_searched(tmp_path):
    path, detector = (
        write_tiff(tmp_path / "s.tif", with_discs(3000, 2000, [(90, 70), (999, 950)])),
        DarkSpots(),
    )
    assert len(search(path, detector, 24)) == 2
    assert sum(detector.shown) < 0.05 * 3000 * 2000 * (0.5 / 0.75) ** 2


def test_the_shipped_detector_cuts_labels_and_stays_with_its_folder(tmp_path, printed):
    cells = pd.DataFrame(write_slide(tmp_path / "s.svs", 1, 6, 0, (1024, 768))).assign(label=list("aabbcc"))
    on_glass = pd.DataFrame({"x": [3], "y": [3], "label": "abnormal"})
    marks = pd.concat([cells, on_glass]).assign(slide="s")
    tiled = tile_slides(tmp_path / "s.svs", tmp_path / "out", cells=True, annotations=marks)
    tiles = tiled.tiles
    distances = cdist(cells[["x", "y"]], tiles[CENTRES])
    assert len(tiles) == 6 and distances.min(axis=1).max() < 10 and tiles.detection.between(0, 1).all()
    assert tiles.label[distances.argmin(axis=1)].tolist() == cells.label.tolist()
    assert tiled.unmatched.to_numpy().tolist() == [["s", 3, 3, "abnormal"]]
    assert "No cell was cut for 1 mark (abnormal 1)" in printed.readouterr().err
    assert (tmp_path / "out/detector.safetensors").read_bytes() == load_detector().data
    again = tile_slides(tmp_path / "s.svs", tmp_path / "out", cells=True)
    assert again.tiles.equals(tiles) and again.unmatched.equals(tiled.unmatched)
    with pytest.raises(UserError, match="locator is cells"):
        tile_slides(tmp_path / "s.svs", tmp_path / "out", size=96)
    in_pieces = search(tmp_path / "s.svs", load_detector(), 4)
    assert len(in_pieces) == 6 and cdist(in_pieces, tiles[CENTRES]).min(axis=1).max() < 2


def test_a_blurred_cell_is_counted_and_reported(tmp_path):
    pixels = with_discs(512, 256, [(100, 100), (400, 100)], 14)
    pixels[:, 256:] = cv2.GaussianBlur(pixels[:, 256:], (0, 0), 8)
    path = write_tiff(tmp_path / "s.tif", pixels)
    with pytest.warns(match="Dropped 1 blurred cell"):
        tiled = tile_slides(path, tmp_path / "out", size=96, locator=CellLocator(DarkSpots()))
    assert tiled.summary.loc[0, ["kept", "blurred"]].tolist() == [1, 1]


def test_photographs_with_no_nucleus_or_no_mark_do_not_stop_their_slide(tmp_path, printed):
    (tmp_path / "S").mkdir()
    for name, points in (("a", []), ("b", [(50, 60)]), ("c", [(70, 80)]), ("d", [])):
        Image.fromarray(with_discs(200, 150, points)).save(tmp_path / f"S/{name}.png")
    marks = pd.DataFrame({"slide": ["a", "b"], "x": 50, "y": 60, "label": "x"})
    options = {"slide_mpp": 0.5, "slides_table": pd.DataFrame({"slide": ["S"]}), "annotations": marks}
    tiled = tile_slides(tmp_path / "S", tmp_path / "out", locator=CellLocator(DarkSpots()), **options)
    assert tiled.tiles[["photograph", "label"]].to_numpy().tolist() == [["b", "x"], ["c", ""]]
    assert tiled.unmatched.to_numpy().tolist() == [["S", "a", 50, 60, "x"]]


def test_a_point_marks_one_cell_and_an_outline_those_inside_it():
    centres = np.array([[10, 10], [16, 10], [100, 100], [200, 10], [230, 10], [300, 300]], float)
    marks = [
        Annotation("a", shapely.MultiPoint([(14, 10), (111, 100)])),
        Annotation("b", shapely.box(190, 0, 229, 20)),
        Annotation("a", shapely.Point(300, 301)),
        Annotation("b", shapely.Point(300, 301)),
    ]
    claims = claim_cells(centres, 0.5, marks, [shapely.box(225, 0, 240, 20)])
    assert claims.labels == {1: ["a"], 3: ["b"], 5: ["a", "b"]} and claims.ignored.tolist() == [4]
    assert [each.geometry for each in claims.missed] == [shapely.Point(111, 100)]


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(with_discs(400, 300, [(100, 100), (106, 100), (10, 290)])).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def at_points(photo, annotations):
    return tile_slides(
        photo, photo.parent / "out", slide_mpp=0.5, at_points=True, annotations=annotations
    ).tiles


def test_every_marked_point_gets_its_crop_and_new_points_are_cut(photo):
    table = photo.with_name("points.csv")
    table.write_text("Slide;X;Y;Class\na.png;100,2;100;x\nA;106;100;y\na;300;200;x\na;10;290;\na;900;9;x\n")
    with pytest.warns() as warned:
        tiles = at_points(photo, table)
    assert any("1 point outside" in str(each.message) for each in warned)
    rows = [[100, 100, "x"], [106, 100, "y"], [300, 200, "x"], [10, 290, ""]]
    assert tiles[[*CENTRES, "label"]].to_numpy().tolist() == rows
    padded = np.pad(np.asarray(Image.open(photo)), ((48, 48), (48, 48), (0, 0)), constant_values=236)
    for x, y, path in tiles[[*CENTRES, "path"]].to_numpy():
        assert np.array_equal(Image.open(photo.parent / "out" / path), padded[y : y + 96, x : x + 96])
    (photo.parent / "out" / tiles.path[0]).unlink()
    with pytest.warns(match="No cell was cut"):
        assert at_points(photo, None).equals(tiles)
    table.write_text("slide,x,y,label\na,50,60,z\n")
    assert at_points(photo, table)[[*CENTRES, "label"]].to_numpy().tolist() == [[50, 60, "z"]]


def test_outlines_of_cells_that_overlap_keep_their_own_labels(photo):
    features = [
        {
            "geometry": shapely.Point(x, 100).buffer(20).__geo_interface__,
            "properties": {"classification": name},
        }
        for x, name in ((100, "x"), (106, "y"))
    ]
    photo.with_suffix(".geojson").write_text(json.dumps(features))
    assert at_points(photo, photo.parent)[["centre_x", "label"]].to_numpy().tolist() == [
        [100, "x"],
        [106, "y"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,x,y\na,12,left\n", "row 2: y is 'left'"),
        ("slide,x,y\na,,5\n", "row 2: x is ''"),
        ('slide,x,y\na,"1,234",5\n', "thousands or decimals"),
        ("slide,x,y\na,1.234,5\na,987,5\n", "thousands or decimals"),
        ("slide,x,z\na,1,5\n", "no column 'y'"),
        ("slide,x,y\nb,1,5\n", "names a slide that you gave"),
        ("slide,x,y\n", "no rows"),
    ],
)
def test_a_bad_table_of_points_is_explained(photo, text, message):
    photo.with_name("points.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        at_points(photo, photo.with_name("points.csv"))
