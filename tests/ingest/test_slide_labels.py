import json

import pytest
import shapely

from tests.ingest.builders import smear, write_tiff
from tfcyto.errors import UserError
from tfcyto.ingest.tiling import tile_slides


def feature(tile, label=None, *, wide=1, **properties):
    """A box over tiles of the one row of six."""
    box = shapely.geometry.mapping(shapely.box(256 * tile, 0, 256 * (tile + wide), 256))
    classification = {"name": label} if label else None
    return {"type": "Feature", "geometry": box, "properties": {"classification": classification} | properties}


@pytest.fixture
def run(tmp_path):
    """Tiles the slide, and gives each tile's label by its first letter."""
    slide = write_tiff(tmp_path / "s.tif", smear(1536, 256), None)
    (tmp_path / "t.csv").write_text("slide,patient,label,sex,mpp\ns,p1,normal,f,0.5\n")
    tile_slides([slide], tmp_path / "out", slides_table=tmp_path / "t.csv", keep=["sex"])

    def run(features=None, relabel=False, **rule):
        file = None if features is None else tmp_path / "s.geojson"
        if file:
            file.write_text(json.dumps(features))
        options = {"annotations": file, **rule, "relabel": relabel}
        run.tiles = tile_slides([slide], tmp_path / "out", **options).tiles
        return "".join(label[:1] or "." for label in run.tiles.label)

    return run


def screened(spelling):
    """What screening writes: six detections, and the first three as annotations too."""
    features = []
    for tile, score in enumerate([0.9, 0.8, 0.3, 0.2, 0.1, 0.0]):
        label = "suspicious" if score > 0.5 else "not suspicious"
        for kind in ["detection", "annotation"][: 1 + (tile < 3)]:
            more = {"objectType": kind, "measurements": {"score": score}}
            more |= {"name": f"{tile + 1}: {score:.3f}"} if kind == "annotation" else {}
            features.append(one := feature(tile, label, **more))
            if spelling == "with the guess":
                one["properties"]["metadata"] = {"tfcyto_guess": label}
            if spelling in ("without measurements", "renamed"):
                del one["properties"]["measurements"]
            if spelling == "renamed":
                one["properties"]["name"] = "look again"
            if spelling == "QuPath 0.2":
                one["id"] = f"Path{one['properties'].pop('objectType').title()}Object"
                one["properties"]["measurements"] = [{"name": "score", "value": score}]
    return features


@pytest.mark.parametrize(
    "spelling", ["plain", "with the guess", "without measurements", "renamed", "QuPath 0.2"]
)
def test_the_models_guesses_never_become_labels_and_a_persons_work_does(run, spelling):
    features = screened(spelling)
    assert run(features, unclassified="x", use_detections=True) == "......"
    assert run([each for each in features if ":" in each["properties"].get("name", "")]) == "......"
    features[1]["properties"]["classification"] = {"name": "hsil"}
    features[3]["properties"]["classification"] = None
    features[6]["properties"]["classification"] = {"name": "lsil"}
    assert run([*features, feature(4, "suspicious", wide=2)]) == "h..lss"


def test_a_recorded_guess_that_a_person_has_reversed_counts(run):
    features = screened("with the guess")
    features[1]["properties"]["classification"] = {"name": "not suspicious"}
    assert run(features) == "n....."


def test_other_detections_count_only_on_the_users_word(run):
    features = [feature(0, "a", objectType="cell"), feature(1, name="b", objectType="annotation")]
    assert run(features) == ".b...."
    assert run(features, use_detections=True) == "ab...."


def test_nested_objects_and_classes_stored_as_text(run):
    inner = feature(2, classification="{'name': 'c', 'color': [1, 2, 3]}")
    middle = feature(1, classification=json.dumps({"names": ["b", "x"]}), childObjects=json.dumps([inner]))
    core = feature(
        0, wide=6, objectType="tmaCore", name="A-1", childObjects=[feature(0, classification="a"), middle]
    )
    root = {"type": "Feature", "geometry": None, "properties": {"objectType": "root", "childObjects": [core]}}
    assert run(root, unclassified="x") == "abc..."
    assert run.tiles.label[1] == "b: x"


def test_starred_classes_are_no_labels_and_ignored_areas_get_none(run):
    features = [
        feature(0, "Region*", wide=6),
        feature(0, "a", wide=2),
        feature(1, "Ignore*", wide=3),
        feature(3, "b"),
    ]
    assert run(features, unclassified="x", from_slide=["all"]) == "a..bnn"


@pytest.mark.parametrize("holds_rule", [True, False])
def test_a_rerun_without_its_options_erases_nothing(run, tmp_path, holds_rule):
    features = [feature(0, "a", wide=2), feature(1, "b", wide=2), feature(2, "c")]
    assert run(features, priority=["a"], from_slide=["normal"]) == "aa.nnn"
    before, file = run.tiles, tmp_path / "out/tiles/s/slide.json"
    if not holds_rule:
        file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "rule"}))
    (tmp_path / "out" / before.path[0]).unlink()
    for again in (None, features):
        run(again)
        assert run.tiles.equals(before) and set(before.patient) == {"p1"} and set(before.sex) == {"f"}
    assert run(priority=["c"]) == "aacnnn"
    assert run(relabel=True) == "......" and "patient" not in run.tiles


def test_a_corrected_slide_label_takes_back_what_the_wrong_one_gave(run, tmp_path):
    assert run([feature(0, "a")], from_slide=["normal"]) == "annnnn"
    (tmp_path / "t.csv").write_text("slide,label\ns,cancer\n")
    tiles = tile_slides([tmp_path / "s.tif"], tmp_path / "out", slides_table=tmp_path / "t.csv").tiles
    assert tiles.label.tolist() == ["a", *[""] * 5] and set(tiles.patient) == {"p1"}


def test_formats_that_are_not_read_are_named(run, tmp_path):
    with pytest.raises(UserError, match="no GeoJSON geometry"):
        run([{"coordinates": [[0, 0]], "label": "a"}])
    (tmp_path / "drawn").mkdir()
    (tmp_path / "drawn/s.ndpi.ndpa").touch()
    with pytest.raises(UserError, match="NDPA"):
        tile_slides([tmp_path / "s.tif"], tmp_path / "out", annotations=tmp_path / "drawn")
