"""Rounds, on synthetic features. The example of `hand_out_round` runs a real network."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.rounds.raters import rate, read
from tfcyto import TfcytoWarning, UserError, hand_out, hand_out_round, merge_answers
from tfcyto.data.draws import draws_of
from tfcyto.rounds import features
from tfcyto.rounds.choosing import likeliest, random_order, varied

CLASSES = ["common", "rare"]
PATHS = [f"{number:03}.png" for number in range(200)]
TRUTH = pd.Series(["rare" if number % 10 == 3 else "common" for number in range(200)], PATHS)


def clusters(kinds):
    points = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.05, (len(kinds), 8))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    def compute(images, model, file):
        file.parent.mkdir(exist_ok=True)
        np.save(file, clusters([7 if TRUTH[each.name] == "rare" else n % 4 for n, each in enumerate(images)]))

    monkeypatch.setattr(features, "_compute", compute)
    for path in PATHS:
        Image.new("RGB", (4, 4)).save(tmp_path / path)
    patients = [f"P{number // 20}" for number in range(200)]
    pd.DataFrame({"path": PATHS, "patient": patients}).to_csv(tmp_path / "manifest.csv", index=False)
    return tmp_path / "manifest.csv"


def next_round(manifest, truth=TRUTH, leave=0, find="rare", **options):
    seen = rate(hand_out_round(manifest, find, "A", CLASSES, form="csv", **options)["A"], truth, leave)
    return seen, read(merge_answers(manifest, options.get("out")))


def with_labels(manifest, labels, **columns):
    read(manifest).assign(label=labels, **columns).to_csv(manifest)


def test_rounds_add_up_in_one_table_and_find_the_class(tfcyto, manifest, monkeypatch):
    raters, before = manifest.parent / "labelling/raters/A", manifest.read_bytes()
    first = ["--rater", "A", "--classes", "common,rare", "--as", "csv", "--sample", 20]
    tfcyto("label", manifest, "--find", "Rare", *first)
    seen = rate(raters / "round-1", TRUTH)
    assert "no merged answers" in tfcyto("label", manifest, "--find", "rare", status=2).output
    monkeypatch.delattr(features, "_compute")
    tfcyto("label", manifest, "--merge", "--find", "rare")
    second = rate(raters / "round-2", TRUTH)
    tfcyto("label", manifest.with_name("labelled.csv"), "--merge")

    assert sorted(file.name for file in manifest.parent.glob("*.csv")) == ["labelled.csv", "manifest.csv"]
    table = read(manifest.with_name("labelled.csv")).query("label != ''")
    assert manifest.read_bytes() == before
    assert table["label"].to_dict() == TRUTH[seen + second].to_dict()
    assert table.value_counts(["label_round", "how_drawn"]).to_dict() == {
        ("1", "for variety"): 18,
        ("1", "at random"): 2,
        ("2", "likely rare"): 18,
        ("2", "at random"): 2,
    }
    assert (table["label"] == "rare").sum() == 20
    # Nothing that the rater gets tells the guess, and the order does not either.
    assert not any(word in str(file.relative_to(raters)) for file in raters.rglob("*") for word in CLASSES)
    assert list(table["how_drawn"][second]) not in (
        sorted(table["how_drawn"][second], reverse=r) for r in (0, 1)
    )


def test_the_random_sample_is_a_draw_from_all_images_not_from_those_left(manifest):
    with_labels(manifest, TRUTH.where(TRUTH.index < "050", ""))
    for _ in range(3):
        _, table = next_round(manifest, sample=20, random_share=0.5)
    sample = table[table["random_sample"] == "yes"]
    assert set(sample.index) == set(table.index[random_order(table.index, 0)[: len(sample)]])
    assert set(sample["how_drawn"]) == {"", "at random", "likely rare"}
    assert (sample["label"] != "").all()


def test_an_unanswered_round_adds_no_earlier_label_to_the_random_sample(manifest):
    _, before = next_round(manifest, sample=100, random_share=0)
    hand_out_round(manifest, "rare", sample=30, random_share=1)
    with pytest.warns(TfcytoWarning, match="has not answered 30"):
        after = read(merge_answers(manifest))
    assert after.query("label != ''")["random_sample"].equals(before.query("label != ''")["random_sample"])


def test_labels_of_the_manifest_guide_the_first_round_but_a_slides_label_does_not(manifest):
    is_own = TRUTH.index < "020"
    with_labels(manifest, TRUTH.where(is_own, "rare"), label_note=np.where(is_own, "", "the slide's label"))
    seen, _ = next_round(manifest, sample=10, random_share=0)
    assert min(seen) > "020"
    assert set(TRUTH[seen]) == {"rare"}


def test_with_no_positive_the_variety_goes_on_until_the_images_run_out(manifest):
    truth = pd.Series("common", PATHS).mask(TRUTH == "rare", "unclassifiable")
    rounds = [next_round(manifest, truth, sample=80) for _ in range(3)]
    assert sorted(path for seen, _ in rounds for path in seen) == PATHS
    table = rounds[-1][1]
    assert set(table["how_drawn"]) == {"for variety", "at random"}
    assert not draws_of(table).caution
    with pytest.raises(UserError, match="has been handed out"):
        hand_out_round(manifest, "rare")


def test_rounds_follow_a_plain_sample_and_merged_classes(manifest):
    truth = TRUTH.replace({"common": "I", "rare": "III"})
    rate(hand_out(manifest, "A", ["I", "II", "III"], form="csv", sample=40)["A"], truth)
    merges = {"positive": ["II", "III"]}
    merge_answers(manifest, merged_classes=merges)
    rate(hand_out_round(manifest, "positive", sample=10, random_share=0)["A"], truth)
    table = read(merge_answers(manifest, merged_classes=merges))
    assert set(table.query("label_round == '1'")["random_sample"]) == {"yes"}
    assert set(table.query("label_round == '2'")["label"]) == {"positive"}


def test_other_rounds_get_a_table_of_their_own(manifest):
    _, first = next_round(manifest, sample=10)
    with pytest.warns(TfcytoWarning, match="do not use the labels"):
        next_round(manifest, sample=5, out=manifest.parent / "again")
    assert read(manifest.with_name("labelled.csv")).equals(first)
    assert manifest.with_name("labelled-again.csv").exists()


def test_one_round_with_swapped_keys_stops_the_merge_but_a_round_of_one_class_does_not(manifest):
    def rated(size, first, second):
        packets = hand_out_round(
            manifest, "rare", ["A", "B"], CLASSES, sample=size, random_share=1, form="csv"
        )
        seen = rate(packets["A"], first)
        rate(packets["B"], second(seen))
        return merge_answers(manifest)

    even, common = pd.Series(CLASSES * 100, PATHS), pd.Series("common", PATHS)
    rated(120, even, lambda _: even)
    assert rated(20, common, lambda seen: common.mask(common.index.isin(seen[:2]), "rare")).disputed == 2
    with pytest.raises(UserError, match="on 12 images of round 3"):
        rated(12, even, lambda _: even.map({"common": "rare", "rare": "common"}))


def test_mistakes_are_refused_before_anything_is_written(manifest):
    for arguments, message in [
        (("rrae", "A", CLASSES), "Did you mean 'rare'"),
        ((CLASSES, "A", CLASSES), "not all of them"),
        (("rare",), "give --rater and --classes"),
    ]:
        with pytest.raises(UserError, match=message):
            hand_out_round(manifest, *arguments)
    assert not (manifest.parent / "labelling").exists()
    next_round(manifest)
    with pytest.raises(UserError, match="began with --rater A"):
        hand_out_round(manifest, "rare", "B")


def test_a_round_covers_every_kind_of_image():
    kinds, rng = np.repeat(np.arange(5), [400, 50, 10, 10, 10]), np.random.default_rng(0)
    picks = varied(clusters(kinds), np.array([], int), np.ones(480, bool), np.arange(480), 12, rng)
    assert set(kinds[picks]) == set(range(5))


@given(st.lists(st.integers(0, 7), min_size=3, max_size=60), st.integers(1, 58))
def test_picks_are_open_distinct_and_spread_over_patients(patients, number):
    patients, number = np.array(patients), min(number, len(patients) - 2)
    points, is_open = clusters(patients), np.arange(len(patients)) > 1
    offered = np.bincount(patients[is_open], minlength=8)
    most = max(np.ceil(number / 4), np.ceil(number / (offered > 0).sum()))
    for picks in (
        likeliest(points, pd.Series([True, False]), is_open, patients, number),
        varied(points, np.arange(2), is_open, patients, number, np.random.default_rng(0)),
    ):
        assert len(set(picks)) == number
        assert is_open[picks].all()
        taken = np.bincount(patients[picks], minlength=8)
        assert taken.max() <= most or (taken >= np.minimum(offered, most)).all()
