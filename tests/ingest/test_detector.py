"""Finding nuclei with the shipped detector, its file, and matching points."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import safetensors.numpy
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tfcyto.errors import UserError
from tfcyto.ingest.nuclei import detector as module
from tfcyto.ingest.nuclei.detector import SETTINGS, SHIPPED, load_detector
from tfcyto.ingest.nuclei.matching import match_points
from tfcyto.synthetic.slides import CELL_PIXELS, MPP, draw_cell, random_stain


@pytest.fixture(scope="module")
def detector():
    return load_detector()


@pytest.fixture(scope="module")
def smear(detector):
    """Rows of synthetic cells, each row in its own stain, and their centres."""
    rng = np.random.default_rng(0)
    stains = [random_stain(rng) for _ in range(5)]
    rows = [np.hstack([255 * each.glass * draw_cell(rng, each, n % 2) for n in range(7)]) for each in stains]
    zoom = MPP / detector.mpp
    pixels = cv2.resize(np.vstack(rows).clip(0, 255), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return pixels.astype(np.uint8), (np.array(list(np.ndindex(7, 5))) + 0.5) * CELL_PIXELS * zoom


def test_it_finds_synthetic_nuclei_at_their_centres(detector, smear):
    pixels, centres = smear
    found = detector.find(pixels)
    assert found.dtype == np.float32
    assert ((found[:, 2] >= detector.threshold) & (found[:, 2] <= 1)).all()
    rows, columns = match_points(found[:, :2], centres, 5 / detector.mpp)
    assert len(rows) >= 0.9 * max(len(found), len(centres))
    assert np.abs(np.median(found[rows, :2] - centres[columns], axis=0)).max() < 0.7


def test_it_finds_nothing_on_glass_or_filling_or_in_a_vignette(detector):
    glass = np.random.default_rng(0).normal(235, 3, (200, 301, 3)).astype(np.uint8)
    eyepiece = glass * cv2.circle(np.zeros_like(glass), (150, 100), 120, (1, 1, 1), -1)
    for pixels in (glass, eyepiece, np.zeros_like(glass), np.full_like(glass, 255), glass[:1, :1]):
        assert detector.find(pixels).shape == (0, 3)


def test_parts_of_an_image_and_threads_give_the_same_nuclei(detector, smear, monkeypatch):
    pixels = smear[0][:-3, :-5]
    whole = detector.find(pixels)
    monkeypatch.setattr(module, "LARGEST_SIDE", 192)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(detector.find, [pixels, pixels])
    np.testing.assert_array_equal(first, second)
    assert len(match_points(first[:, :2], whole[:, :2], 0.3)[0]) == len(whole) == len(first)


def test_the_shipped_file_is_small_and_credited_and_loads_from_its_bytes(detector):
    assert len(detector.data) < 3_000_000
    assert "CC BY 4.0" in SHIPPED.with_name("CREDIT.txt").read_text("utf-8")
    assert load_detector(SHIPPED.read_bytes()).fingerprint == detector.fingerprint


def changed(**tensors):
    return safetensors.numpy.save(safetensors.numpy.load_file(SHIPPED) | tensors)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "cannot be read"),
        (lambda: SHIPPED.read_bytes()[:-100], "cannot be read"),
        (lambda: SHIPPED.read_bytes()[:-100] + bytes(100), "checksum"),
        (lambda: safetensors.numpy.save({"weight": np.zeros(3)}), "no valid scale"),
        (lambda: changed(**{SETTINGS: np.array([2.0, 1, 0.5])}), "newer tfcyto"),
        (lambda: module.detector_bytes({"bn1.bias": np.zeros(3)}, 1, 0.5), "conv_stem.weight"),
        (
            lambda: module.detector_bytes(
                load_detector().weights | {"bn1.bias": np.full(16, np.nan)}, 1, 0.5
            ),
            "not a number",
        ),
        (lambda: bytes(module.MAX_FILE_BYTES + 1), "larger than"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(tmp_path, content, cause):
    (path := tmp_path / "odd.safetensors").write_bytes(content())
    with pytest.raises(UserError, match=f"odd.safetensors is damaged, or is not a detector.*{cause}"):
        load_detector(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read the detector .*gone"):
        load_detector(tmp_path / "gone")


def test_finding_nuclei_needs_no_keras():
    code = "import sys, tfcyto.ingest.nuclei.detector as d; d.load_detector(); print(*sys.modules)"
    assert not {"keras", "tensorflow"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


@pytest.mark.parametrize("seed", range(30))
def test_matching_agrees_with_the_hungarian_method(seed):
    rng = np.random.default_rng(seed)
    first, second = (rng.integers(0, 25, (rng.integers(0, 40), 2)).astype(float) for _ in range(2))
    distances = cdist(first, second)
    best = distances[linear_sum_assignment(np.where(distances <= 5, distances, 1e6))]
    rows, columns = match_points(first, second, 5)
    assert len(set(rows)) == len(set(columns)) == len(rows) == np.sum(best <= 5)
    assert distances[rows, columns].sum() == pytest.approx(best[best <= 5].sum(), abs=0.02)


def test_matching_takes_a_whole_slide():
    rng = np.random.default_rng(0)
    marks = rng.uniform(0, 20_000, (100_000, 2))
    assert len(match_points(marks[::-1] + rng.uniform(-3, 3, marks.shape), marks, 5)[0]) == len(marks)
