import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import recall_score, roc_auc_score
from tfcyto.cli._results import print_study_results

from tests.studies import cohort, predictions, write_study
from tfcyto.analysis.compare import compare
from tfcyto.analysis.external import external_matrix
from tfcyto.analysis.foreign import read_results
from tfcyto.analysis.study_tables import metrics_table
from tfcyto.errors import UserError
from tfcyto.study.result import StudyResult

SKILLS = {"weak": 0.3, "strong": 2.0}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), SKILLS)


@pytest.fixture(scope="module")
def table():
    return predictions(cohort(), SKILLS)


@pytest.fixture
def saved(tmp_path):
    def save(table, name="table.csv", **options):
        table.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


@pytest.fixture
def answer(tfcyto):
    def run(*arguments):
        return json.loads(tfcyto("compare", *arguments, "--json").stdout, parse_constant=pytest.fail)

    return run


def fold_aucs(table):
    return table.groupby(["arm", "repeat", "fold"]).apply(
        lambda rows: roc_auc_score(rows["label"] == "abnormal", rows["p_abnormal"])
    )


def test_a_folder_and_its_table_give_one_verdict(study, table, saved, answer):
    (pair,), (same,) = answer(study.path)["pairs"], answer(saved(table))["pairs"]
    means = fold_aucs(table).groupby("arm").mean()
    assert pair["difference"] == pytest.approx(means[pair["b"]] - means[pair["a"]])
    assert pair["significant"] and pair["better"] == "strong" and pair["effect"] == "huge"
    assert pair["sentence"].startswith("strong beats weak on new patients: its AUC is higher by")
    assert same["p"] == pytest.approx(pair["p"])


def test_a_lower_brier_score_wins(study):
    comparison = compare([study.path], metric="Brier")
    assert "strong beats weak on new patients: its Brier score is lower" in comparison.verdict()[0]
    assert "exploratory" in comparison.notes()[0]


def test_a_run_ends_with_each_figure_named(study, capsys):
    print_study_results(study)
    shown = capsys.readouterr().out
    assert all(
        words in shown
        for words in ("Mean AUC", "95% interval over patients", "Seed variation", "strong beats")
    )


def test_no_difference_comes_with_what_the_interval_allows(saved):
    comparison = compare([saved(predictions(cohort(), {"a": 1, "b": 1}))])
    found = comparison.pairs[0].difference
    assert found.low < 0 < found.high
    assert f"anywhere from {-found.low:.3f} lower to {found.high:.3f} higher" in comparison.verdict()[0]


def test_a_baseline_limits_the_pairs_and_the_adjustment(saved):
    file = saved(predictions(cohort(), {"a": 0.5, "b": 1, "c": 1.2, "d": 2}))
    every, against = compare([file]), compare([file], baseline="C")
    assert [(pair.a, pair.b) for pair in against.pairs] == [("c", "a"), ("c", "b"), ("c", "d")]
    for comparison, tests in ((every, 6), (against, 3)):
        clearest = min(comparison.pairs, key=lambda pair: pair.difference.p)
        assert clearest.p == pytest.approx(tests * clearest.difference.p)


def rare_positives(_):
    images = cohort(16)
    images.loc[~images["group"].isin(["patient1", "patient3", "patient5"]), "label"] = "normal"
    return predictions(images, SKILLS)


AWKWARD = {
    "gave identical predictions": lambda t: pd.concat(t[t.arm == "weak"].assign(arm=name) for name in "abc"),
    "nothing can be said about variation over seeds": lambda t: t[t.repeat == 1],
    "were skipped: 3 of 12 for weak": rare_positives,
    "nothing to compare it with": lambda t: t[t.arm == "weak"],
    "cannot be answered: AUC needs at least 6 patients": lambda _: predictions(cohort(4), SKILLS, folds=2),
    "identical predictions, and count as one": lambda t: pd.concat(
        t[t.repeat == 1].assign(repeat=n) for n in (1, 2)
    ),
    "use only 1 division": lambda t: pd.concat(
        t[t.repeat == 1].assign(repeat=n, p_normal=lambda r, n=n: r.p_normal + n / 1000) for n in (1, 2)
    ),
    "the test is unpaired": lambda t: pd.concat(
        [t[t.arm == "weak"], predictions(cohort(), {"b": 1}, seed=1)]
    ),
    "not tested on the same images": lambda t: t[(t.arm == "weak") | (t.group != "patient0")],
    "were not tested on new patients": lambda t: t.assign(group=t.path.str[-5]),
    "with no regard to patients": lambda t: t.assign(group=t.path),
    "On a single test set": lambda t: t.assign(fold=1),
    "AUC is undefined in every test part": lambda t: t.assign(label="normal"),
}


@pytest.mark.parametrize("statement", AWKWARD)
def test_awkward_results_give_a_true_statement(statement, table, saved, tfcyto, answer):
    file = saved(AWKWARD[statement](table))
    shown = tfcyto("compare", file).stdout
    assert statement in shown
    assert "nan" not in shown.lower()
    assert not any(pair["significant"] for pair in answer(file)["pairs"] if pair["ci"] is None)


def test_a_partly_failed_and_running_study_is_compared_on_what_is_paired(tmp_path):
    unfinished = [("weak", 3, fold) for fold in (2, 3, 4)]
    study = write_study(tmp_path, SKILLS, failed=[("strong", 1, 2)], missing=unfinished)
    comparison = compare([study.path])
    (pair,), both = comparison.pairs, fold_aucs(study.predictions()).unstack("arm").dropna()
    assert pair.difference.value == pytest.approx((both[pair.b] - both[pair.a]).mean())
    assert "the 8 test parts that both arms finished" in comparison.verdict()[0]
    assert "21 of 24 fits" in comparison.notes()[0] and "1 fit of strong failed" in comparison.notes()[1]
    assert comparison.evaluations[0].by_repeat().count().to_dict() == {"strong": 2, "weak": 2}


def test_an_arm_whose_fits_all_failed_is_said_to_have_none(tmp_path, tfcyto):
    study = write_study(
        tmp_path, SKILLS, repeats=2, failed=[("weak", r, f) for r in (1, 2) for f in range(1, 5)]
    )
    assert "no fit of weak has finished" in tfcyto("compare", study.path).stdout


def test_validation_picks_without_seeing_the_test_part(tmp_path):
    study = write_study(tmp_path, dict.fromkeys("abc", 0.4), cohort(60))

    def scores(rows):
        truth, chance = rows["label"] == "abnormal", rows["p_abnormal"]
        return pd.Series({"auc": roc_auc_score(truth, chance), "brier": ((truth - chance) ** 2).mean()})

    held = study.predictions(validation=True).groupby(["arm", "repeat", "fold"]).apply(scores).reset_index()
    best = (
        held.round(10)
        .sort_values(["auc", "brier"], ascending=[False, True])
        .groupby(["repeat", "fold"])
        .head(1)
    )
    expected = fold_aucs(study.predictions())[
        pd.MultiIndex.from_frame(best[["arm", "repeat", "fold"]])
    ].mean()
    assert compare([study.path]).evaluations[0].picked_estimate.value == pytest.approx(expected)


def test_results_by_a_column_and_calibration(study, answer):
    tables, strong = answer(study.path, "--by", "Site")["tables"], study.predictions(arm="strong")
    north = strong[strong["path"].isin(study.images.query("site == 'north'")["path"])]
    north = north[north["label"] == "abnormal"].groupby(["repeat", "fold"])
    expected = north.apply(
        lambda rows: recall_score(rows["label"], rows["prediction"], pos_label="abnormal")
    ).mean()
    found = pd.DataFrame(tables["subgroups_by_site"]).set_index(["subgroup", "arm", "metric"])
    assert found.loc[("north", "strong", "sensitivity"), "mean"] == pytest.approx(expected)
    band = strong.query("0.6 <= p_abnormal < 0.8").assign(true=lambda rows: rows["label"] == "abnormal")
    found = pd.DataFrame(tables["calibration"]).set_index(["arm", "band"]).loc["strong", "0.6 to 0.8"]
    assert found["mean"] == pytest.approx(band.groupby(["repeat", "fold"])["true"].mean().mean())


def test_the_headline_by_patient_is_of_the_aggregate_asked_for(table, saved):
    patients = table.groupby(["arm", "repeat", "fold", "group"], as_index=False)[
        ["label", "p_abnormal"]
    ].max()
    found = compare([saved(table)], "auc", "group", aggregate="max").evaluations[0].estimates
    assert found["weak"].value == pytest.approx(fold_aucs(patients)["weak"].mean())


def test_two_studies_with_one_arm_name_are_told_apart(tmp_path):
    folders = [
        write_study(tmp_path / name, {"vgg16": skill}, repeats=2).path for name, skill in SKILLS.items()
    ]
    assert compare(folders).pairs[0].better == "strong: vgg16"


def test_an_external_table_is_compared_for_each_pair_of_sets(table, saved, answer):
    other = table.assign(fold=1, path="far/" + table["path"], group="far/" + table["group"], test_set="far")
    both = pd.concat([table.assign(test_set="home"), other]).assign(train_set="home")
    found = [(pair["test_set"], pair["method"]) for pair in answer(saved(both))["pairs"]]
    assert found == [("home", "corrected jackknife over groups"), ("far", "jackknife over groups")]


def test_scores_alone_give_the_papers_tests_and_no_verdict(saved, answer):
    rng = np.random.default_rng(0)
    rows = [
        (f"{net}{n}", net, r, rng.normal(mean, 0.01))
        for net, mean in (("x", 0.8), ("y", 0.9))
        for n in (1, 2)
        for r in range(10)
    ]
    found = answer(
        saved(pd.DataFrame(rows, columns=["Arm", "net", "Repeat", "MCC"]), sep=";", decimal=","),
        "--by",
        "net",
    )
    assert all(pair["p"] is None and "cannot be answered" in pair["sentence"] for pair in found["pairs"])
    assert found["tables"]["seed_pairs_by_net"][0]["signed_rank_p"] == 2 / 2**10
    assert found["tables"]["friedman"][0]["p"] < 0.001


def test_metrics_csv_is_a_table_of_scores(table, saved):
    found = compare([saved(metrics_table(compare([saved(table)]).results))]).evaluations[0].estimates["weak"]
    assert found.value == pytest.approx(fold_aucs(table)["weak"].mean())


@settings(max_examples=15)
@given(
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from([str.upper, str.title]),
    st.booleans(),
    st.randoms(),
)
def test_a_table_reads_alike_however_it_was_saved(
    tmp_path_factory, separator, decimal, case, one_column, random
):
    clean, file = (
        predictions(cohort(8, 2), {"a": 1}, repeats=1),
        tmp_path_factory.mktemp("saved") / "table.csv",
    )
    messy = clean.drop(columns=["p_normal"] * one_column)
    messy.loc[::5, "label"] = messy["label"][::5].map(case) + " "
    messy = messy[random.sample(list(messy), messy.shape[1])].rename(columns=case)
    file.write_text("My results\n\n" + messy.to_csv(index=False, sep=separator, decimal=decimal))
    read = read_results(file).table.rename(columns=str.lower)
    assert list(read["label"].str.lower()) == list(clean["label"])
    assert read[["p_normal", "p_abnormal"]].to_numpy() == pytest.approx(
        clean[["p_normal", "p_abnormal"]].to_numpy(), abs=1e-6
    )


MISTAKES = {
    "row 2, .*p_normal is '-0.*not a probability": lambda t: t.assign(p_normal=-t.p_normal),
    "sum of the probabilities": lambda t: t.assign(p_normal=t.p_abnormal),
    "an earlier row has the same arm, repeat, fold, path": lambda t: pd.concat([t, t[:1]]),
    "label is 'unsure', which has no p_ column": lambda t: t.replace({"label": {"normal": "unsure"}}),
    "group is '', which is empty": lambda t: t.replace({"group": {"patient3": ""}}),
    "no column 'group'": lambda t: t.drop(columns="group"),
    "no probabilities": lambda t: t.drop(columns=["p_normal", "p_abnormal"]),
    "another label or group": lambda t: t.assign(label=t.label.where(t.repeat == 1, "normal")),
    "repeat is 'Mean', a summary": lambda _: pd.DataFrame({"arm": "a", "repeat": [1, 2, "Mean"], "auc": 0.8}),
    "a header and no rows": lambda t: t[:0],
    "auc is 'about 0.9', not a number": lambda _: pd.DataFrame(
        {"arm": "a", "repeat": [1, 2, 3], "auc": [0.8, 0.7, "about 0.9"]}
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_wrong_table_is_refused_with_its_cause(message, table, saved):
    with pytest.raises(UserError, match=message):
        compare([saved(MISTAKES[message](table))])


def test_a_misspelt_option_gets_a_suggestion(study, tfcyto):
    assert "Did you mean 'accuracy'" in tfcyto("compare", study.path, "--metric", "acuracy", status=2).stderr
    assert "Did you mean 'site'" in tfcyto("compare", study.path, "--by", "sites", status=2).stderr


def test_compare_never_imports_keras(study):
    code = "from tfcyto.cli.main import *; main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, "compare", study.path], text=True).split()
    assert "pingouin" in loaded
    assert not {"keras", "tensorflow", "jax"} & {*loaded}


def test_a_dataframe_or_a_studys_result_is_a_source(study, table):
    from_table = compare(table)
    from_result = compare(StudyResult(folder=study, fits=[], report=None), by="site")
    assert from_table.differences["p"][0] == pytest.approx(from_result.differences["p"][0])
    assert list(from_table.scores["mean"]) == pytest.approx(
        fold_aucs(table).groupby("arm").mean()[list(SKILLS)].tolist()
    )
    assert set(from_result.tables["subgroups_by_site"]["subgroup"]) == {"north", "south"}
    assert repr(from_table).startswith("<ComparisonWithVerdict: strong beats weak")
    assert "<td>weak</td>" in from_table._repr_html_()


def test_dataframes_are_named_by_their_place_and_never_by_a_file(table):
    weak, strong = (table[table["arm"] == name] for name in SKILLS)
    assert compare([weak.drop(columns="arm"), strong.drop(columns="arm")]).pairs[0].better == "DataFrame 2"
    assert compare([weak, strong.assign(arm="weak")]).pairs[0].better == "DataFrame 2: weak"
    with pytest.raises(UserError, match=r"^DataFrame 2 has no probabilities"):
        compare([weak, strong.drop(columns=["p_normal", "p_abnormal"])])
    with pytest.raises(UserError, match="nothing to compare"):
        compare([])


def test_only_an_external_study_has_a_matrix(study):
    with pytest.raises(UserError, match="has one data set"):
        external_matrix(str(study.path))
