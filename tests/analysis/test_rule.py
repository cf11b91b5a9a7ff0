"""From images to a patient's score and decision."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import pmean
from sklearn.metrics import cohen_kappa_score

from tests.studies import cohort, write_study
from tfcyto.analysis.compare import compare
from tfcyto.analysis.pooling import UNKNOWN, pool, pool_classes, tiers_of, worst_labels
from tfcyto.analysis.rule import Rule, Scored
from tfcyto.analysis.scoring import score
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.analysis.study_tables import groups_table
from tfcyto.data.grades import grades_of
from tfcyto.data.labels import class_finder
from tfcyto.errors import UserError

BETHESDA = ["Negative for intraepithelial lesion", "ASC-US", "LSIL", "ASC-H", "HSIL", "SCC"]


def table_of(patients, folds=4):
    """`patients` are pairs of arrays: whether each image is abnormal, and its predicted probability."""
    sizes = [len(truth) for truth, _ in patients]
    number, (truth, chances) = (
        np.repeat(np.arange(len(sizes)), sizes),
        map(np.concatenate, zip(*patients, strict=True)),
    )
    columns = {
        "fold": number // 2 % folds + 1,
        "path": np.arange(len(number)),
        "group": [f"P{n}" for n in number],
    }
    return pd.DataFrame(columns | {"label": np.where(truth, "abnormal", "normal"), "p_abnormal": chances})


def compared(tmp_path, table, **options):
    table.to_csv(tmp_path / "a.csv", index=False)
    return compare([tmp_path / "a.csv"], **options)


def by_patient(comparison, *metrics):
    fits = comparison.evaluations[0].at("group")["a"].fits
    return [np.mean([score(fit, metric) for fit in fits]) for metric in metrics]


def slide(rng, size, abnormal, gap=4.0, patient_sd=0.3):
    truth = np.arange(size) < abnormal
    return truth, expit(rng.normal(-3, 1.2, size) + gap * truth + rng.normal(0, patient_sd))


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [("mean", 0.4), ("max", 0.9), ("top2", 0.55), ("top50%", (0.9 + 0.5 * 0.2) / 1.5), ("top1%", 0.9)],
)
def test_images_become_one_score(aggregate, expected):
    assert pool(np.array([0.1, 0.3, 0.9, 0.2]), np.array([0, 1, 0, 0]), aggregate) == pytest.approx(
        [expected, 0.3]
    )


@given(
    st.lists(st.floats(1e-6, 1), min_size=1, max_size=30),
    st.sampled_from([1, 2, 4, 8, 16]),
    st.integers(2, 9),
)
def test_a_power_mean_is_scipys_and_more_of_the_same_images_do_not_raise_it(values, power, times):
    groups = np.repeat([0, 1], [len(values), len(values) * times])
    assert pool(np.tile(values, times + 1), groups, f"power{power}") == pytest.approx(
        [pmean(values, power)] * 2
    )


@given(st.integers(0, 10**6), st.sampled_from(["mean", "max", "top3", "top20%", "power8"]))
def test_a_patients_scores_sum_to_one_and_the_mean_is_the_mean(seed, aggregate):
    rng = np.random.default_rng(seed)
    chances, groups = rng.dirichlet([0.3] * 4, 30), np.arange(30) % 4
    tiers = tiers_of(4, [None, 1][seed % 2], [None, (2, 0, 3, 1)][seed // 2 % 2])
    scores = pool_classes(chances, groups, tiers, [aggregate, "mean"])
    assert scores[aggregate].sum(axis=1) == pytest.approx(1)
    np.testing.assert_allclose(scores["mean"], pd.DataFrame(chances).groupby(groups).mean())


@pytest.mark.parametrize(
    ("positive", "grades", "expected"),
    [(None, None, [UNKNOWN, 1]), (0, None, [0, 1]), (None, (1, 2, 0), [0, 1])],
)
def test_a_patient_takes_the_worst_label_if_there_is_an_order(positive, grades, expected):
    assert (
        list(worst_labels(np.array([0, 2, 1, 1]), np.array([0, 0, 0, 1]), tiers_of(3, positive, grades)))
        == expected
    )


@pytest.mark.parametrize("folds", [1, 4])
def test_a_perfect_cell_classifier_is_right_about_every_patient(tmp_path, folds):
    truths = [np.arange(50) < 5 * (patient % 2) for patient in range(60)]
    comparison = compared(tmp_path, table_of([(each, np.where(each, 0.99, 0.01)) for each in truths], folds))
    assert by_patient(comparison, "sensitivity", "specificity") == [1, 1]


def test_auto_finds_a_few_cells_among_thousands_where_the_mean_cannot(tmp_path):
    rng = np.random.default_rng(0)
    table = table_of([slide(rng, 2000, 5 * (n % 2), gap=7, patient_sd=0.4) for n in range(40)])
    assert by_patient(compared(tmp_path, table), "balanced_accuracy")[0] > 0.9
    assert by_patient(compared(tmp_path, table, aggregate="mean"), "balanced_accuracy")[0] < 0.75


def test_auto_is_the_mean_for_patients_whose_images_share_a_label(tmp_path):
    rng = np.random.default_rng(0)
    table = table_of([slide(rng, size := rng.integers(3, 60), size * (n % 2), gap=0.8) for n in range(80)])
    groups = groups_table(compared(tmp_path, table).results).set_index("group")
    assert set(groups["aggregate"]) == {"mean"}
    np.testing.assert_allclose(
        groups["p_abnormal"], table.groupby("group")["p_abnormal"].mean()[groups.index]
    )


@pytest.mark.parametrize("folds", [1, 4])
def test_a_patients_own_label_never_moves_their_threshold(tmp_path, folds):
    rng = np.random.default_rng(1)
    table = table_of([slide(rng, 20, 2 * (n % 2), gap=2) for n in range(24)], folds)
    before = groups_table(compared(tmp_path, table, target_sensitivity=0.7).results).set_index("group")
    moved = []
    for patient in ("P0", "P1", "P7"):
        own = table["group"] == patient
        other = "normal" if (table["label"][own] == "abnormal").any() else "abnormal"
        after = groups_table(
            compared(
                tmp_path, table.assign(label=table["label"].mask(own, other)), target_sensitivity=0.7
            ).results
        )
        after = after.set_index("group").loc[before.index]
        kept = ["prediction", "p_abnormal", "threshold"]
        assert after.loc[patient, kept].equals(before.loc[patient, kept]) and after["label"][patient] == other
        moved.append(not after["threshold"].equals(before["threshold"]))
    assert any(moved), "it does move the others'"


def test_labels_that_carry_no_signal_give_a_balanced_accuracy_of_a_half(tmp_path):
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        patients = [slide(rng, rng.integers(5, 30), 2 * (n % 2), gap=0) for n in range(60)]
        found += by_patient(compared(tmp_path, table_of(patients)), "balanced_accuracy")
    assert np.mean(found) == pytest.approx(0.5, abs=0.03)


def test_a_large_normal_slide_is_not_flagged_more_often_and_the_target_holds_on_new_slides():
    rng, start = np.random.default_rng(0), Rule.start([[0], [1]])

    def slides(number):
        sizes, positive = np.exp(rng.uniform(*np.log([50, 5000]), number)).astype(int), np.arange(number) % 2
        shares = np.exp(rng.uniform(*np.log([0.01, 0.3]), number)) * positive
        tiles = np.concatenate(
            [
                slide(rng, size, size * share, gap=3, patient_sd=0)[1]
                for size, share in zip(sizes, shares, strict=True)
            ]
        )
        scores = start.score_every_way(
            np.column_stack([1 - tiles, tiles]), np.repeat(np.arange(number), sizes)
        )
        return Scored(positive, np.arange(number), sizes, scores)

    new, rules = slides(1000), [start.set_on(slides(80)) for _ in range(10)]
    flagged = np.mean([rule.decide(new.scores[rule.aggregate], 0.9) for rule in rules], axis=0)
    normal, large = new.labels == 0, new.sizes > 500
    assert 0.85 <= flagged[~normal].mean() <= 0.97
    assert flagged[normal & large].mean() <= flagged[normal & ~large].mean()


def test_a_target_is_set_after_training_for_images_and_patients_apart(tmp_path, tfcyto):
    rng = np.random.default_rng(0)
    compared(tmp_path, table_of([slide(rng, 30, 4 * (n % 2), gap=2) for n in range(200)]))
    tables = json.loads(tfcyto("compare", tmp_path / "a.csv", "--target-sensitivity", 0.9, "--json").stdout)[
        "tables"
    ]
    for level in ("image", "group"):
        (row,) = (each for each in tables[f"clinical_by_{level}"] if each["metric"] == "sensitivity")
        assert row["mean"] == pytest.approx(0.9, abs=0.025)
        assert {each["target"] for each in tables[f"operating_points_by_{level}"]} == {None, 0.9, 0.95}
    assert (
        "between 0 and 1"
        in tfcyto("compare", tmp_path / "a.csv", "--target-sensitivity", 95, status=2).stderr
    )


def test_a_target_that_too_few_patients_cannot_promise_is_said(tmp_path):
    rng = np.random.default_rng(0)
    table = table_of([slide(rng, 10, 3 * (n % 2)) for n in range(16)])
    assert any(
        "at least 19 positive" in note for note in compared(tmp_path, table, target_sensitivity=0.95).notes()
    )


def test_another_hospital_is_judged_by_the_training_hospitals_threshold(tmp_path):
    rng = np.random.default_rng(0)
    home = table_of([slide(rng, 20, 8 * (n % 2)) for n in range(20)], 1).assign(train_set="a", test_set="a")
    away = home.assign(
        test_set="b",
        path=home["path"] + 1000,
        group="B" + home["group"],
        p_abnormal=0.9 + home["p_abnormal"] / 10,
    )
    fits = [
        evaluation.at("group")["a"].fits[0]
        for evaluation in compared(tmp_path, pd.concat([home, away])).evaluations
    ]
    assert [score(fit, "specificity") for fit in fits] == [1, 0]


def test_the_rules_for_new_patients_rest_on_every_held_out_patient(tmp_path):
    study = write_study(tmp_path, {"a": 1}, cohort(60), changes={"a": {"train": {"target_sensitivity": 0.8}}})
    rules, tested = StudyRules(study, "a").of(None), study.predictions().query("label == 'abnormal'")
    assert (tested["p_abnormal"] >= rules.image_threshold()).mean() == pytest.approx(0.8, abs=0.015)
    patients = tested.groupby(["repeat", "group"])["p_abnormal"].mean()
    assert (patients >= rules.patient.threshold(0.8)).mean() == pytest.approx(0.8, abs=0.025)


def graded(names):
    """Each patient has six images of the mildest grade, and two of their own. Every image is answered rightly."""
    grade = np.concatenate([[0] * 6 + [patient % len(names)] * 2 for patient in range(8 * len(names))])
    patient = np.arange(len(grade)) // 8
    table = pd.DataFrame({"fold": patient // len(names) % 4, "path": np.arange(len(grade)), "group": patient})
    chances = {
        f"p_{name}": np.where(grade == names.index(name), 0.95, 0.05 / (len(names) - 1))
        for name in sorted(names)
    }
    return table.assign(label=np.array(names)[grade], **chances)


def test_bethesda_patients_take_their_worst_grade_and_are_graded_by_their_few_worst_cells(tmp_path):
    comparison = compared(tmp_path, graded(BETHESDA))
    assert groups_table(comparison.results)["label"].value_counts().to_dict() == dict.fromkeys(BETHESDA, 8)
    assert by_patient(comparison, "accuracy", "kappa") == [1, 1]


def test_without_an_order_what_needs_one_is_left_out_until_it_is_given(tmp_path, tfcyto):
    names = ["reactive", "atypical", "malignant"]
    table = graded(names).assign(prediction=lambda rows: np.roll(rows["label"], 1))
    comparison = compared(tmp_path, table)
    assert any("grades: [" in note and "no results by patient" in note for note in comparison.notes())
    tables = json.loads(tfcyto("compare", tmp_path / "a.csv", "--json").stdout)["tables"]
    assert "clinical_by_group" not in tables and "kappa" not in {
        row["metric"] for row in tables["clinical_by_image"]
    }
    assert "no known order" in compare([tmp_path / "a.csv"], level="group").verdict()[0]
    given = json.loads(
        tfcyto(
            "compare", tmp_path / "a.csv", "--json", "--metric", "kappa", "--grades", ",".join(names)
        ).stdout
    )
    expected = [
        cohen_kappa_score(part["label"], part["prediction"], labels=names, weights="quadratic")
        for _, part in table.groupby("fold")
    ]
    assert (
        given["arms"][0]["mean"] == pytest.approx(np.mean(expected))
        and "clinical_by_group" in given["tables"]
    )


@pytest.mark.parametrize(
    "ordered",
    [
        BETHESDA,
        ["NILM", "ascus", "LSIL", "HSIL"],
        ["I", "II", "III", "IV", "V"],
        ["Pap II", "Pap IV", "Pap V"],
        ["Normal", "CIN1", "CIN 2", "CIN3"],
        ["grade 2", "grade 9", "grade 10"],
    ],
)
def test_known_scales_are_put_in_order(ordered):
    assert grades_of(sorted(ordered)) == grades_of(ordered[::-1]) == ordered


def test_an_order_is_never_guessed_and_the_users_own_is_checked():
    names = ["covid", "healthy", "pneumonia"]
    assert grades_of(names) is None and grades_of(["AGC", "LSIL", "NILM"]) is None
    assert grades_of(names, listed=True) == names and grades_of(["3", "2", "1"], listed=True) == [
        "3",
        "2",
        "1",
    ]
    assert grades_of(["HSIL", "LSIL", "NILM"], listed=True) == ["NILM", "LSIL", "HSIL"]
    with pytest.raises(UserError, match="lacks pneumonia"):
        grades_of(names, ["Healthy", "covid"])


def test_a_label_merges_as_it_did_in_training_even_if_a_class_has_its_name():
    assert list(map(class_finder(["0", "1"], {"0": ["1", "2"], "1": ["3", "4"]}), "012345")) == [*"00011", ""]
