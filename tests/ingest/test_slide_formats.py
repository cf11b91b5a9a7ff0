import json
import signal
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.ingest.builders import phantom, smear, write_dicom, write_dicom_slide, write_leica, write_tiff
from tfcyto.ingest.tiling import tile_slides
from tfcyto.ingest.tiling.measuring import measure_slides
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.ingest.tiling.slides import find_slides, holds_slides

SHARP = smear()
SOFT = cv2.GaussianBlur(SHARP, (0, 0), 3)
# Each third of the slide is sharp in another plane.
PLANES = np.stack([np.where(np.arange(768)[:, None] // 256 == n, SHARP, SOFT) for n in range(3)])
CHANNELS = np.moveaxis(SHARP, 2, 0)
TILED = {"tile": (128, 160), "resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
GREY = {"photometric": "minisblack"}


def mosaic(path, **options):
    """The slide, put together again from its tiles."""
    out = path.parent / "out"
    whole = np.zeros_like(SHARP)
    for tile in tile_slides([path], out, **options).tiles.itertuples():
        whole[tile.y : tile.y + 256, tile.x : tile.x + 256] = Image.open(out / tile.path)
    return whole


def ome(axes, **more):
    return {"ome": True, "metadata": {"axes": axes, **more}}


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (PLANES, {"photometric": "rgb", **ome("ZYXS")}),
        (PLANES, {"photometric": "rgb", "metadata": None}),
        (PLANES, {"photometric": "rgb", "volumetric": True, "tile": (1, 128, 128)}),
        (np.moveaxis(PLANES, 3, 1), {"photometric": "rgb", "planarconfig": "separate", **ome("ZSYX")}),
        (np.moveaxis(PLANES, 3, 1), GREY | ome("ZCYX")),
        (np.moveaxis(PLANES, 3, 0), GREY | ome("CZYX")),
        (CHANNELS, GREY | {"metadata": {"axes": "CYX"}}),
        (CHANNELS[::-1], GREY | ome("CYX", Channel={"Name": ["Blue", "Green", "Red"]})),
        (CHANNELS[[1, 2, 0]], GREY | ome("CYX", Channel={"Color": [0xFF00FF, 0xFFFF, -16776961]})),
        (np.round(SHARP * (4095 / 255)).astype(np.uint16), {}),
        (SHARP * np.uint16(257), {}),
        (SHARP, {"compression": "webp", "compressionargs": {"lossless": True}}),
        (SHARP, {"compression": 33005, "compressionargs": {"reversible": True}}),
    ],
)
def test_however_a_tiff_is_stored_its_tiles_have_all_colours_and_the_sharpest_plane(
    tmp_path, stored, options
):
    tifffile.imwrite(tmp_path / "s.tif", stored, **TILED | options)
    assert np.array_equal(mosaic(tmp_path / "s.tif"), SHARP)


def test_an_aperio_stack_with_a_cell_in_only_one_plane(tmp_path):
    planes = PLANES.copy()
    planes[:2, :, 512:] = 236
    with tifffile.TiffWriter(tmp_path / "s.svs") as tiff:
        common = {"description": "Aperio Image Library\n768x512|MPP = 0.5", "metadata": None}
        for step, plane in [(step, plane) for step in (1, 16) for plane in range(3)]:
            tiff.write(planes[plane, ::step, ::step], tile=(128, 128), compression="jpeg", **common)
            if (step, plane) == (1, 0):
                tiff.write(SOFT[::8, ::8], **common)
    found = mosaic(tmp_path / "s.svs").astype(int)
    assert np.abs(found - SHARP).mean() < 0.5 * np.abs(found - SOFT).mean() and found.min() > 0


@pytest.fixture(scope="module")
def noise_pyramid(tmp_path_factory):
    levels = [
        np.random.default_rng(n).integers(256, size=(2, 100 // n, 140 // n, 3), dtype=np.uint8)
        for n in (1, 2)
    ]
    path = tmp_path_factory.mktemp("ome") / "s.ome.tif"
    with tifffile.TiffWriter(path) as tiff:
        metadata = {"axes": "ZYXS", "PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25}
        tiff.write(levels[0], tile=(16, 32), subifds=1, metadata=metadata)
        tiff.write(levels[1], tile=(32, 16), subfiletype=1)
    return path, levels


@settings(max_examples=40)
@given(*[st.integers(0, 1)] * 2, *[st.integers(-40, 150)] * 2, *[st.integers(1, 80)] * 2)
def test_any_region_equals_a_slice_of_the_array(noise_pyramid, level, plane, x, y, width, height):
    path, levels = noise_pyramid
    opaque = np.pad(levels[level][plane], ((0, 0), (0, 0), (0, 1)), constant_values=255)
    expected = np.pad(opaque, ((40, 200), (40, 200), (0, 0)))[y + 40 :, x + 40 :][:height, :width]
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(level, x << level, y << level, width, height, plane), expected)
        assert slide.number("mpp-x") == slide.number("mpp-y") == 0.25


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (np.zeros((8000, 8000), np.uint8), {"tile": None, "compression": "zlib"}, "strips"),
        (SHARP.astype(np.float32), {"photometric": "rgb"}, "float32"),
        (CHANNELS, GREY | {"metadata": None}, "colours or focal planes"),
        (CHANNELS[:2], GREY | ome("CYX"), "2 channels"),
        (CHANNELS, GREY | ome("CYX", Channel={"Name": ["DAPI", "FITC", "Cy5"]}), "fluorescence"),
        (PLANES, {"photometric": "rgb", **ome("TYXS")}, "in time"),
        (np.stack([SHARP, smear(seed=1)]), {"metadata": None}, "different things"),
    ],
)
def test_a_sound_tiff_that_is_not_read_is_never_called_damaged(tmp_path, stored, options, message):
    tifffile.imwrite(tmp_path / "s.tif", stored, **TILED | options)
    measured, problems = measure_slides([tmp_path / "s.tif"], {}, None)
    assert not measured and message in problems["s"] and "is damaged" not in problems["s"]


def test_a_second_scanned_area_is_not_dropped_but_a_label_is(tmp_path):
    for name in ("label", "area 2"):
        with tifffile.TiffWriter(tmp_path / f"{name}.ome.tif") as tiff:
            for pixels, called in ((SOFT[:300, :300], name), (SHARP, "area 1")):
                tiff.write(pixels, tile=(128, 128), metadata={"Name": called, "PhysicalSizeX": 0.5})
    assert (
        "2 separate scanned areas" in measure_slides([tmp_path / "area 2.ome.tif"], {}, None)[1]["area 2.ome"]
    )
    assert np.array_equal(mosaic(tmp_path / "label.ome.tif"), SHARP)


@pytest.mark.parametrize("share", [0.001, 0.3, 0.9])
def test_a_stack_that_is_cut_short_is_damaged(tmp_path, share):
    path = tmp_path / "s.tif"
    tifffile.imwrite(path, PLANES, photometric="rgb", compression="zlib", **TILED, **ome("ZYXS"))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    write_tiff(tmp_path / "sound.tif", SHARP)
    assert "is damaged" in tile_slides([tmp_path], tmp_path / "out").failed["s"]


def test_planes_that_are_out_of_reach_are_reported(tmp_path, printed):
    path = write_leica(tmp_path / "s.scn", (2000, 2000), {(0, 0): SHARP}, [])
    described = tifffile.tiffcomment(path)
    level = '<dimension sizeX="768" sizeY="512" r="0" ifd="0"/>'
    tifffile.tiffcomment(path, described.replace(level, level + level.replace("ifd", 'z="1" ifd')))
    write_dicom_slide([tmp_path / "d/0.dcm"], SHARP, TotalPixelMatrixFocalPlanes=3)
    measured, problems = measure_slides(find_slides([tmp_path]), {}, None)
    assert [each.name for each in measured] == ["s"] and "has 2 focal planes" in printed.readouterr().err
    assert "several focal planes" in problems["d"]


def test_every_file_in_a_folder_is_read_or_named(tmp_path, printed):
    folder = tmp_path / "in"
    write_dicom_slide([folder / "c/IM0", folder / "c/IM1"], SHARP)
    write_dicom(folder / "ct", phantom(1))
    for name in ("a.tif", "b.qptiff", "bare"):
        write_tiff(folder / name, SHARP)
    for name in ("a.kfb", "d.kfb", "d.isyntax", "e.mrxs", "notes.txt", "thumb.jpg", "small.xyz"):
        (folder / name).write_bytes(b"placeholder")
    with (folder / "large.xyz").open("wb") as file:
        file.truncate(20_000_000)
    tiled = tile_slides([folder], tmp_path / "out")
    assert tiled.tiles.slide.value_counts().to_dict() == {"a": 6, "b": 6, "bare": 6, "c": 6}
    assert set(tiled.failed) == {"d.kfb", "d.isyntax", "e", "large"}
    said = printed.readouterr().err
    assert all(name in said for name in ("a.kfb", "notes.txt", "thumb.jpg", "small.xyz", "ct/IM0"))
    assert "is damaged" not in said and "KFBIO" in said


def test_what_screening_takes_for_slides(tmp_path):
    assert holds_slides(write_tiff(tmp_path / "one-level.tif", SHARP, None))
    assert holds_slides(write_tiff(tmp_path / "with-scale.tif", SHARP[:, :512]))
    (scanner := tmp_path / "scanner").mkdir()
    (scanner / "a.vsi").touch()
    assert holds_slides(scanner)
    write_tiff(scanner / "cell.tif", SHARP[:200, :200])
    tifffile.imwrite(scanner / "field.tif", SHARP)
    assert not holds_slides(scanner)


@pytest.mark.parametrize(
    ("slides", "names"),
    [
        ({"S1/": "H-1", "S2/": "H-2"}, ["S1", "S2"]),
        ({"a": "S1", "b": "S2"}, ["S1", "S2"]),
        ({"x/scan1/": "S1", "y/scan1/": "S2"}, ["S1", "S2"]),
        ({"1.2.840.1.5/": "S1", "1.2.840.1.6/": "S2"}, ["S1", "S2"]),
        ({"S1/DICOM/": "Unknown", "S2/DICOM/": ""}, ["S1", "S2"]),
        ({"a": "same", "b": "same"}, ["a0", "b0"]),
    ],
)
def test_a_dicom_slide_is_one_slide_with_its_own_name(tmp_path, slides, names):
    for start, container in slides.items():
        write_dicom_slide([tmp_path / f"in/{start}{level}" for level in (0, 1)], SHARP, container)
    for given_as in ([tmp_path / "in"], sorted(each for each in tmp_path.rglob("*") if each.is_file())):
        measured, _ = measure_slides(find_slides(given_as), {}, None)
        assert [(each.name, each.mpp) for each in measured] == [(name, 0.5) for name in names]


def test_a_dicom_slide_answers_to_its_other_names_and_is_never_cut_twice(tmp_path):
    write_dicom_slide([tmp_path / "scans/a.dcm", tmp_path / "scans/b.dcm"], SHARP, "H/20")
    (table := tmp_path / "t.csv").write_text("slide,patient\nH/20,p\n")
    assert set(tile_slides([tmp_path / "scans"], tmp_path / "out").tiles.slide) == {"H/20"}
    (tmp_path / "scans").rename(tmp_path / "S1")
    tiles = tile_slides([tmp_path / "S1/b.dcm"], tmp_path / "out", slides_table=table).tiles
    assert tiles[["slide", "patient"]].to_numpy().tolist() == [["H/20", "p"]] * 6


def test_a_stack_that_was_cut_from_its_first_page_alone_is_pointed_out(tmp_path, printed):
    tifffile.imwrite(tmp_path / "s.tif", PLANES, photometric="rgb", **TILED, **ome("ZYXS"))
    tile_slides([tmp_path / "s.tif"], tmp_path / "out")
    record = json.loads((file := tmp_path / "out/tiles/s/slide.json").read_text())
    assert record["fingerprint"].endswith(
        openslide.OpenSlide(tmp_path / "s.tif").properties["openslide.quickhash-1"]
    )
    file.write_text(json.dumps({key: value for key, value in record.items() if key != "planes"}))
    tile_slides([tmp_path / "s.tif"], tmp_path / "out")
    assert "first of its focal planes" in printed.readouterr().err


@pytest.mark.parametrize(
    ("edge", "mpp"), [(768, 0.5), (771, 0.5), (765, 0.5), (900, 0.5), (769, 1), (1275, 0.5)]
)
def test_black_filling_is_not_tissue_but_a_black_nucleus_is(tmp_path, edge, mpp):
    pixels = np.full((1024, 1280, 3), 236, np.uint8)
    pixels[:512, :768] = SHARP
    cv2.circle(pixels, (256, 640), 14, (0, 0, 0), -1)
    pixels[:, edge:] = pixels[1000:] = 0
    path = write_tiff(tmp_path / "s.tif", pixels, smaller=[(640, 512), (80, 64)])
    tiled = tile_slides([path], tmp_path / "out", mpp=mpp, size=round(128 / mpp), min_sharpness=0)
    cells = {(x, y) for x in (0, 256, 512) for y in (0, 256)}
    assert set(zip(tiled.tiles.x, tiled.tiles.y, strict=True)) == cells | {(0, 512), (256, 512)}
    darkest = [np.asarray(Image.open(tmp_path / "out" / each)).max(axis=2).min() for each in tiled.tiles.path]
    assert min(darkest[:6]) > 90 and max(darkest[6:]) < 10


def test_a_slide_is_not_closed_under_a_reader_even_on_a_second_ctrl_c(two_slides, monkeypatch):
    inside, go_on, read_region = threading.Event(), threading.Event(), openslide.OpenSlide.read_region

    def slow_read(*arguments):
        inside.set()
        go_on.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return read_region(*arguments)

    monkeypatch.setattr(openslide.OpenSlide, "read_region", slow_read)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    path = two_slides[0] / "A1.svs"
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt), open_slide(path) as slide:
        reading = pool.submit(slide.read, 0, 0, 0, 8, 8)
        inside.wait()
        threading.Timer(0.2, go_on.set).start()
        raise KeyboardInterrupt
    signal.signal(signal.SIGINT, usual)
    assert reading.result().shape == (8, 8, 4)
    with pytest.raises(CancelledError):
        slide.read(0, 0, 0, 8, 8)


def test_one_slide_under_two_names_is_pointed_out(tmp_path, printed):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        tifffile.imwrite(tmp_path / f"{name}.tif", smear(seed=seed), compression="webp", **TILED)
    tile_slides([tmp_path], tmp_path / "out")
    assert "Warning: a, b look like one slide" in printed.readouterr().err
