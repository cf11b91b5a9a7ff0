import csv
import json
import os
import re
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

from tests.studies import SCHEME, TWO, cohort, predictions, write_images, write_study
from tfcyto.analysis.compare import compare
from tfcyto.analysis.curves import GRID, curve_bands, mean_curves
from tfcyto.analysis.predictions import ArmPredictions, predictions_by_fit
from tfcyto.folder.record import FitKey
from tfcyto.report.gallery import choose_examples
from tfcyto.report.methods import methods_paragraph
from tfcyto.report.study import write_report
from tfcyto.report.table import Table, latex_text
from tfcyto.tables import spreadsheet_text

CLASSES = ("<script>", "50%_x", r"$\bad{$")
ARMS = {"<b>gabor</b>": 1.0, "=cmd": 1.5, "plain": 0.5}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A running study with a failed fit, whose every name would do harm if it were not kept as text."""
    images = cohort(36, 3, CLASSES)
    images["group"] = "=1+" + images["group"].str.removeprefix("patient")
    folder = write_study(
        tmp_path_factory.mktemp("study"),
        ARMS,
        images,
        CLASSES,
        repeats=4,
        failed=[("plain", 4, 1)],
        missing=[("=cmd", 4, 4)],
        changes={"<b>gabor</b>": {"model": {"gabor": True}}},
    )
    write_images(folder)
    before, after = np.random.default_rng(0).normal(size=(2, 5, 5, 3, 8))
    first = folder.fit_folder(FitKey(arm="<b>gabor</b>", repeat=1, fold=1))
    np.savez(first / "gabor_filters.npz", before=before, after=after)
    examples = choose_examples(folder)
    folder.write_gallery_maps({key: np.eye(4) for key in zip(examples["arm"], examples["path"], strict=True)})
    write_report(folder.path)
    return folder


def words(page):
    return re.sub(r"base64,[^\"]+", "", page.read_text("utf-8"))


def test_every_table_and_figure_is_saved_in_two_forms(study):
    files = study.path / "report"
    stems = {
        suffix: {file.stem for file in files.glob(f"*.{suffix}")} for suffix in ("png", "pdf", "csv", "tex")
    }
    assert stems["png"] == stems["pdf"] == {
        "forest", "roc_pr", "roc_pr_by_class", "confusion", "box_plots", "critical_difference",
        "nemenyi_map", "learning_curves_loss", "learning_curves_accuracy", "gabor_filters", "flow",
        "calibration", "confusion_by_group", "gallery", "gallery_2",
    }  # fmt: skip
    assert (
        stems["csv"]
        == stems["tex"]
        >= {"cohort", "exclusions", "results", "by_class", "subgroups_by_site", "failed_fits"}
    )
    with Image.open(files / "forest.png") as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.1)
    saved = pd.read_csv(files / "results.csv").set_index("arm")["mean"]
    assert saved["plain"] == pytest.approx(compare([study.path]).evaluations[0].estimates["plain"].value)


def test_the_verdict_comes_first_and_says_that_the_study_is_running(study):
    page = words(study.path / "report.html")
    assert re.findall("<h2[^>]*>(.*)</h2>", page)[:3] == ["Summary", "Cohort", "Results"]
    opening = page[: page.index("Cohort</h2>")]
    assert all(
        text in opening for text in ("108 images", "from 36 patients", "<td>patient</td>", "<td>image</td>")
    )
    assert "statistics over seeds say little" in page
    assert page.index("47 of 48 fits have ended") < page.index("Cohort</h2>")
    assert "nan" not in re.findall(r"\w+", page.lower())


def test_names_stay_text(study):
    page, files = words(study.path / "report.html"), study.path / "report"
    assert "<script" not in page and "<b>" not in page
    assert "&lt;script&gt;" in page
    latex = (files / "cohort.tex").read_text("utf-8")
    assert all(
        text in latex
        for text in (r"50\%\_x", r"\textless{}script\textgreater{}", r"\$\textbackslash{}bad\{\$")
    )
    cells = {
        cell
        for file in files.glob("*.csv")
        for row in csv.reader(file.read_text("utf-8").splitlines())
        for cell in row
    }
    assert "'=cmd" in cells and any(cell.startswith("'=1+") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


@given(st.text(st.sampled_from(list("\\{}$&#^_%~ a=+-@1\t"))))
def test_no_text_is_a_command_or_a_formula(text):
    assert not re.search(r"[\\{}$&#^_%~]", re.sub(r"\\text[a-z]+\{\}|\\[{}$&#_%]", "", latex_text(text)))
    if (cell := spreadsheet_text(text)).strip().startswith(("=", "+", "-", "@")):
        assert float(cell) == float(text)


def test_numbers_stay_numbers_in_a_csv(tmp_path):
    Table("gap", "", pd.DataFrame({"=x": [-0.25, np.nan], "n": [1, 2]})).save(tmp_path)
    assert (tmp_path / "gap.csv").read_text() == "'=x,n\n-0.25,1\n,2\n"


def test_the_gallery_has_the_surest_error_and_overlays(study):
    examples = choose_examples(study)
    arm = examples["arm"][0]
    wrong = study.predictions(arm=arm, repeat=1).query("label != prediction")
    assert examples["confidence"][0] == wrong.filter(like="p_").to_numpy().max()
    assert examples["arm"].nunique() == 2
    assert "Grad-CAM map" in words(study.path / "report.html")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_loads_it_with_no_error_and_no_request(study, tmp_path):
    def load(page):
        """What the page logged, and what it asked for. The browser's own requests have no initiator."""
        log = tmp_path / "network.json"
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
        flags += ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
        flags += [
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={tmp_path / page.stem}",
        ]
        flags += ["--enable-logging=stderr", f"--log-net-log={log}", "--dump-dom"]
        flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        done = subprocess.run(
            ["chromium", *flags, page.as_uri()], capture_output=True, text=True, check=True, timeout=180
        )
        events = [event.get("params", {}) for event in json.loads(log.read_text())["events"]]
        asked = [
            each["url"]
            for each in events
            if each.get("initiator", "not an origin") != "not an origin" and "url" in each
        ]
        return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line], asked

    page, logged, asked = load(study.path / "report.html")
    assert "Provenance" in page
    assert (logged, asked) == ([], [])
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    # The check itself must be able to fail.
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        picture = f"http://127.0.0.1:{server.server_port}/picture.png"
        (tmp_path / "bad.html").write_text(f'<img src="{picture}"><script>missing()</script>')
        _, logged, asked = load(tmp_path / "bad.html")
        server.shutdown()
    assert logged and picture in asked


def test_no_images_leaves_no_picture_or_id_even_from_an_earlier_report(study, tmp_path, tfcyto):
    copy = shutil.copytree(study.path, tmp_path / "copy")
    (copy / "report" / "my notes.txt").write_text("mine")
    tfcyto("report", copy, "--no-images")
    files = [
        copy / "report.html",
        *(file for file in (copy / "report").iterdir() if file.suffix in (".csv", ".tex", ".txt")),
    ]
    assert not [
        file for file in files if re.search(r"image/jpeg|image\d+\.png|=1\+|blurred|labels\.csv", words(file))
    ]
    assert not list((copy / "report").glob("gallery*")) and "Grad-CAM" not in words(files[0])
    assert (copy / "report" / "my notes.txt").read_text() == "mine"


def test_a_users_file_is_not_replaced(study, tmp_path, tfcyto):
    (tmp_path / "thesis.html").write_text("mine")
    assert (
        "already exists" in tfcyto("report", study.path, "--out", tmp_path / "thesis.html", status=2).stderr
    )
    assert (tmp_path / "thesis.html").read_text() == "mine"


def test_a_study_with_no_finished_fit_has_a_report(tmp_path):
    write_study(tmp_path, {"a": 1}, repeats=1, missing=[("a", 1, fold) for fold in range(1, 5)])
    assert "no fit has finished" in words(write_report(tmp_path))


def test_one_ungrouped_arm_and_lost_images(tmp_path):
    images = cohort(40, 1).assign(group=lambda table: table["path"])
    write_study(tmp_path, {"a": 1}, images, repeats=1, data={"group": "none"})
    page = words(write_report(tmp_path))
    assert page.index("group: none") < page.index("Cohort</h2>")
    assert all(
        text in page for text in ("nothing to compare", "could not be read", "without regard to patients")
    )


def test_the_methods_say_what_was_run(tmp_path):
    changes = {
        "sam": {"train": {"sam_rho": 0.05, "optimizer": "sgd"}},
        "plain": {"train": {"optimizer": "sgd"}},
    }
    study = write_study(tmp_path, {"plain": 1, "sam": 1}, repeats=2, failed=[("sam", 2, 1)], changes=changes)
    text = methods_paragraph(study, compare([study.path]))
    for said in (
        "200 images (100 normal and 100 abnormal) from 40 patients",
        "2 repeats of stratified 4-fold",
        "15 finished and 1 failed",
        "'plain' used SGD with momentum 0.9.",
        "'sam' used sharpness-aware minimisation (ρ = 0.05) over SGD",
        "score was the mean probability over all the images",
        "Youden's point",
        "never on the patient being judged",
        "a jackknife over patients of the mean over test parts",
    ):
        assert said in text
    assert "Holm" not in text and "fixed test set" not in text


def test_the_curves_enclose_the_reported_areas():
    table = predictions(cohort(60), {"a": 1}, repeats=1).assign(fold=1)
    fits = predictions_by_fit(table, SCHEME)
    areas = np.trapezoid(mean_curves(ArmPredictions(fits), [1]), GRID)
    truth, chances = table["label"] == "abnormal", table["p_abnormal"]
    assert areas == pytest.approx(
        [roc_auc_score(truth, chances), average_precision_score(truth, chances)], abs=0.005
    )


def test_a_band_is_as_wide_as_the_binomial_error_of_a_sensitivity():
    rng = np.random.default_rng(0)
    found = np.r_[np.ones(140), np.zeros(60), np.full(200, 0.5)] * 0.9 + rng.uniform(0, 0.01, 400)
    table = pd.DataFrame(
        {"group": range(400), "label": np.repeat(TWO[::-1], 200), "p_abnormal": found, "p_normal": 1 - found}
    )
    arm = ArmPredictions(predictions_by_fit(table, SCHEME))
    low, high = curve_bands(arm, [1], mean_curves(arm, [1]))
    assert (high - low)[0, 100] == pytest.approx(2 * 1.96 * np.sqrt(0.7 * 0.3 / 200), rel=0.2)


def test_a_grids_arms_get_readable_names_and_other_rules_need_no_new_fit(tmp_path, tfcyto):
    arms = {"sam_rho=0, optimizer=sgd": 1, "sam_rho=0.05, optimizer=sgd": 1}
    write_study(tmp_path, arms, repeats=1, compare={"baseline": "sam_rho=0, optimizer=sgd"})
    tfcyto("report", tmp_path, "--aggregate", "Top 10%", "--target-sensitivity", "0.8")
    methods = (tmp_path / "report/methods.txt").read_text("utf-8")
    assert "10% most suspicious images" in methods and "a target sensitivity of 80%" in methods
    assert "SAM ρ = 0.05, SGD" in (tmp_path / "report/results.tex").read_text("utf-8").replace(r"$\rho$", "ρ")
    assert set(arms) < set(pd.read_csv(tmp_path / "report/results.csv")["arm"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_every_latex_table_compiles(study, tmp_path):
    tables = "".join(
        file.read_text("utf-8") + r"\clearpage" for file in (study.path / "report").glob("*.tex")
    )
    head = r"\documentclass{article}\usepackage{booktabs, adjustbox}\begin{document}"
    (tmp_path / "all.tex").write_text(head + "\n" + tables + r"\end{document}", "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout[-1000:]
