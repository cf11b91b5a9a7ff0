import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tfcyto.audit import probes
from tfcyto.audit.appearance import Appearance, chi_squared
from tfcyto.data.splits import Split
from tfcyto.report.audit_text import probe_sentence


def run(labels, groups, measured, widths=100, **columns):
    table = pd.DataFrame({"label": np.asarray(labels).astype(str), "block": groups, **columns})
    facts = pd.DataFrame({"width": widths, "height": 100, "format": "PNG", "mode": "RGB"}, table.index)
    appearance = Appearance(
        measured, measured[:, :2], np.zeros(len(table), bool), np.zeros(0), measured[:, :3]
    )
    return {probe.probe: probe for probe in probes.run_probes("", table, facts, appearance)}


def test_auc_is_scikit_learns_and_the_variance_twice_hanley_and_mcneils():
    rng = np.random.default_rng(0)
    is_case = np.arange(4000) % 2 == 0
    scores, rows = (rng.normal(size=4000) + 0.5 * is_case).round(1), np.arange(4000)
    found = probes._estimate(scores, is_case, rows, [Split(1, 1, rows[:0], rows[:0], rows)])
    auc = roc_auc_score(is_case, scores)
    variance = (auc / (2 - auc) + 2 * auc**2 / (1 + auc) - 2 * auc**2) / 2000
    assert found.auc == pytest.approx(auc)
    assert auc * (1 - auc) / found.trials == pytest.approx(2 * variance, rel=0.05)


def test_what_only_tells_patients_apart_is_rarely_flagged():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(24), 20)
    flags = []
    for _ in range(40):
        measured = rng.normal(size=(24, 6))[groups] + 0.1 * rng.normal(size=(480, 6))
        flags.append(any(probe.flagged for probe in run(groups % 2, groups, measured).values()))
    assert sum(flags) <= 3


def test_a_site_and_a_size_in_the_midst_of_others_are_found():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    found = run(
        labels,
        np.arange(200) // 4 * 2 + labels,
        rng.normal(size=(200, 4)),
        widths=np.where(labels, 224, rng.integers(200, 250, 200)),
        ScannerModel=np.where(labels ^ (rng.random(200) < 0.1), "A", "B"),
        clinical_diagnosis=labels.astype(str),
    )
    assert {name for name, probe in found.items() if probe.flagged} == {"size", "ScannerModel"}
    assert found["ScannerModel"].auc == pytest.approx(0.9, abs=0.05)
    assert found["format"].auc == 0.5 and "all images are alike" in probe_sentence(found["format"])


def test_one_marked_class_among_seven_is_named():
    labels = np.arange(280) % 7
    measured = np.random.default_rng(0).normal(size=(280, 4)) + 3 * (labels == 5)[:, None]
    border = run(labels, np.arange(280), measured)["border"]
    assert (border.flagged, border.label) == (True, "5")


def test_four_patients_prove_nothing():
    groups = np.repeat(np.arange(4), 50)
    measured = np.random.default_rng(0).normal(size=(200, 4)) + 9 * (groups % 2)[:, None]
    border = run(groups % 2, groups, measured)["border"]
    assert (border.auc, border.flagged) == (1, False)
    assert "too few patients" in probe_sentence(border)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 7)), min_size=2, max_size=30))
def test_any_small_cohort_gives_a_sound_answer(images):
    labels, groups = np.array(images).T
    for probe in run(labels, groups, np.random.default_rng(0).normal(size=(len(labels), 3))).values():
        assert probe.auc is None or 0 <= probe.ci[0] <= probe.auc + 1e-9 <= probe.ci[1] + 2e-9
        assert "nan" not in probe_sentence(probe)


@given(st.integers(0, 1000))
def test_chi_squared_is_a_quarter_of_opencvs_alternative(seed):
    one, other = np.random.default_rng(seed).dirichlet(np.full(32, 0.2), 2).astype(np.float32)
    assert chi_squared(one, other) == pytest.approx(
        cv2.compareHist(one, other, cv2.HISTCMP_CHISQR_ALT) / 4, 1e-4
    )
