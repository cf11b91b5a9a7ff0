import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.cells import write_cells
from tfcyto.audit import duplicates
from tfcyto.audit.candidates import likely_pairs
from tfcyto.audit.likeness import orient
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.synthetic.scans import draw_slice


def slices(number, seed=0, size=128):
    """All with one outline, so that only their detail tells them apart."""
    rng = np.random.default_rng(seed)
    return [draw_slice(np.ones(4), 0.1, size, rng) for _ in range(number)]


def sets_in(folder, pictures, names=None):
    files = [folder / name for name in names or (f"{number}.png" for number in range(len(pictures)))]
    for file, picture in zip(files, pictures, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(file)
    with ImageCache() as cache:
        facts, pixels = cache.load(files, [THUMBNAIL])
        return [members.tolist() for members in duplicates.find_duplicates(facts, pixels[THUMBNAIL])]


def recompress(picture, quality):
    return cv2.imdecode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)


def test_every_kind_of_copy_is_found_and_look_alikes_are_not(tmp_path):
    changes = [
        np.copy,
        np.fliplr,
        np.flipud,
        np.rot90,
        lambda picture: np.rot90(picture, 2),
        lambda picture: recompress(picture, 40),
        lambda picture: cv2.resize(picture, (64, 64), interpolation=cv2.INTER_AREA),
        lambda picture: cv2.resize(picture, (300, 200)),
        lambda picture: picture[2:, :-3],
        lambda picture: (picture * 0.7 + 30).astype(np.uint8),
        lambda picture: recompress(cv2.resize(picture.T, (96, 96)), 60),
    ]
    originals = slices(150)
    copies = [change(picture) for change, picture in zip(changes, originals, strict=False)]
    assert sets_in(tmp_path, originals + copies) == [[n, 150 + n] for n in range(len(changes))]


def photo(seed, height=120, width=120):
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.random((n, n)), (width, height), interpolation=cv2.INTER_CUBIC) for n in (6, 20)]
    return np.clip(30 + 120 * layers[0] + 80 * layers[1], 0, 255).astype(np.uint8)


def turned(picture, degrees, **corners):
    height, width = picture.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(picture, turn, (width, height), **corners)


def test_crops_and_turned_copies_are_found(tmp_path):
    changes = [
        lambda picture: picture[18:-18, 24:-24],
        lambda picture: picture[:, 24:-24],
        lambda picture: picture[18:],
        lambda picture: np.fliplr(picture[5:-17, 20:-3]),
        lambda picture: turned(picture, 15),
        lambda picture: turned(picture, -15, borderValue=255),
        lambda picture: turned(picture, 7, borderMode=cv2.BORDER_REFLECT),
        lambda picture: np.rot90(turned(picture, 3)),
        lambda picture: turned(picture, -10)[8:-8, 10:-10],
        lambda picture: np.array(Image.fromarray(picture).rotate(12, Image.Resampling.BILINEAR, expand=True)),
    ]
    originals = [photo(seed, width=160) for seed in range(60)]
    copies = [recompress(change(picture), 75) for change, picture in zip(changes, originals, strict=False)]
    assert sets_in(tmp_path, originals + copies) == [[n, 60 + n] for n in range(len(changes))]


def test_turned_slices_are_joined_without_their_original_and_not_by_their_corners(tmp_path):
    export = [
        turned(picture, angle, borderValue=255) for picture in slices(30, seed=4) for angle in (14, -12)
    ]
    assert sets_in(tmp_path, export) == [[n, n + 1] for n in range(0, 60, 2)]


def test_overlapping_tiles_are_not_copies(tmp_path):
    field = photo(0, 160, 160)
    tiles = [field[y : y + 100, x : x + 100] for y in range(0, 60, 12) for x in range(0, 60, 12)]
    assert sets_in(tmp_path, tiles) == []


def test_an_exports_names_tell_copies_within_a_class(tmp_path):
    tag, uuid = "0123456789abcdef" * 2, "01234567-89ab-cdef-0123-456789abcdef"
    names = [
        f"train/normal/1_jpg.rf.{tag}.jpg",
        f"valid/normal/1_jpg.rf.{tag[::-1]}.jpg",
        f"test/normal/1_jpg-rf-{tag}_jpg.rf.{tag}.jpg",
        f"train/abnormal/1_jpg.rf.{tag}.jpg",
        f"train/normal/11_jpg.rf.{tag}.jpg",
        f"train/normal/1_png.rf.{tag}.jpg",
        "train/normal/cell (2).png",
        f"train/normal/cell-2-_png.rf.{tag}.jpg",
        "train/normal/x.png",
        f"train/normal/normal_original_x.png_{uuid}.png",
        "train/normal/y-1.png",
        "train/normal/y_1.png",
    ]
    assert sets_in(tmp_path, [photo(seed) for seed in range(12)], names) == [[0, 1, 2], [6, 7], [8, 9]]


def test_identical_blank_files_are_copies_unless_the_scanner_makes_them(tmp_path):
    white, grey = (np.full((64, 64), level, np.uint8) for level in (255, 240))
    faint, other = (np.random.default_rng(seed).integers(230, 234, (64, 64), np.uint8) for seed in (0, 1))
    pictures = [faint, faint, other, grey, grey]
    assert sets_in(tmp_path, pictures) == [[0, 1], [3, 4]]
    assert sets_in(tmp_path, pictures + [white] * 10) == [[0, 1]]


def test_many_copies_of_one_picture_are_one_set(tmp_path):
    picture, *others = slices(20, seed=1)
    copies = [orient(recompress(picture, quality), turn) for quality in (50, 70, 90) for turn in range(8)]
    assert sets_in(tmp_path, copies + others) == [list(range(24))]


def test_blank_images_and_lone_round_cells_join_nothing(tmp_path):
    rng = np.random.default_rng(0)
    cells = []
    for _ in range(20):
        glass = cv2.circle(np.full((64, 64), 230.0), (32, 32), 4, 80, -1)
        cells.append((glass + rng.normal(0, 1, glass.shape)).astype(np.uint8))
    assert sets_in(tmp_path, [np.full((64, 64), 255, np.uint8)] * 4 + cells) == []


def test_smooth_cells_that_could_be_stretched_to_fit_are_not_copies(tmp_path):
    write_cells(tmp_path, patients=20, cells=20, size=32)
    cells = [np.array(Image.open(file)) for file in sorted(tmp_path.glob("cells/*.png"))]
    assert sets_in(tmp_path, [*cells, cv2.resize(np.rot90(cells[7]), (80, 80))]) == [[7, 400]]


def test_the_answer_is_cached_whatever_the_order(tmp_path, monkeypatch):
    pictures = slices(6, seed=2)
    pictures.append(np.rot90(pictures[1]))
    assert sets_in(tmp_path, pictures) == [[1, 6]]
    monkeypatch.setattr(duplicates, "same_picture", lambda *_: pytest.fail("searched again"))
    assert sets_in(tmp_path, pictures[::-1]) == [[0, 5]]


@given(st.integers(0, 7), st.integers(0, 1000))
def test_the_proposed_orientation_undoes_the_turn(turn, seed):
    picture = cv2.blur(np.random.default_rng(seed).uniform(0, 255, (64, 64)).astype(np.float32), (5, 5))
    turned = orient(picture, turn)
    [(one, other, orientation)] = likely_pairs([np.stack([picture, turned])])
    assert (one, other) == (0, 1)
    assert np.array_equal(orient(turned, orientation), picture)


def test_comparisons_grow_with_the_images_and_not_with_their_pairs(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(duplicates, "same_picture", lambda *_: compared.append(1))
    monkeypatch.setattr(duplicates, "same_when_warped", lambda *_: compared.append(1))
    sets_in(tmp_path, slices(300, seed=3, size=64))
    assert 0 < len(compared) <= 2 * duplicates.MOST_MISSES * 300
