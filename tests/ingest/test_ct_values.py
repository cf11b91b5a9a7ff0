"""Pixels come out in Hounsfield units, or not at all."""

import gzip

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid

from tests.ingest.builders import phantom, write_nifti
from tests.ingest.ct_builders import hounsfield, write_series, write_slice
from tfcyto.ingest.slicing.series import find_volumes
from tfcyto.ingest.slicing.volumes import BadScanError

HU = phantom()
TWELVE_BITS = {"BitsStored": 12, "HighBit": 11}
CORNER = np.s_[:, :3, :12]


@pytest.mark.parametrize(
    ("stored", "tags"),
    [
        ((HU + 1024).astype("u2"), {}),
        ((HU + 1024).astype("u2"), {"RescaleIntercept": None}),
        (HU, {"RescaleIntercept": -1024}),
        (HU.view("u2") & 0xFFF, TWELVE_BITS),
        (HU.view("u2"), {}),
        ((HU.astype(int) + 32768).astype("u2"), {}),
    ],
)
def test_usual_faults_are_corrected_and_reported(tmp_path, stored, tags):
    notes = []
    assert np.array_equal(hounsfield(write_series(tmp_path, stored, **tags), notes=notes), HU) and notes


def test_one_file_that_lost_its_intercept_is_corrected_alone(tmp_path):
    stored = (HU + 1024).astype("u2")
    write_series(tmp_path, stored, RescaleIntercept=-1024)
    write_slice(tmp_path / "1.dcm", stored[1], 5)
    assert np.array_equal(hounsfield(tmp_path), HU)


@pytest.mark.parametrize(
    "values", [HU + 1000, HU + 2048, HU * 10, np.interp(HU, [-1350, 150], [0, 255]), HU / 500, HU * np.nan]
)
def test_other_values_are_refused(tmp_path, values):
    with pytest.raises(BadScanError, match="not Hounsfield units"):
        hounsfield(write_nifti(tmp_path / "a.nii", values.astype("f4")))


def test_the_users_offset_serves_only_the_scans_that_need_it(tfcyto, tmp_path):
    write_nifti(tmp_path / "in/high.nii", HU + 1000)
    write_nifti(tmp_path / "in/sound.nii", HU)
    command = ("slices", tmp_path / "in", "--out", tmp_path / "out", "--middle")
    assert "--hu-offset" in tfcyto(*command, status=1).stderr
    assert "too high by 1000" in tfcyto(*command, "--hu-offset", 1000).stderr
    first, second = (np.array(Image.open(file)) for file in (tmp_path / "out").rglob("*.png"))
    assert np.array_equal(first, second)


def test_sound_scans_with_little_air_or_much_filling_are_left_alone(tmp_path):
    bony = HU.copy()
    bony[:, 30:35, 10:30] = 1000
    filled = np.pad(HU, ((0, 0), (30, 30), (30, 30)), constant_values=-2048)
    for number, values in enumerate([bony, filled, HU.clip(-175, 250)]):
        assert np.array_equal(hounsfield(write_nifti(tmp_path / f"{number}.nii", values)), values)
    heart = HU[:, 4:36, 23:45]
    narrow = write_series(tmp_path / "narrow", (heart + 1024).astype("u2"), RescaleIntercept=-1024)
    assert np.array_equal(hounsfield(narrow), heart)


def test_real_scans_with_an_offset_come_back_as_they_were(shared, tmp_path):
    for source in [*(shared / "data/formats/dicom/chest").iterdir(), shared / "data/formats/nifti"]:
        sound = hounsfield(source)[:3]
        for offset in (1024, -1024):
            assert np.array_equal(hounsfield(write_nifti(tmp_path / "a.nii", sound + offset)), sound)


@pytest.mark.parametrize(
    ("kind", "padding", "limit"), [("i2", 3000, 3011), ("i2", 3011, 3000), ("u2", -2000, -1989)]
)
def test_the_whole_padding_range_is_air(tmp_path, kind, padding, limit):
    stored, expected = HU + 1024, HU.copy()
    stored[CORNER], expected[CORNER] = min(padding, limit) + np.arange(12), -1024
    for file in write_series(tmp_path, stored.view(kind), RescaleIntercept=-1024).iterdir():
        dataset = pydicom.dcmread(file)
        dataset.add_new("PixelPaddingValue", "SS", padding)
        dataset.add_new("PixelPaddingRangeLimit", "SS", limit)
        dataset.save_as(file)
    assert np.array_equal(hounsfield(tmp_path), expected)


def test_an_iodine_map_is_passed_over(tmp_path):
    found = find_volumes([write_series(tmp_path, HU, RescaleType="MGML")])
    assert not found.volumes and "not Hounsfield units" in next(iter(found.passed_over))


@pytest.mark.parametrize("intercept", [0, -1024])
def test_12_bit_jpeg_is_read(tmp_path, intercept):
    stored = HU[4] - intercept
    stream = imagecodecs.jpeg8_encode(stored.view("u2") & 0xFFF, level=100, bitspersample=12)
    tags = {"syntax": uid.JPEGExtended12Bit, "RescaleIntercept": intercept, **TWELVE_BITS}
    write_slice(tmp_path / "a.dcm", stored, PixelData=encaps.encapsulate([stream]), **tags)
    assert np.abs(hounsfield(tmp_path / "a.dcm") - HU[4]).max() <= 3
    write_slice(tmp_path / "a.dcm", stored, PixelData=encaps.encapsulate([stream[:-200]]), **tags)
    with pytest.raises(BadScanError, match="pixels are incomplete"):
        hounsfield(tmp_path / "a.dcm")


def test_a_compression_that_is_not_read_is_named_and_not_called_damaged(tmp_path):
    write_slice(tmp_path / "a.dcm", HU[0], syntax=uid.MPEG2MPML, PixelData=encaps.encapsulate([bytes(64)]))
    with pytest.raises(BadScanError, match=r"compressed as 'MPEG2.*uncompressed DICOM"):
        hounsfield(tmp_path / "a.dcm")


@pytest.mark.parametrize("tags", [{"NumberOfFrames": 50_000_000}, {"NumberOfFrames": 9000}, {"Rows": 65535}])
def test_a_dicom_header_that_claims_too_much_is_refused_unread(tmp_path, tags):
    found = find_volumes([write_slice(tmp_path / "a.dcm", HU[0], SliceThickness=5, **tags)])
    assert not found.volumes and "claims" in found.problems[0]


@pytest.mark.parametrize("shape", [(32767,) * 3, (1024, 1024, 2000), (30000, 2, 2), (2, 2, 30000)])
def test_a_nifti_header_that_claims_too_much_is_refused_unread(tmp_path, shape):
    header = nibabel.load(write_nifti(tmp_path / "sound.nii", HU)).header
    header.set_data_shape(shape)
    content = header.binaryblock + np.random.default_rng(0).bytes(2000)[4:].rjust(2000, b"\0")
    (tmp_path / "a.nii").write_bytes(content)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content))
    found = find_volumes([tmp_path / "a.nii", tmp_path / "a.nii.gz"])
    assert not found.volumes and all(" × ".join(map(str, shape)) in each for each in found.problems)
