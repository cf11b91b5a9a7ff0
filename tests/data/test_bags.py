import io
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.test_manifest import touch
from tfcyto.arguments import as_path
from tfcyto.config.schema import DataSettings
from tfcyto.data.bags import FROM_SLIDE, bag_noun, bag_table, has_diagnoses_only, members_of
from tfcyto.data.manifest import load_manifest
from tfcyto.errors import UserError

SLIDES = """path,slide,patient,slide_label
1.png,A,P1,cancer
2.png,A,P1,cancer
3.png,B,P1,normal
4.png,B,P1,normal
5.png,C,P2,cancer
6.png,D,P3,normal
"""
BAGS = [
    ["A", "cancer", "P1", "2"],
    ["B", "normal", "P1", "2"],
    ["C", "cancer", "P2", "1"],
    ["D", "normal", "P3", "1"],
]


def rows_of(text=SLIDES, **columns):
    return pd.read_csv(io.StringIO(text), dtype=str, na_filter=False).assign(**columns)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(rows=SLIDES, **settings):
    path = as_path(rows_of(rows) if isinstance(rows, str) else rows)
    return load_manifest(DataSettings(path=str(path), **{"bag": "auto", "positive": "auto"} | settings))


def bags_in(manifest):
    return bag_table(manifest.table)[["path", "label", "group", "images"]].to_numpy().tolist()


def reasons(manifest):
    return dict(manifest.excluded[["path", "reason"]].to_numpy())


@pytest.mark.parametrize("bag", ["auto", "AUTO", "named"])
@pytest.mark.parametrize(
    ("column", "label", "noun"),
    [
        ("slide", "slide_label", "slide"),
        ("Slide ID", "SLIDE LABEL", "slide"),
        ("slide-name", "Slide Diagnosis", "slide"),
        ("WSI", "Diagnosis", "slide"),
        ("series", "label", "scan"),
        ("ScanID", "scan_label", "scan"),
    ],
)
def test_the_usual_headings_are_found(column, label, noun, bag):
    text = SLIDES.replace("slide,patient,slide_label", f"{column},Patient ID,{label}")
    manifest = load(text, bag=column.upper() if bag == "named" else bag)
    assert (manifest.bag_column, manifest.label_column, bag_noun(column)) == (column, label, noun)
    assert (bags_in(manifest), manifest.positive) == (BAGS, "cancer")
    assert "image_label" not in manifest.table


def test_the_bag_is_what_the_label_belongs_to():
    rows = rows_of(patient_label=["cancer"] * 5 + ["normal"])
    assert load(rows).bag_column == "slide"
    for manifest in (
        load(rows, label="patient_label"),
        load(rows, bag="patient"),
        load(rows.assign(slide_label="")),
    ):
        assert [bag[:2] for bag in bags_in(manifest)] == [
            ["P1", "cancer"],
            ["P2", "cancer"],
            ["P3", "normal"],
        ]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 4)), max_size=6),
    st.sampled_from([str, str.upper, " {} ".format]),
    st.randoms(),
)
def test_neither_order_nor_spelling_nor_typing_a_cell_only_once_changes_the_bags(slides, respell, random):
    expected, rows = [], []
    for number, (patient, size) in enumerate([(0, 1), (1, 1), (2, 1), *slides]):
        bag = [f"s{number}", ("cancer", "normal")[number % 2], f"p{patient}", ("north", "south")[patient % 2]]
        expected.append([*bag, str(size)])
        typed = [random.sample(range(size), random.randint(1, size)) for _ in bag[1:]]
        for image in range(size):
            cells = [cell if image in at else "" for cell, at in zip(bag[1:], typed, strict=True)]
            rows.append([f"{random.random()}-{len(rows)}.png", bag[0], *cells])
            rows[-1][1:4] = [random.choice([cell, respell(cell)]) for cell in rows[-1][1:4]]
    random.shuffle(rows)
    manifest = load(pd.DataFrame(rows, columns=["path", "slide", "slide_label", "patient", "site"]))
    table = bag_table(manifest.table)
    assert (
        sorted(table[["path", "label", "group", "site", "images"]].map(str.lower).to_numpy().tolist())
        == expected
    )
    assert manifest.excluded.empty
    assert [set(manifest.table["bag"][at]) for at in members_of(manifest.table)] == [
        {name} for name in table["path"]
    ]


CELLS = [["a", "b", "c", "d", "e", "f", ""], ["A", "B", "C", "D", ""], ["P1", "P2", "P3", ""], ["0", "1", ""]]


@given(st.lists(st.tuples(*map(st.sampled_from, CELLS)), max_size=3), st.sampled_from([None, "none"]))
def test_any_added_rows_are_refused_or_accounted_for(added, group):
    rows = rows_of(SLIDES.replace("cancer", "1").replace("normal", "0"))
    rows = pd.concat([rows, pd.DataFrame(added, columns=rows.columns)], ignore_index=True)
    used = rows[(rows["path"] != "") & (rows["slide"] != "")].replace("", None)
    conflicts = (used.groupby("slide")[["patient", "slide_label"]].nunique() > 1).any(axis=None)
    if conflicts or (used.groupby("path")["slide"].nunique() > 1).any():
        with pytest.raises(UserError, match=r"one label|one patient"):
            load(rows, group=group)
        return
    manifest = load(rows, group=group)
    assert len(manifest.table) + len(manifest.excluded) == len(rows)
    assert set(manifest.table["path"]) == set(used["path"])
    assert [bag[:2] for bag in bags_in(manifest)] == [["A", "1"], ["B", "0"], ["C", "1"], ["D", "0"]]


def test_an_excluded_row_can_give_its_bags_label_but_cannot_contradict_it():
    rows = rows_of(slide_label=["cancer", "", "cancer", "normal", "cancer", "normal"])
    assert [bag[:3] for bag in bags_in(load(rows, exclude=["1.png", "3.png"]))] == [bag[:3] for bag in BAGS]


def test_rows_with_no_bag_label_or_patient_are_reported():
    manifest = load(
        SLIDES + "7.png,,P1,cancer\n8.png,n/a,P1,normal\n9.png,E,P4,\n10.png,F,,cancer\n1.png,A,,\n"
    )
    assert bags_in(manifest) == BAGS
    assert reasons(manifest) == {
        "7.png": "no slide",
        "8.png": "no slide",
        "9.png": "no label",
        "10.png": "no patient",
        "1.png": "listed twice",
    }


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (SLIDES + "7.png,A,P1,normal\n", {}, r"several to 1 slide: A \(cancer, normal\)"),
        (SLIDES + "7.png,A,P4,cancer\n", {}, r"one patient.*A \(P1, P4\)"),
        (SLIDES + "7.png,A,P4,normal\n", {}, r"one patient.*A \(P1, P4\)"),
        (SLIDES + "7.png,A,P4,cancer\n", {"group": "none"}, "one patient"),
        (SLIDES.replace("patient", "donor") + "7.png,A,P4,\n", {"group": "donor"}, "one patient"),
        (SLIDES + "7.png,A,P01,cancer\n", {}, "patient ids differ only in zeros"),
        (SLIDES + "7.png,007,P4,cancer\n8.png,7,P4,\n", {}, "slide ids differ only in zeros.*'007' and '7'"),
        (SLIDES + "7.png,1.2E+11,P4,cancer\n", {"exact_ids": True}, "rounded the slide ids"),
        (SLIDES + "7.png,E,P1,cancer\n1.png,E,P1,\n", {}, r"or bag: 1.png \(rows 0, 7\)"),
        (SLIDES.replace("patient", "note"), {}, "data.group=slide"),
        (SLIDES.replace("slide,patient", "a,b"), {}, "which slide, scan or patient"),
        (rows_of(slide_label=""), {}, "gives no diagnosis"),
        (SLIDES, {"bag": "slid"}, "Did you mean 'slide'"),
        (SLIDES, {"bag": "slide_label"}, "is the label"),
        (SLIDES, {"image_label": "slide_label"}, "has the label of each slide"),
    ],
)
def test_what_is_ambiguous_is_refused(rows, settings, message):
    with pytest.raises(UserError, match=message):
        load(rows, **settings)


def test_slides_007_and_7_are_two_if_the_user_says_so():
    assert len(bags_in(load(SLIDES + "7.png,007,P4,cancer\n8.png,7,P4,normal\n", exact_ids=True))) == 6


def test_classes_merge_and_leave_out_whole_bags():
    rows = rows_of(
        SLIDES + "7.png,E,P4,LSIL\n8.png,E,P4,\n9.png,F,P5,odd\n10.png,F,P5,\n", label=["x"] + [""] * 9
    )
    manifest = load(rows, classes={"negative": ["normal"], "positive": ["cancer", "lsil"]})
    assert list(bag_table(manifest.table)["source_label"]) == ["cancer", "normal", "cancer", "normal", "LSIL"]
    assert bags_in(manifest)[-1] == ["E", "positive", "P4", "2"]
    assert reasons(manifest) == dict.fromkeys(["9.png", "10.png"], "label is not in data.classes")


def test_group_none_splits_patients_but_never_a_bag():
    manifest = load(group="none")
    assert manifest.grouped_by is None and [bag[2] for bag in bags_in(manifest)] == list("ABCD")
    by_patient = load(rows_of(patient_label=["cancer"] * 5 + ["normal"]), bag="patient", group="none")
    assert by_patient.grouped_by == "patient"


def test_with_no_other_column_the_groups_are_the_bags():
    rows = rows_of().rename(columns={"slide": "photograph", "slide_label": "label"}).drop(columns="patient")
    expected = [[name, label, name, size] for name, label, _, size in BAGS]
    assert bags_in(load(rows, group="photograph")) == expected
    in_paths = rows[["label"]].assign(path=rows["photograph"] + "_" + rows["path"])
    assert bags_in(load(in_paths, group_pattern="(.)_")) == expected


def test_class_folders_with_a_folder_for_each_patient():
    touch(Path("a"), "ill/Patient_1/1.png", "ill/Patient_1/x/2.png", "normal/Patient_2/1.png", "normal/3.png")
    touch(Path("a"), "normal/Patient_3/1.png")
    manifest = load(Path("a"))
    assert bags_in(manifest)[:2] == [
        ["Patient_1", "ill", "Patient_1", "2"],
        ["Patient_2", "normal", "Patient_2", "1"],
    ]
    assert reasons(manifest) == {"normal/3.png": "no patient"}

    touch(Path("b"), "ill/S1/1.png", "normal/S2/1.png", "normal/S3/1.png")
    with pytest.raises(UserError, match=r"data\.group=subfolder"):
        load(Path("b"))
    assert [bag[2] for bag in bags_in(load(Path("b"), group="subfolder"))] == ["S1", "S2", "S3"]
    touch(Path("b"), "ill/s2/1.png")
    with pytest.raises(UserError, match=r"same name.*ill/s2, normal/S2"):
        load(Path("b"), group="subfolder")
    touch(Path("c"), "ill/1.png", "normal/1.png")
    with pytest.raises(UserError, match="make a folder for each slide or patient"):
        load(Path("c"))


@pytest.mark.parametrize("heading", ["slide_label", "diagnosis"])
@pytest.mark.parametrize("bag", ["auto", "slide"])
def test_a_marked_cell_never_becomes_its_slides_label(heading, bag):
    marks = ["normal", "", "", "", "abnormal", ""]
    manifest = load(rows_of(SLIDES.replace("slide_label", heading), label=marks), bag=bag)
    assert bags_in(manifest) == BAGS and list(manifest.table["image_label"]) == marks
    assert "source_label" not in manifest.table


def test_a_label_for_every_bag_comes_before_a_diagnosis_in_free_text():
    rows = rows_of(SLIDES.replace("slide_label", "label"), diagnosis=list("ppqqrs"))
    assert bags_in(load(rows)) == BAGS


def test_copied_labels_are_not_the_images_own():
    copied = rows_of()["slide_label"]
    assert "image_label" not in load(rows_of(label=copied)).table
    notes = ["", *[FROM_SLIDE] * 5]
    assert list(load(rows_of(label=copied, label_note=notes)).table["image_label"]) == ["cancer", *[""] * 5]
    cells = rows_of(label=list("xyxxxx"), kind=list("abcdef"))
    assert list(load(cells, image_label="Kind").table["image_label"]) == list("abcdef")
    assert "image_label" not in load(cells, image_label="none").table


@pytest.mark.parametrize(
    "rows",
    [
        rows_of(),
        rows_of(label=""),
        rows_of(label=["", "", "normal", "normal", "", "normal"]),
        rows_of(SLIDES.replace("slide_label", "Patient Label")),
        rows_of(SLIDES.replace("slide_label", "diagnosis")),
    ],
)
def test_a_study_of_images_points_a_table_of_diagnoses_to_bags(rows):
    with pytest.raises(UserError, match=r"--config slide_labels\.yaml"):
        load(rows, bag=None)


def test_labels_of_single_images_still_make_a_study_of_images():
    copied = rows_of(label=rows_of()["slide_label"], label_note=FROM_SLIDE)
    marked = copied.assign(label_note=["", "", FROM_SLIDE, FROM_SLIDE, "", FROM_SLIDE])
    assert has_diagnoses_only(copied) and not has_diagnoses_only(marked)
    for manifest in (load(copied, bag="none"), load(marked, bag=None), load(bag=None, label="slide_label")):
        assert manifest.bag_column is None and len(manifest.table) == 6


def test_the_manifest_that_tile_writes(tmp_path, tfcyto):
    from tfcyto.synthetic.slides import write_cohort

    cohort = write_cohort(tmp_path, 4, seed=0)
    tfcyto("tile", cohort.slides, "--slides", cohort.table, "--out", "tiles")
    expected = pd.read_csv(cohort.table)[["slide", "slide_label", "patient"]].to_numpy().tolist()
    assert [bag[:3] for bag in bags_in(load(tmp_path / "tiles"))] == expected


def test_the_manifest_that_slices_writes(tmp_path, tfcyto):
    from tests.ingest.builders import phantom, write_nifti

    for number, label in enumerate(["normal", "normal", "covid", "covid"]):
        Path("scans", label).mkdir(parents=True, exist_ok=True)
        write_nifti(Path("scans", label, f"P{number}.nii.gz"), phantom() + number)
    tfcyto("slices", "scans", "--class-folders", "--out", "slices")
    manifest = load(tmp_path / "slices")
    assert (manifest.bag_column, manifest.positive, "image_label" in manifest.table) == (
        "series",
        "covid",
        False,
    )
    assert sorted(bag[1] for bag in bags_in(manifest)) == ["covid", "covid", "normal", "normal"]
