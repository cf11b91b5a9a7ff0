"""One scan stays one scan, two stay two, and what is no slice is passed over."""

import pytest
from pydicom import uid

from tests.ingest.builders import phantom
from tests.ingest.ct_builders import write_series, write_slice
from tfcyto.ingest.slicing.dicom_files import CAPTURE
from tfcyto.ingest.slicing.series import find_volumes

HU = phantom()


def scans_of(folder, passes, apart="AcquisitionNumber"):
    """Each scan's heights, from a list of heights for each acquisition or folder."""
    for part, heights in enumerate(passes):
        for number, height in enumerate(heights):
            where, tags = (
                (f"{part:02}/{number}", {}) if apart == "folder" else (f"{part}-{number}", {apart: part})
            )
            write_slice(folder / where, HU[0], height, InstanceNumber=number, **tags)
    found = find_volumes([folder])
    assert not found.problems
    return sorted([frame.position[2] for frame in volume.frames] for volume in found.volumes)


@pytest.mark.parametrize("apart", ["AcquisitionNumber", "folder"])
@pytest.mark.parametrize(
    "passes",
    [
        [range(6), range(5, 10), range(10, 15)],
        [range(14, 8, -1), range(9, -1, -1)],
        [[0, 1, 2, 3, 3, 4, 5]],
        [range(6), [3]],
        [range(5), range(10, 15), range(4, 10)],
        [[height] for height in (0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9, 10)],
    ],
)
def test_table_steps_and_a_repeated_position_are_one_scan(tmp_path, passes, apart):
    assert scans_of(tmp_path, passes, apart) == [sorted({height for each in passes for height in each})]


@pytest.mark.parametrize(
    ("passes", "scans"),
    [
        ([range(4), range(4)], [range(4)] * 2),
        ([range(12), range(4, 7)], [range(12), range(4, 7)]),
        ([range(4), range(4, 8)] * 2, [range(8)] * 2),
        ([[height] for height in range(4)] * 2, [range(4)] * 2),
        ([[0], [0]], [[0], [0]]),
        ([[0, 5, 10], [0.01, 5.01, 10.01]], [[0, 5, 10], [0.01, 5.01, 10.01]]),
    ],
)
def test_passes_over_one_place_are_never_mixed(tmp_path, passes, scans):
    assert scans_of(tmp_path, passes) == [list(each) for each in scans]


def test_the_later_of_two_images_is_kept_and_two_whole_scans_are_refused(tmp_path):
    scans_of(tmp_path / "a", [[0, 1, 1, 2]])
    assert [[file.name for file in each] for each in find_volumes([tmp_path / "a"]).passed_over.values()] == [
        ["0-1"]
    ]
    for number in range(8):
        write_slice(tmp_path / f"b/{number}", HU[0], number % 4)
    assert "more than one image at 4 positions" in find_volumes([tmp_path / "b"]).problems[0]


def test_a_rounded_tilt_is_one_scan(tmp_path):
    for number in range(6):
        tilt = [1, 0, 0, 0, 0.965 + (-1) ** number * 1e-5, -0.26225]
        write_slice(tmp_path / str(number), HU[0], 5 * number, ImageOrientationPatient=tilt)
    assert list(map(len, find_volumes([tmp_path]).volumes)) == [6]


def test_a_missing_file_is_a_gap_and_a_change_of_spacing_is_not(tmp_path, printed):
    heights = [*range(0, 12), *range(12, 42, 5)]
    assert scans_of(tmp_path, [heights]) == [heights] and "gap" not in printed.readouterr().err
    (tmp_path / "0-5").unlink()
    find_volumes([tmp_path])
    assert "has 1 gap" in printed.readouterr().err


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"ImageType": ["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]},
        {"SeriesDescription": "Dose Report"},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
    ],
)
def test_captures_and_dose_reports_are_passed_over(tmp_path, tags):
    write_series(tmp_path / "low", HU, SeriesDescription="Chest low dose")
    write_series(
        tmp_path / "converted", HU, SeriesInstanceUID="1.4", SOPClassUID=uid.SecondaryCaptureImageStorage
    )
    write_series(tmp_path / "report", HU[:2], SeriesInstanceUID="1.5", **tags)
    found = find_volumes([tmp_path])
    assert list(map(len, found.volumes)) == [5, 5]
    assert {file.parent.name for file in found.passed_over[CAPTURE]} == {"report"}
