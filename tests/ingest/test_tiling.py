import shutil

import cv2
import filelock
import numpy as np
import openslide
import pytest
from openslide.deepzoom import DeepZoomGenerator
from PIL import Image

from tests.ingest.builders import read_csv, spoil_last_tiles, unscan, write_leica, write_tiff
from tfcyto.errors import UserError
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.tile_reader import TileReader
from tfcyto.synthetic.slides import PlantedCell, write_annotations, write_slide

COLOURS = {"red": (190, 70, 70), "blue": (70, 70, 190)}


def glass(width, height, level=236):
    noise = np.random.default_rng(0).integers(-3, 4, (height, width, 1), np.int8)
    return np.repeat(level + noise.astype(np.int16), 3, axis=2).astype(np.uint8)


def holding(tiles, x, y):
    return tiles[
        (tiles.x <= x) & (x < tiles.x + tiles.extent) & (tiles.y <= y) & (y < tiles.y + tiles.extent)
    ]


def test_native_tiles_of_a_real_slide_are_openslides_pixels(shared, tmp_path):
    path = shared / "data/formats/slides/cmu_small_region.svs"
    tiles, slide = tile_slides([path], tmp_path / "out").tiles, openslide.OpenSlide(path)
    assert len(tiles) > 50 and 0 < tiles.crowded.sum() < len(tiles)
    for tile in tiles.itertuples():
        expected = slide.read_region((tile.x, tile.y), 0, (256, 256)).convert("RGB")
        assert np.array_equal(Image.open(tmp_path / "out" / tile.path), expected)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Bare 7 µm nuclei, on a slide with offset bounds, an unscanned gap and a downsample of 4.008."""
    folder, rng, offset = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0), (1500, 700)
    pixels, cells = glass(4008, 3607), []
    for x in range(10, 3980, 290):
        for y in range(10, 3580, 290):
            x1, y1 = (rng.integers(30, size=2) + np.array([x, y])).tolist()
            cells.append(PlantedCell(5000 + x1, y1, "red" if x < 2000 else "blue"))
            cv2.circle(pixels, (x1, y1), 7, COLOURS[cells[-1].label], -1)
    areas = {offset: glass(4008, 3607), (6500, 700): pixels}
    path = write_leica(folder / "s.scn", (12_000, 6000), areas, [(1000, 900), (250, 225)])
    write_annotations(folder / "s.geojson", cells)
    slide = openslide.OpenSlide(path)
    assert slide.properties["openslide.bounds-x"] == "1500" and 4.005 < slide.level_downsamples[1] < 4.01
    assert slide.read_region((6000, 900), 0, (1, 1)).getpixel((0, 0))[3] == 0
    return path, [PlantedCell(c.x + offset[0], c.y + offset[1], c.label) for c in cells]


@pytest.mark.parametrize(("mpp", "size"), [(0.5, 256), (0.8, 128), (2, 64)])
def test_planted_cells_land_in_the_right_tiles_with_the_right_labels(awkward, tmp_path, mpp, size):
    path, cells = awkward
    tiles = tile_slides([path], tmp_path, mpp=mpp, size=size, annotations=path.with_suffix(".geojson")).tiles
    found = [(cell, tile) for cell in cells for tile in holding(tiles, cell.x, cell.y).itertuples()]
    assert len({cell for cell, _ in found}) >= 0.99 * len(cells)
    for cell, tile in found:
        pixels = np.asarray(Image.open(tmp_path / tile.path), int)
        # A smaller level places things to within a pixel or two.
        row, column = (
            (at - start) * size // tile.extent for at, start in ((cell.y, tile.y), (cell.x, tile.x))
        )
        near = pixels[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3].reshape(-1, 3)
        red, green, blue = near[near[:, 1].argmin()]
        assert tile.label == cell.label == ("red" if red > blue else "blue") and green < 170
    assert tiles.x.min() > 6500 - 256, "neither glass nor the unscanned part gives tiles"
    assert set(tiles.mpp) == {mpp}


def test_unscanned_areas_are_white_not_black(tmp_path):
    pixels = glass(1200, 800)
    cv2.circle(pixels, (100, 100), 12, COLOURS["red"], -1)
    unscan(write_tiff(tmp_path / "s.tif", pixels), column=1)
    (tile,) = tile_slides([tmp_path / "s.tif"], tmp_path / "out", size=400).tiles.itertuples()
    assert (np.asarray(Image.open(tmp_path / "out" / tile.path))[:, 256:] == 255).all()


@pytest.mark.parametrize("level", [205, 236, 252])
def test_tiles_are_judged_against_the_slides_own_glass(tmp_path, level):
    pixels = glass(1280, 512, level)
    cv2.circle(pixels, (128, 128), 7, COLOURS["blue"], -1)
    cv2.circle(pixels, (384, 128), 40, (level - 40, level - 10, level), -1)  # a pale cell with no nucleus
    cv2.circle(pixels, (640, 128), 30, COLOURS["blue"], -1)
    pixels[:256, 512:768] = cv2.GaussianBlur(pixels[:256, 512:768], (0, 0), 8)
    pixels[:256, 768:1024] = np.kron(
        np.random.default_rng(0).integers(40, 160, (16, 16, 3)), np.ones((16, 16, 1))
    )
    pixels[256:, 700:] = 255  # a scanner's filling
    tiled = tile_slides([write_tiff(tmp_path / "s.tif", pixels)], tmp_path / "out")
    assert tiled.tiles[["x", "y", "crowded"]].to_numpy().tolist() == [[0, 0, 0], [256, 0, 0], [768, 0, 1]]
    assert tiled.summary.loc[0, ["kept", "crowded", "blurred", "empty"]].tolist() == [3, 1, 1, 6]
    red, green, blue = Image.open(tmp_path / "out/overviews/s.jpg").getpixel((530, 60))
    assert red > green > blue, "the blurred tile is orange"


def test_glass_is_not_read_in_full(tmp_path, monkeypatch):
    cells = write_slide(tmp_path / "s.svs", 0, 5, 0, (20_000, 20_000))
    reads, read = [], TileReader.read
    monkeypatch.setattr(TileReader, "read", lambda *arguments: reads.append(1) or read(*arguments))
    tiles = tile_slides([tmp_path / "s.svs"], tmp_path / "out").tiles
    assert all(len(holding(tiles, cell.x, cell.y)) for cell in cells) and len(reads) <= 4 * len(cells)


def test_three_ways_to_give_a_scale_agree_with_deepzoom(two_slides, tmp_path):
    path = two_slides[0] / "A1.svs"
    zoom = DeepZoomGenerator(openslide.OpenSlide(path), 256, 0)
    ways = {"mpp": 1, "magnification": 10, "deepzoom_level": zoom.level_count - 2}
    tiles = [tile_slides([path], tmp_path / way, **{way: value}).tiles for way, value in ways.items()]
    assert tiles[0].equals(tiles[1]) and tiles[0].equals(tiles[2])
    ours = np.asarray(Image.open(tmp_path / "mpp" / tiles[0].path[0]), int)
    assert np.abs(ours - zoom.get_tile(zoom.level_count - 2, (tiles[0].x[0] // 512, 0))).mean() < 1


def test_scales_are_never_mixed(tfcyto, two_slides, tmp_path):
    first = two_slides[0] / "A1.svs"
    larger = write_tiff(tmp_path / "large.tif", glass(1100, 256))
    assert (
        "means different scales"
        in tfcyto("tile", first, larger, "--deepzoom-level", 9, "--out", tmp_path / "a", status=2).output
    )
    assert "too coarse" in tfcyto("tile", first, "--mpp", 0.25, "--out", tmp_path / "a", status=2).output
    tfcyto("tile", first, "--out", tmp_path / "a")
    assert (
        "mpp is 0.5, not 1.0" in tfcyto("tile", larger, "--mpp", 1, "--out", tmp_path / "a", status=2).output
    )


@pytest.mark.parametrize("claimed", [None, 352.8])
def test_a_slide_with_no_believable_scale_stops_the_run_until_it_is_given(
    tfcyto, two_slides, tmp_path, claimed
):
    pixels = glass(1024, 512)
    cv2.circle(pixels, (700, 100), 20, COLOURS["red"], -1)
    command = (
        "tile",
        two_slides[0] / "A1.svs",
        write_tiff(tmp_path / "b.tif", pixels, claimed),
        "--out",
        tmp_path / "o",
    )
    assert "--slide-mpp" in tfcyto(*command, status=2).output and not (tmp_path / "o").exists()
    tfcyto(*command, "--slide-mpp", 0.25)
    assert read_csv(tmp_path / "o/manifest.csv").groupby("slide").extent.max().to_dict() == {
        "A1": 256,
        "b": 512,
    }


def test_overlap_jpeg_and_preview(tfcyto, two_slides, tmp_path):
    command = ("tile", two_slides[0] / "A1.svs", "--out", tmp_path)
    picture = Image.open(tfcyto(*command, "--preview").stdout.strip())
    assert np.asarray(picture)[36 + 128, 12 + 128].max() < 215, "a cell is in the middle of the first panel"
    tfcyto(*command, "--overlap", 64, "--format", "jpeg")
    tiles = read_csv(tmp_path / "manifest.csv")
    assert set(tiles.x) <= {0, 192, 384, 576, 768} and Image.open(tmp_path / tiles.path[0]).format == "JPEG"
    assert "patient" not in tiles and set(tiles.label) == {""}


def test_damaged_slides_are_reported_the_rest_go_on_and_a_second_run_resumes(tfcyto, two_slides, tmp_path):
    slides = shutil.copytree(two_slides[0], tmp_path / "slides")
    spoil_last_tiles(slides / "007.svs")
    (slides / "cut.svs").write_bytes(b"II*\0")
    result = tfcyto("tile", slides, "--out", tmp_path / "out", status=1)
    assert "007.svs is damaged" in result.stderr and "cut.svs is damaged" in result.stderr
    before = read_csv(tmp_path / "out/manifest.csv")
    assert set(before.slide) == {"A1"} and len(list(tmp_path.rglob("*.png"))) == len(before)
    written = (tmp_path / "out" / before.path[0]).stat().st_mtime_ns
    tfcyto("tile", two_slides[0], "--out", tmp_path / "out")
    assert (tmp_path / "out" / before.path[0]).stat().st_mtime_ns == written
    (tmp_path / "out" / before.path[0]).unlink()
    assert (
        "007: " in tfcyto("tile", two_slides[0], "--out", tmp_path / "out").stderr.split(", cut earlier")[0]
    )
    assert (tmp_path / "out" / before.path[0]).exists()
    tfcyto("tile", two_slides[0], "--out", tmp_path / "fresh", "--workers", 1)
    assert (tmp_path / "out/manifest.csv").read_text() == (tmp_path / "fresh/manifest.csv").read_text()


def test_nothing_of_the_users_is_replaced(two_slides, tmp_path):
    folder, out = two_slides[0], tmp_path / "out"
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="already exists"):
        tile_slides([folder], tmp_path)
    manifest = tile_slides([folder / "A1.svs"], out).manifest
    with filelock.FileLock(out / ".lock"), pytest.raises(UserError, match="Another tfcyto"):
        tile_slides([folder], out)
    with pytest.raises(UserError, match="another slide called A1"):
        tile_slides([shutil.copy(folder / "007.svs", tmp_path / "A1.svs")], out)
    with pytest.raises(UserError, match="the same name"):
        tile_slides([folder, tmp_path / "A1.svs"], out)
    manifest.write_text(edited := manifest.read_text().replace(".png,,", ".png,mine,"))
    with pytest.raises(UserError, match="has been edited"):
        tile_slides([folder], out)
    assert manifest.read_text() == edited


def test_a_slide_with_no_cells_is_not_silent(tfcyto, tmp_path):
    result = tfcyto(
        "tile", write_tiff(tmp_path / "s.tif", glass(600, 600)), "--out", tmp_path / "out", status=1
    )
    assert "s gave no tiles: 9 are empty" in result.stderr


def test_a_slides_label_reaches_its_tiles_only_on_request(tfcyto, two_slides, tmp_path):
    table = tmp_path / "slides.csv"
    table.write_text(
        "Cohort\n\nSlide ID;Patient ID;Site;Diagnosis;Sex\nC:\\scans\\a1.SVS;01;North;cancer;f\n007;NA;North;normal;m\n"
    )
    command = ("tile", two_slides[0], "--out", tmp_path / "out", "--slides", table)
    tfcyto(*command, "--keep", "sex")
    rows = read_csv(tmp_path / "out/manifest.csv")[
        ["slide", "patient", "site", "slide_label", "Sex", "label"]
    ]
    assert set(map(tuple, rows.to_numpy())) == {
        ("007", "NA", "North", "normal", "m", ""),
        ("A1", "01", "North", "cancer", "f", ""),
    }
    tfcyto(*command, "--from-slide", "Normal")
    assert read_csv(tmp_path / "out/manifest.csv").groupby("slide").label.max().to_dict() == {
        "007": "normal",
        "A1": "",
    }
    assert "Did you mean 'normal'" in tfcyto(*command, "--from-slide", "nromal", status=2).output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slide,patient\nA1,p\n7,q\n", "Leading zeros"),
        ("slide,patient\nA1,p\n007,q\na1.svs,r\n", "disagree about A1"),
        ("slide,mpp\nA1,40\n007,\n", "slide_mpp of A1 is '40'"),
        ("patient\np\n", "no column 'slide'"),
    ],
)
def test_a_bad_slides_table_is_refused(two_slides, tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        tile_slides([two_slides[0]], tmp_path / "out", slides_table=tmp_path / "t.csv")
