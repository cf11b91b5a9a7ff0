"""`tfcyto slices` goes on in a folder that it has begun."""

import shutil

import pytest

from tests.ingest.builders import phantom, read_csv, write_dicom, write_nifti
from tfcyto.ingest.slicing import converting


@pytest.fixture
def command(tmp_path):
    for number, label in enumerate(["covid", "covid", "normal"]):
        write_nifti(tmp_path / f"in/{label}/P{number}.nii", phantom(2) + number)
    return ("slices", tmp_path / "in", "--workers", 1, "--out", tmp_path / "out")


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")}


def test_an_interrupted_run_ends_as_a_whole_one_would(tfcyto, command, tmp_path, monkeypatch):
    tfcyto(*command[:-1], tmp_path / "whole", "--class-folders")
    render, seen, stop_at = converting.render_apart, [], ["P1"]

    def render_or_stop(volume, *rest):
        if volume.name in stop_at:
            raise KeyboardInterrupt
        seen.append(volume.name)
        return render(volume, *rest)

    monkeypatch.setattr(converting, "render_apart", render_or_stop)
    tfcyto(*command, "--class-folders", status=130)
    seen.clear()
    stop_at.clear()
    tfcyto(*command, "--class-folders")
    assert seen == ["P1", "P2"] and contents(tmp_path / "out") == contents(tmp_path / "whole")

    # A kill can leave a picture cut short, but then its scan has no record.
    record = next((tmp_path / "out").rglob("scan.json"))
    record.unlink()
    next(record.parent.glob("*.png")).write_bytes(b"")
    tfcyto(*command, "--class-folders")
    assert len(seen) == 3 and contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_later_run_adds_scans_and_erases_nothing(tfcyto, command, tmp_path):
    tfcyto(*command, "--class-folders")
    manifest = tmp_path / "out/manifest.csv"
    before = read_csv(manifest)
    shutil.move(tmp_path / "in/normal", tmp_path / "in/moved")
    write_dicom(tmp_path / "in/a-later-visit", phantom(3), "p-02")
    tfcyto(*command)
    after = read_csv(manifest)
    assert len(after.merge(before)) == 6 and (
        len(after),
        after.patient.nunique(),
        after.series.nunique(),
    ) == (9, 3, 4)

    assert "other settings" in tfcyto(*command, "--window", "bone", status=2).output
    assert "earlier run" in tfcyto(*command, "--site", "north", status=2).output
    manifest.write_text(manifest.read_text().replace("covid", "flu"))
    assert "has been edited" in tfcyto(*command, status=2).output
    manifest.unlink()
    write_nifti(tmp_path / "in/covid/P0.nii", phantom(4))
    assert "earlier run" in tfcyto(*command, status=2).output


def test_a_run_that_converts_nothing_leaves_no_folder(tfcyto, command, tmp_path):
    tfcyto(*command, "--slice", 9, status=2)
    assert not (tmp_path / "out").exists()
