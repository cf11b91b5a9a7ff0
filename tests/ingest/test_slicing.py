import io
import itertools
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.ingest.builders import phantom, read_csv, write_dicom, write_nifti
from tests.ingest.ct_builders import hounsfield, volume_in
from tfcyto.errors import UserError
from tfcyto.ingest.slicing import slice_scans
from tfcyto.ingest.slicing.series import find_volumes
from tfcyto.ingest.slicing.windowing import SliceChoice, Window, lung_share, render

LUNG = Window.parse("lung")


def in_lung_window(hounsfield):
    return np.interp(hounsfield, [-1350, 150], [0, 255])


def test_one_phantom_gives_the_same_slices_from_dicom_and_nifti(tfcyto, tmp_path):
    write_dicom(tmp_path / "in/deep/er", phantom())
    write_nifti(tmp_path / "in/other.nii.gz", phantom())
    tfcyto("slices", tmp_path / "in", "--out", tmp_path / "out")
    slices = read_csv(tmp_path / "out/manifest.csv")
    assert list(slices) == ["path", "label", "patient", "series", "position", "site", "window"]
    first, second = (
        np.stack([Image.open(tmp_path / "out" / p) for p in s.path]) for _, s in slices.groupby("series")
    )
    assert np.array_equal(first, second) and np.abs(first - in_lung_window(phantom())).max() <= 0.5001
    assert slices.position.tolist() == [1, 2, 3, 4, 5] * 2 and set(slices.window) == {"lung"}


@given(st.permutations(["RL", "AP", "SI"]), st.tuples(*[st.integers(0, 1)] * 3))
def test_nifti_stored_any_way_round_is_turned_upright(tmp_path_factory, order, ends):
    axes = "".join(pair[end] for pair, end in zip(order, ends, strict=True))
    assert np.array_equal(
        hounsfield(write_nifti(tmp_path_factory.getbasetemp() / "a.nii", phantom(), axes)), phantom()
    )


@pytest.mark.parametrize(
    ("across", "down", "transposed"), list(itertools.product([1, -1], [1, -1], [False, True]))
)
def test_dicom_stored_any_way_round_is_turned_upright(tmp_path, across, down, transposed):
    left, back = (across, 0, 0), (0, down, 0)

    def turn(picture):
        return picture[::down, ::across].T if transposed else picture[::down, ::across]

    write_dicom(tmp_path, phantom(), turn=turn, directions=back + left if transposed else left + back)
    assert np.array_equal(hounsfield(tmp_path), phantom())


def test_scaled_nifti_oblong_pixels_and_monochrome1(tmp_path):
    image = nibabel.load(write_nifti(tmp_path / "a.nii", phantom()))
    scaled = nibabel.Nifti1Image(((image.get_fdata() + 1024) / 2).astype(np.uint16)[..., None], image.affine)
    scaled.header.set_slope_inter(2, -1024)
    scaled.to_filename(tmp_path / "b.nii")
    assert np.array_equal(hounsfield(tmp_path / "b.nii"), phantom())
    assert hounsfield(write_dicom(tmp_path / "c", phantom(), PixelSpacing=[1.4, 0.7])).shape == (5, 80, 48)
    inverted = volume_in(write_dicom(tmp_path / "d", phantom(), PhotometricInterpretation="MONOCHROME1"))
    picture = Image.open(io.BytesIO(render(inverted, LUNG, SliceChoice())[1]))
    assert np.abs(255 - in_lung_window(phantom()[0]) - picture).max() <= 0.5001


def test_a_hospitals_folder_is_sorted_into_series(tmp_path):
    write_dicom(tmp_path / "a", phantom())
    (tmp_path / "a2").mkdir()
    shutil.move(tmp_path / "a/IM2", tmp_path / "a2")
    write_dicom(tmp_path / "scout", phantom(1), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path / "coronal", phantom(1), directions=(1, 0, 0, 0, 0, -1))
    write_dicom(tmp_path / "mr", phantom(1), Modality="MR")
    write_dicom(tmp_path / "dose", phantom(1), BurnedInAnnotation="YES")
    for phase in (1, 2):
        folder = write_dicom(
            tmp_path / "b", phantom(3), SeriesInstanceUID="1.2", StudyInstanceUID="1", AcquisitionNumber=phase
        )
        for file in list(folder.glob("IM*")):
            file.rename(folder / f"{phase}{file.name}")
    shutil.copy(tmp_path / "b/1IM0", tmp_path / "b/1IM0 copy")
    (tmp_path / "readme.txt").write_text("notes")
    found = find_volumes([tmp_path])
    assert list(map(len, found.volumes)) == [5, 3, 3] and not found.problems
    assert [len(files) for files in found.passed_over.values()] == [1] * 6


@pytest.mark.parametrize(
    ("selection", "positions"),
    [
        (SliceChoice(middle=True), [4]),
        (SliceChoice(number=2), [2]),
        (SliceChoice(number=-1), [7]),
        (SliceChoice(spread=3), [2, 4, 6]),
        (SliceChoice(spread=30), [1, 2, 3, 4, 5, 6, 7]),
        (SliceChoice(min_lung=0.18), [5, 6, 7]),  # the lung is 15 × (4n - 2) of 42 × 32 pixels
        (SliceChoice(min_lung=0.18, middle=True), [6]),
    ],
)
def test_choosing_slices(tmp_path, selection, positions):
    volume = phantom(7).repeat(4, axis=1).repeat(4, axis=2)
    assert list(render(volume_in(write_nifti(tmp_path / "a.nii", volume)), LUNG, selection)) == positions


def test_a_given_window_and_a_crop(tfcyto, tmp_path):
    scan = write_nifti(tmp_path / "a.nii", phantom())
    tfcyto("slices", scan, "--out", tmp_path / "out", "--window", "-500, 1000", "--crop", 0.5, "--slice", -1)
    (row,) = read_csv(tmp_path / "out/manifest.csv").itertuples()
    expected = np.interp(phantom()[-1, 10:30, 12:36], [-1000, 0], [0, 255])
    assert (
        row.window == "-500,1000" and np.abs(expected - Image.open(tmp_path / "out" / row.path)).max() <= 0.5
    )
    assert Window.parse("-600,1500") == LUNG
    assert (
        "Did you mean 'lung'"
        in tfcyto("slices", scan, "--out", tmp_path / "x", "--window", "lungs", status=2).output
    )


def test_nothing_in_the_output_says_who_the_patients_are(tmp_path):
    for label, patient in (("covid", "HOSP-991"), ("normal", "HOSP-992")):
        write_dicom(tmp_path / "in" / label / f"bed-{patient}", phantom(2), patient)

    def convert(name, **options):
        return slice_scans([tmp_path / "in"], tmp_path / name, class_folders=True, **options)

    sliced = convert("out", site="north")
    written = b"".join(
        bytes(f.relative_to(tmp_path)) + f.read_bytes() for f in (tmp_path / "out").rglob("*.*")
    )
    assert not any(word in written for word in (b"HOSP", b"hosp", b"Phantom", b"20200314", b"1.2.826"))
    key = read_csv(tmp_path / "out-key.csv").set_index("pseudonym").id
    assert dict(zip(sliced.slices.patient.map(key), sliced.slices.label, strict=True)) == {
        "HOSP-991": "covid",
        "HOSP-992": "normal",
    }
    assert sliced.key.stat().st_mode & 0o077 == 0

    patients = set(sliced.slices.patient)
    assert set(convert("again", site="North").slices.patient) == patients
    assert not set(convert("elsewhere", site="south").slices.patient) & patients
    (tmp_path / "secret").unlink()
    assert not set(convert("stranger", site="north").slices.patient) & patients
    assert set(convert("with-key", site="north", key=sliced.key).slices.patient) == patients
    with pytest.raises(UserError, match="outside"):
        convert("inside", key=tmp_path / "inside/key.csv")


@pytest.mark.parametrize(
    ("ids", "message"),
    [(["", "a", "b"], "blank"), (["ANONYMOUS"] * 3, "such as 'anonymous'"), (["77"] * 3, "same patient id")],
)
def test_useless_ids_are_refused_and_folders_can_stand_in(tmp_path, ids, message):
    for number, patient in enumerate(ids):
        write_dicom(tmp_path / f"in/case{number}/series", phantom(1), patient, SeriesInstanceUID="1.2")
    with pytest.raises(UserError, match=message):
        slice_scans([tmp_path / "in"], tmp_path / "out")
    assert (
        slice_scans([tmp_path / "in"], tmp_path / "out", patient_from="folder").slices.patient.nunique() == 3
    )


def test_one_patient_is_never_two_nor_two_one(tmp_path):
    for folder, patient in (("a", "1"), ("b", "1"), ("c", "2")):
        write_dicom(tmp_path / "in" / folder, phantom(1), patient)
        write_nifti(tmp_path / "nifti" / folder / "ct.nii", phantom(1))
        write_nifti(tmp_path / f"named/P{patient}_{folder}.nii", phantom(1))
    with pytest.raises(UserError, match="one PatientID: a and b"):
        slice_scans([tmp_path / "in"], tmp_path / "out", patient_from="folder")
    with pytest.raises(UserError, match="same patient id, 'ct'"):
        slice_scans([tmp_path / "nifti"], tmp_path / "out")
    for source, pattern in (("in", None), ("named", r"(P\d+)_")):
        slices = slice_scans([tmp_path / source], tmp_path / f"{source}-out", patient_pattern=pattern).slices
        assert (slices.patient.nunique(), slices.series.nunique()) == (2, 3)
    write_dicom(tmp_path / "in/d", phantom(1), "2", PatientName="Another^Phantom")
    with pytest.raises(UserError, match="more than one name"):
        slice_scans([tmp_path / "in"], tmp_path / "out")


def test_labels_from_a_table_bring_only_harmless_columns_that_are_asked_for(tfcyto, tmp_path):
    for name in ("007", "008", "009"):
        write_nifti(tmp_path / f"in/{name}.nii.gz", phantom(1))
    table = tmp_path / "labels.csv"
    table.write_text(
        "File;Label;grade;FullName;seen\n007.nii.gz;covid;CT-2;x y;1/2/2020\n008;normal;CT-0;z;\n9;covid;;;\n"
    )
    command = ("slices", tmp_path / "in", "--out", tmp_path / "out", "--labels", table, "--keep")
    for column in ("FullName", "seen", "File"):
        assert "looks like names, dates or ids" in tfcyto(*command, column, status=2).output
    tfcyto(*command, "grade")
    slices = read_csv(tmp_path / "out/manifest.csv").sort_values(["label", "grade"])
    assert slices.iloc[:, [1, 7]].to_numpy().tolist() == [
        ["covid", ""],
        ["covid", "CT-2"],
        ["normal", "CT-0"],
    ]
    assert slices.shape[1] == 8


def test_bad_scans_are_reported_and_the_rest_go_on(tfcyto, tmp_path):
    good = write_nifti(tmp_path / "in/good.nii.gz", phantom())
    (tmp_path / "in/empty.nii").touch()
    cut = write_nifti(tmp_path / "in/cut.nii", phantom())
    cut.write_bytes(cut.read_bytes()[:2000])
    write_nifti(tmp_path / "in/mask.nii", (phantom() > 0).astype(np.uint8))
    nibabel.Nifti1Image(phantom(), None).to_filename(tmp_path / "in/lost.nii")
    short = write_dicom(tmp_path / "in/dicom", phantom()) / "IM3"
    short.write_bytes(short.read_bytes()[:-500])
    errors = tfcyto("slices", good.parent, "--out", tmp_path / "out", status=1).stderr
    for expected in (
        "empty.nii is damaged",
        "cut.nii is damaged",
        "not Hounsfield",
        "which way",
        "IM3 cannot be read",
    ):
        assert expected in errors
    assert len(read_csv(tmp_path / "out/manifest.csv")) == len(list((tmp_path / "out").rglob("*.png"))) == 5


def test_the_eight_encodings_give_one_image(shared):
    folder = shared / "data/formats/dicom/one-slice-eight-encodings"
    pictures = [render(volume_in(file), LUNG, SliceChoice())[1] for file in folder.iterdir()]
    assert len(pictures) == 8 and len(set(pictures)) == 1
    expected = in_lung_window(pydicom.dcmread(folder / "uncompressed.dcm").pixel_array - 1024.0)
    assert np.abs(expected - Image.open(io.BytesIO(pictures[0]))).max() <= 0.5001


def test_enhanced_ct_takes_its_rescale_and_geometry_from_functional_groups(shared):
    file = shared / "data/formats/dicom/enhanced-multiframe.dcm"
    # Its rows run to the patient's right, and its first frame is the lower.
    assert np.array_equal(hounsfield(file), pydicom.dcmread(file).pixel_array[:, :, ::-1] - 1024.0)


def test_lung_is_found_in_real_chests_and_not_in_an_abdomen(shared):
    for patient in (shared / "data/formats/dicom/chest").iterdir():
        assert [0.25 < lung_share(each) < 0.5 for each in hounsfield(patient)] == [True] * 6
    assert max(map(lung_share, hounsfield(shared / "data/formats/nifti/abdomen.nii.gz")[:20])) < 0.05


@pytest.mark.parametrize(
    ("name", "offset", "message"),
    [
        ("chest/P002/IM0051.dcm", 50_000, "pixels are damaged: Corrupt"),
        ("one-slice-eight-encodings/JPEG2000LosslessOnly.dcm", 39, "damaged"),
    ],
)
def test_a_damaged_stream_gives_no_picture(tfcyto, shared, tmp_path, name, offset, message):
    content = bytearray((shared / "data/formats/dicom" / name).read_bytes())
    start = content.rindex(b"\xe0\x7f\x10\x00") + offset
    content[start : start + 200] = np.random.default_rng(1).bytes(200) if "2000" in name else bytes(200)
    write_nifti(tmp_path / "in/good.nii", phantom(1))
    (tmp_path / "in/bad.dcm").write_bytes(content)
    assert (
        message
        in tfcyto("slices", tmp_path / "in", "--out", tmp_path / "out", status=1).stderr.split("bad.dcm")[1]
    )
    assert len(read_csv(tmp_path / "out/manifest.csv")) == 1
