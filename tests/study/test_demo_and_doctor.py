import os

from tfcyto.cli import demo

from tests.study.studies import table
from tfcyto.device import Device, unused_gpu_warning


def test_the_demo_goes_from_slides_to_a_report_and_a_screened_slide(tmp_path, tfcyto, monkeypatch):
    monkeypatch.setattr(demo, "PATIENTS", 8)
    monkeypatch.setattr(
        demo,
        "STUDY_FILE",
        demo.STUDY_FILE.replace("folds: 4", "folds: 2").replace("repeats: 2", "repeats: 1"),
    )
    pages = tfcyto("demo", "--out", tmp_path / "demo").stdout.split()[-2:]
    assert all(page.endswith(".html") and (tmp_path / page).is_file() for page in pages)
    assert table(tmp_path / "demo/study/metrics.csv").query("level == 'image'")["auc"].mean() > 0.7
    tfcyto("demo", "--out", tmp_path / "demo", status=2)


def test_the_doctor_gives_a_fix_for_what_is_broken_and_passes_the_rest(tmp_path, tfcyto, monkeypatch):
    (tmp_path / "openslide.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    lines = tfcyto("doctor", status=1).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ok", "ok", "FAILED", "Fix:", "ok", "ok", "ok"]
    assert "convolution" in lines[0] and "openslide-bin" in lines[3]


def test_a_gpu_that_only_the_driver_sees_is_said_loudly(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Some GPU\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "NOT BEING USED. The driver sees Some GPU" in unused_gpu_warning(
        Device("tensorflow", "CPU", is_gpu=False)
    )
    assert unused_gpu_warning(Device("tensorflow", "GPU", is_gpu=True)) is None
