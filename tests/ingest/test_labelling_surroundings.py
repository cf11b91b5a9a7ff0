import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.ingest.builders import smear, write_tiff
from tfcyto.errors import TfcytoWarning
from tfcyto.ingest.labelling import hand_out
from tfcyto.ingest.labelling.key import read_key
from tfcyto.ingest.tiling import tile_slides
from tfcyto.synthetic.slides import write_slide


@pytest.fixture
def tiled(tmp_path):
    """One slide that is a TIFF, and one that is two photographs. Returns the result, and each file's pixels."""
    (tmp_path / "slides").mkdir()
    pixels = {name: smear(384, 256, seed) for seed, name in enumerate(["scan.tif", "a.png", "b.png"])}
    write_tiff(tmp_path / "slides/scan.tif", pixels["scan.tif"])
    for name in ("a.png", "b.png"):
        Image.fromarray(pixels[name]).save(tmp_path / "slides" / name)
    table = pd.DataFrame({"slide": ["scan", "joined", "joined"], "photograph": ["", "a.png", "b.png"]})
    files = [tmp_path / "slides" / name for name in pixels]
    result = tile_slides(
        files, tmp_path / "tiles", size=128, slide_mpp=0.5, min_sharpness=0, slides_table=table
    )
    return result, {name.partition(".")[0]: each for name, each in pixels.items()}


def test_each_tile_is_outlined_in_the_middle_of_its_own_file(tiled, tmp_path):
    result, pixels = tiled
    folder = hand_out(result, "A", ["a", "b"], tmp_path / "out")["A"]
    tiles, times = result.tiles.set_index("path"), []
    assert set(tiles.photograph) == {"", "a", "b"}
    for name, path in read_key(tmp_path / "out").ids["A"].items():
        tile, file = tiles.loc[path], folder / f"images/{name}-around.jpg"
        around = np.asarray(Image.open(file)).astype(int)
        whole = np.full((512, 640, 3), np.nan)
        whole[128:-128, 128:-128] = pixels[tile.photograph or "scan"]
        difference = np.abs(around - whole[tile.y : tile.y + 384, tile.x : tile.x + 384])
        assert np.nanmedian(difference[128:256, 128:256]) < 4 and np.nanquantile(difference, 0.9) < 12
        assert np.abs(around[125, 130:250] - (255, 214, 0)).mean() < 25
        times.append(file.stat().st_mtime_ns)
    assert times == sorted(times)  # and so not slide by slide


def test_moved_files_are_found_by_content_and_a_replaced_one_is_not_used(tiled, tmp_path):
    def surrounded(out, **options):
        folder = hand_out(tiled[0], "A", ["a", "b"], tmp_path / out, **options)["A"]
        return len(list(folder.glob("images/*-around.jpg")))

    moved = (tmp_path / "slides").rename(tmp_path / "moved")
    with pytest.warns(TfcytoWarning, match="did not find: joined, scan"):
        assert surrounded("lacking") == 0
    assert surrounded("found", cut_from=sorted(moved.iterdir())) == len(tiled[0].tiles)
    shutil.copytree(moved, tmp_path / "slides")
    shutil.copy(moved / "a.png", tmp_path / "slides/b.png")
    with pytest.warns(TfcytoWarning, match="b.png is not the file"):
        assert surrounded("replaced") == (tiled[0].tiles.photograph != "b").sum()
    assert surrounded("unwanted", surroundings=False) == 0


def test_a_tile_folder_does_not_say_where_its_slides_were(tmp_path):
    write_slide(tmp_path / "Jane Roe/scan.svs", 0, 3, 2, (1024, 768))
    tile_slides(tmp_path / "Jane Roe", tmp_path / "tiles")
    files = [file for file in (tmp_path / "tiles").rglob("*") if file.is_file()]
    assert len(files) > 5 and not any(b"Jane" in file.read_bytes() for file in files)
