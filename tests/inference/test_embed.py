import os
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.ingest.builders import smear
from tests.models.checkpoints import tiny_shapes, write_checkpoint
from tfcyto import TfcytoWarning, UserError, embed, kfold, tile_slides
from tfcyto.config.schema import ModelSettings
from tfcyto.data.feature_files import read_feature_file
from tfcyto.inference.embedding import images as image_inputs
from tfcyto.models.encoder import build_encoder
from tfcyto.runtime.frozen import FrozenEncoder
from tfcyto.synthetic.slides import write_slide

SIZE = 32


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    write_checkpoint(weights, tiny_shapes())
    return {"model": "tiny", "weights": str(weights), "size": SIZE}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """They are more than eight tiles wide, so tiles are not read in the order of a manifest."""
    folder = tmp_path_factory.mktemp("scanned")
    for number, name in enumerate(["S-1", "007"]):
        write_slide(folder / "slides" / f"{name}.svs", number, 8, 2, (1536, 768))
    (folder / "t.csv").write_text("slide,patient,diagnosis\nS-1,p1,cancer\n007,p2,normal\n")
    return folder / "slides", folder / "t.csv"


@pytest.fixture
def cells(tmp_path):
    """Five images for each of eight patients, and their table."""
    rng, rows = np.random.default_rng(list(os.fsencode(tmp_path))), []
    for patient, number in np.ndindex(8, 5):
        file = tmp_path / "cells" / f"P{patient}" / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 128 + 100 * (patient % 2), (SIZE, SIZE, 3), np.uint8)).save(file)
        rows.append((f"P{patient}/{number}.png", f"P{patient}", ["normal", "cancer"][patient % 2], number))
    table = pd.DataFrame(rows, columns=["path", "patient", "patient_label", "number"])
    table.to_csv(tmp_path / "cells/labels.csv", index=False)
    return tmp_path / "cells/labels.csv"


@pytest.fixture
def encoded(monkeypatch):
    """How many images each call gave to the network."""
    calls, encode = [], FrozenEncoder.encode

    def counting(self, images, rows):
        calls.append(len(rows))
        return encode(self, images, rows)

    monkeypatch.setattr(FrozenEncoder, "encode", counting)
    return calls


def as_options(tiny):
    return [each for name, value in tiny.items() for each in (f"--{name}", value)]


def test_each_row_holds_its_own_images_features(tiny, cells, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(image_inputs, "MOST_IN_A_PIECE", 7)
    monkeypatch.chdir(cells.parent)
    table = pd.read_csv(cells)[["path"]].sample(frac=1, random_state=0)
    result = embed(table, tmp_path / "f.h5", **tiny)
    settings = ModelSettings(name="tiny", weights=tiny["weights"], freeze="backbone")
    pixels = np.stack([np.asarray(Image.open(path), np.float32) for path in table.path])
    np.testing.assert_allclose(result.features, build_encoder(settings, SIZE).model(pixels), atol=1e-4)
    assert result.rows.to_dict("list") == {"path": list(table.path)}
    assert "40 images" in repr(result) and Path(result) == tmp_path / "f.h5"
    assert capfd.readouterr() == ("", "")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["cells", "f.h5"]

    with pytest.raises(UserError, match="already exists"):
        embed(table[1:], tmp_path / "f.h5", **tiny)
    assert np.array_equal(embed(table, tmp_path / "f.h5", **tiny).features, result.features)


def test_a_study_finds_the_features_in_the_cache_and_its_model_gives_them_too(tiny, cells, tmp_path, encoded):
    features = embed(cells, tmp_path / "f.h5", **tiny).features
    assert sum(encoded) == 40
    changes = {"model.name": "tiny", "model.weights": tiny["weights"], "data.image_size": SIZE}
    changes |= {"split.folds": 2, "split.repeats": 1, "train.epochs": 1}
    kfold("slide_labels.yaml", data=cells, out=tmp_path / "study", overrides=changes)
    saved = next((tmp_path / "study").rglob("*.keras"))
    assert np.array_equal(embed(cells, tmp_path / "g.h5", model=saved).features, features)
    assert sum(encoded) == 40
    for options, message in [
        ({"model": saved, "size": 64}, "takes images of 32"),
        ({"model": saved.parent}, "Name one"),
    ]:
        with pytest.raises(UserError, match=message):
            embed(cells, tmp_path / "h.h5", **options)


def test_slides_give_the_features_of_their_tiles_and_leave_none_in_the_cache(
    tiny, slides, tmp_path, monkeypatch
):
    monkeypatch.setenv("TFCYTO_CACHE", str(tmp_path / "cache"))
    folder, table = slides
    cut = {"mpp": 1.0, "overlap": 8, "slides_table": table}
    direct = embed(folder, tmp_path / "direct", tile_size=64, **cut, **tiny)
    joined = embed(folder, tmp_path / "joined.h5", tile_size=64, **cut, **tiny)
    assert not list((tmp_path / "cache").rglob("*.u8")) and not list(tmp_path.rglob("*.png"))
    tiled = tile_slides(folder, tmp_path / "tiles", size=64, **cut)
    from_tiles = embed(tiled, tmp_path / "from-tiles", **tiny)

    assert (
        [file.name for file in direct.files]
        == [file.name for file in from_tiles.files]
        == ["007.h5", "S-1.h5"]
    )
    for result in (direct, joined):
        np.testing.assert_allclose(result.features, from_tiles.features, atol=1e-5)
        assert np.ptp(result.features, axis=0).max() > 1e-3
        assert (
            result.rows[["slide", "x", "y"]].values.tolist()
            == tiled.tiles[["slide", "x", "y"]].values.tolist()
        )
    for result in (direct, from_tiles):
        manifest = pd.read_csv(result, dtype=str)
        assert manifest.iloc[0, :4].tolist() == ["007.h5", "007", "p2", "normal"] and "label" not in manifest
        assert read_feature_file(result.files[0]).encoder == "tiny (tiny.safetensors)"
        with h5py.File(result.files[0]) as file:
            assert file["feats"] == file["features"] and file["coords"].dtype == np.int64
            assert [file.attrs[name] for name in ("mpp", "tile_size_px", "image_size")] == [1, 64, SIZE]
            assert "tile_size_um" not in file.attrs

    in_microns = embed(tiled, tmp_path / "um.h5", microns=True, **tiny)
    assert np.array_equal(in_microns.rows[["x", "y"]], tiled.tiles[["x", "y"]] / 2)
    with h5py.File(in_microns) as file:
        assert file.attrs["tile_size_um"] == 64


@pytest.mark.parametrize("out", ["features", "features.h5"])
def test_a_stopped_run_goes_on_after_its_last_whole_slide(tiny, slides, tmp_path, encoded, out):
    def stop(event):
        if event.text.startswith("[1/2]"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        embed(slides[0], tmp_path / out, progress=stop, **tiny)
    assert sum(encoded) and not (tmp_path / "features.h5").exists()
    result = embed(slides[0], tmp_path / out, **tiny)
    assert sum(encoded) == len(result.rows) and set(result.rows.slide) == {"S-1", "007"}
    assert not list(tmp_path.rglob(".partial*")) and not list(tmp_path.glob(".*"))


def test_joined_photographs_give_the_features_of_their_tiles(tiny, tmp_path):
    (tmp_path / "S1").mkdir()
    for seed in range(2):
        Image.fromarray(smear(512, 256, seed)).save(tmp_path / f"S1/{seed}.png")
    cut = {"slide_mpp": 0.5, "slides_table": pd.DataFrame({"slide": ["S1"], "patient": "P1"})}
    direct = embed(tmp_path / "S1", tmp_path / "direct", **cut, **tiny)
    from_tiles = embed(tile_slides(tmp_path / "S1", tmp_path / "tiles", **cut), tmp_path / "later", **tiny)
    assert [file.name for file in direct.files] == ["S1.h5"] and len(direct.rows) == 4
    np.testing.assert_allclose(direct.features, from_tiles.features, atol=1e-5)


def test_slides_can_be_added_but_nothing_is_mixed_or_replaced(tfcyto, tiny, slides, tmp_path):
    (folder, table), out = slides, tmp_path / "out"
    embed(folder / "007.svs", out, slides_table=table, **tiny)
    (tmp_path / "bad.svs").write_bytes(b"broken")
    given = [folder / "S-1.svs", tmp_path / "bad.svs"]
    assert "bad.svs is" in tfcyto("embed", *given, "--out", out, *as_options(tiny), status=1).stderr
    assert pd.read_csv(out / "manifest.csv", dtype=str).fillna("").patient.tolist() == ["p2", ""]
    with pytest.raises(UserError, match="would be incomplete"):
        embed(given, tmp_path / "all.h5", **tiny)
    with pytest.raises(UserError, match=r"mpp is 0\.5, not 1"):
        embed(folder, out, mpp=1, **tiny)
    with pytest.raises(UserError, match="made from another slide"):
        embed(shutil.copy(folder / "S-1.svs", tmp_path / "007.svs"), out, **tiny)


def test_a_bad_image_is_named_and_no_file_lacks_it_in_silence(tiny, cells, tmp_path, encoded):
    broken = cells.parent / "P3/2.png"
    whole = broken.read_bytes()
    broken.write_bytes(whole[:100])
    with pytest.raises(UserError, match=r"2\.png: the file is damaged"):
        embed(cells, tmp_path / "f.h5", **tiny)
    with pytest.warns(TfcytoWarning, match=r"P3\.h5 was not written"):
        partly = embed(cells, tmp_path / "out", **tiny)
    assert not list(tmp_path.glob("*f.h5*")) and list(partly.failed) == ["P3"] and len(partly.files) == 7
    broken.write_bytes(whole)
    repaired = embed(cells, tmp_path / "out", **tiny)
    assert list(repaired.summary) == ["path", "patient", "patient_label", "images"]
    assert len(repaired.rows) == sum(encoded) == 40


def test_the_suggested_study_takes_the_folder(tfcyto, tiny, cells, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hint = tfcyto("embed", cells, "--out", "my features", *as_options(tiny)).stderr.splitlines()[-1]
    command = shlex.split(hint.removeprefix("Next: tfcyto "))
    assert command == ["kfold", "--config", "slide_labels.yaml", "--data", "my features/manifest.csv"]
    tfcyto(*command, "--out", "study", "--set", "split.repeats=1", "--set", "train.epochs=1")
    assert sorted(pd.read_csv("study/predictions.csv").path) == [f"P{number}" for number in range(8)]


def test_each_folder_can_be_a_slide(tiny, cells, tmp_path):
    events = []
    result = embed(cells.parent, tmp_path / "out", bag="folder", progress=events.append, **tiny)
    assert result.summary.iloc[0].to_dict() == {"path": "P0.h5", "slide": "P0", "images": 5}
    assert any("Skipped 1 file" in event.text and "labels.csv" in event.text for event in events)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"path": "gone.png"}, {}, "40 of 40 images cannot be found"),
        ({"path": ["P0/0.png", ""] * 20}, {}, "has no path in row"),
        ({"patient": None}, {}, "does not say which slide"),
        ({"slide": ""}, {}, "'slide' is empty for"),
        ({"slide": "1"}, {}, "'patient' differs within 1"),
        ({"patient": None, "patient_label": None, "slide": ["a/b", "a_b"] * 20}, {}, "the same file name"),
        ({}, {"bag": "patients"}, "Did you mean 'patient'"),
        ({}, {"overlap": 0, "slides_table": "t.csv"}, "Leave out --overlap, --slides"),
        ({}, {"microns": True}, "--microns needs whole slides"),
        ({}, {"weights": None}, "no pretrained weights"),
        ({}, {"model": "resnet5"}, "--model is 'resnet5'"),
        ({}, {"size": 0}, "--size is 0"),
    ],
)
def test_mistakes_are_explained(tiny, cells, tmp_path, change, options, message):
    pd.read_csv(cells).assign(**change).dropna(axis=1).to_csv(cells, index=False)
    with pytest.raises(UserError, match=message):
        embed(cells, tmp_path / "out", **tiny | options)
    assert not (tmp_path / "out").exists()
