import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from tests.ingest.builders import smear, write_tiff
from tfcyto.errors import UserError
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.cut_slides import cut_slide

FIELD = smear(512, 256)
SHOTS = ["IMG_0001.png", "IMG_0002.png"]


def save(path, pixels=FIELD, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def pixels_of(tiled):
    return [np.asarray(Image.open(tiled.manifest.parent / path)) for path in tiled.tiles.path]


@pytest.fixture
def photos(tmp_path):
    """Two slides, each in a folder, with the same file names."""
    for seed, name in enumerate(f"{slide}/{shot}" for slide in ("S1", "S2") for shot in SHOTS):
        save(tmp_path / "photos" / name, smear(512, 256, seed))
    return tmp_path / "photos"


def cut(source, table=None, **options):
    options = {"slide_mpp": 0.5, "slides_table": table and pd.DataFrame(table)} | options
    return tile_slides(source, source.parent / "out", **options)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("a.png", FIELD),
        ("a.BMP", FIELD),
        ("a.tif", FIELD),
        ("a.png", np.dstack([FIELD, np.full(FIELD.shape[:2], 255, np.uint8)])),
        ("twelve-bits.tiff", np.round(FIELD * (4095 / 255)).astype(np.uint16)),
        ("grey.png", FIELD[..., 1]),
    ],
)
def test_a_photograph_gives_its_own_pixels(tmp_path, name, stored):
    if stored.dtype == np.uint16:
        tifffile.imwrite(tmp_path / name, stored)
    else:
        save(tmp_path / name, stored, dpi=(2400, 2400))
    with pytest.raises(UserError, match="--slide-mpp"):
        cut(tmp_path / name, slide_mpp=None)
    expected = FIELD[..., [1, 1, 1]] if stored.ndim == 2 else FIELD
    assert np.array_equal(np.hstack(pixels_of(cut(tmp_path / name))), expected)


def test_a_small_photograph_is_filled_out_with_its_glass(tmp_path):
    (tile,) = pixels_of(cut(save(tmp_path / "a.png", FIELD[:220, :230])))
    assert np.array_equal(tile[:220, :230], FIELD[:220, :230]) and (tile[220:] == 236).all()


def test_a_vignette_is_not_taken_for_cells(tmp_path):
    field = np.zeros((768, 1024), np.float32)
    cv2.circle(field, (512, 384), 400, 1, -1)
    pixels = np.full((768, 1024, 3), 220, np.uint8)
    cv2.circle(pixels, (400, 400), 10, (90, 50, 130), -1)
    noise = np.random.default_rng(0).integers(14, 22, pixels.shape)
    pixels = np.maximum(pixels * cv2.GaussianBlur(field, (0, 0), 3)[..., None], noise).astype(np.uint8)
    assert cut(save(tmp_path / "a.jpg", pixels)).tiles[["x", "y"]].to_numpy().tolist() == [[256, 256]]


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("obeys_tag", [True, False])
def test_points_follow_a_photograph_that_its_tag_turns(tmp_path, printed, orientation, obeys_tag):
    pixels, exif = np.full((200, 300, 3), 236, np.uint8), Image.Exif()
    cv2.circle(pixels, (70, 40), 9, (90, 50, 130), -1)
    exif[ExifTags.Base.Orientation] = orientation
    path = save(tmp_path / "a.jpg", pixels, exif=exif)
    y, x = np.argwhere(np.asarray(ImageOps.exif_transpose(Image.open(path)))[..., 1] < 100).mean(axis=0)
    marked = {"x": [x], "y": [y]} if obeys_tag else {"x": [70], "y": [40]}
    tiled = cut(path, at_points=True, annotations=pd.DataFrame(marked).assign(label="cell"))
    assert np.allclose(tiled.tiles[["centre_x", "centre_y"]], [[x, y]], atol=1.5)
    assert ("turned with it" in printed.readouterr().err) != obeys_tag


@pytest.mark.parametrize(
    "table",
    [
        {"slide": ["S1", "S2"], "patient": ["P1", "P2"]},
        {"slide": ["S1", "S2"], "Folder": ["photos/S1", "S2"], "patient": ["P1", "P2"]},
        {"slide": ["S1", "s1", "S2", "S2"], "photograph": SHOTS * 2, "patient": ["P1", "P1", "P2", "P2"]},
        {
            "slide": ["S1", "S1", "S2", "S2"],
            "File": ["S1/IMG_0001", r"C:\lab\S1\IMG_0002.png", "S2/IMG_0001.png", "photos/S2/img_0002"],
            "patient": ["P1", "P1", "P2", "P2"],
        },
    ],
)
def test_the_table_joins_photographs(photos, table):
    tiled = cut(photos, table)
    assert tiled.tiles.groupby(["slide", "patient"]).size().to_dict() == {("S1", "P1"): 4, ("S2", "P2"): 4}
    for row, tile in zip(tiled.tiles.itertuples(), pixels_of(tiled), strict=True):
        source = np.asarray(Image.open(photos / row.slide / f"{row.photograph}.png"))
        assert np.array_equal(tile, source[:, row.x : row.x + 256])
    slide = cut_slide((tiled.manifest.parent / tiled.tiles.path[0]).parent)
    assert len(slide.files) == 4 and list(slide.sources.values()) == [photos / "S1" / each for each in SHOTS]


def test_each_photograph_is_a_slide_until_joined_and_is_never_listed_twice(photos):
    assert set(cut(photos).tiles.slide) == {"S1/IMG_0001", "S1/IMG_0002", "S2/IMG_0001", "S2/IMG_0002"}
    with pytest.raises(UserError, match="already holds its tiles"):
        cut(photos, {"slide": ["S1", "S2"]})


def test_a_row_for_another_folder_never_takes_a_photograph(photos):
    rows = {"slide": ["B", "B"], "photograph": [f"S2/{shot}" for shot in SHOTS], "patient": "P2"}
    with pytest.raises(UserError, match="no row for 2 slides"):
        cut(photos / "S1", rows)


def test_a_joined_slide_resumes_grows_and_keeps_its_labels(photos):
    table = {"slide": ["S1", "S2"], "patient": ["P1", "P2"]}
    cut(photos, table)
    points = pd.DataFrame({"slide": ["S2"], "photograph": "IMG_0002", "x": 300, "y": 10, "label": "abnormal"})
    with pytest.raises(UserError, match="Add a `photograph` column"):
        cut(photos, annotations=points.drop(columns="photograph"))
    with pytest.warns(match="has no point on"):
        assert len(cut(photos, slide_mpp=None, annotations=points).tiles) == 8
    save(photos / "S2/IMG_0000.png", smear(512, 256, 9))
    tiles = cut(photos, table).tiles
    labelled = tiles[tiles.label != ""][["slide", "photograph", "x", "patient"]]
    assert len(tiles) == 10 and labelled.to_numpy().tolist() == [["S2", "IMG_0002", 256, "P2"]]
    (photos / "S2/IMG_0001.png").unlink()
    with pytest.raises(UserError, match="not part of S2 now: IMG_0001"):
        cut(photos, table)


def test_photographs_of_one_slide_may_differ_in_scale_and_a_missing_one_is_named(photos):
    rows = {"slide": "A", "photograph": [*SHOTS, "lost.png"], "slide_mpp": [0.5, 0.25, 0.5]}
    with pytest.warns(match="not complete: lost.png"):
        tiles = cut(photos / "S1", rows, slide_mpp=None).tiles
    assert tiles.extent.tolist() == [256, 256, 512]


def test_one_damaged_photograph_fails_its_slide(photos, printed):
    (photos / "S1/IMG_0002.png").write_bytes((photos / "S1/IMG_0002.png").read_bytes()[:200])
    tiled = cut(photos, {"slide": ["S1", "S2"]})
    assert set(tiled.tiles.slide) == {"S2"} and "IMG_0002.png cannot be read" in tiled.failed["S1"]


def test_pictures_beside_slides_and_our_own_pictures_are_not_photographs(tmp_path, printed):
    save(tmp_path / "in/label.jpg")
    for _ in range(2):
        assert set(tile_slides(tmp_path / "in", tmp_path / "in/out", slide_mpp=0.5).tiles.slide) == {"label"}
    write_tiff(tmp_path / "in/s.tif", smear())
    assert set(cut(tmp_path / "in").tiles.slide) == {"s"}
    assert "beside whole slides" in printed.readouterr().err
