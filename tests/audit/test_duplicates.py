import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfcyto.audit import duplicates
from tfcyto.audit.candidates import likely_pairs
from tfcyto.audit.likeness import orient
from tfcyto.data.cache import THUMBNAIL, ImageCache
from tfcyto.synthetic.cells import write_cells
from tfcyto.synthetic.scans import draw_slice


def slices(number, seed=0, size=128):
    """All with one outline, so that only their detail tells them apart."""
    rng = np.random.default_rng(seed)
    return [draw_slice(np.ones(4), 0.1, size, rng) for _ in range(number)]


def sets_in(folder, pictures):
    files = [folder / f"{number}.png" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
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
    assert sets_in(tmp_path, [np.full((64, 64), 255, np.uint8)] * 3 + cells) == []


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
    sets_in(tmp_path, slices(300, seed=3, size=64))
    assert 0 < len(compared) <= duplicates.MOST_MISSES * 300
