import contextlib
import json

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tfcyto.errors import UserError
from tfcyto.ingest.tiling.annotations import Annotation, match_annotations, read_annotations
from tfcyto.ingest.tiling.tile_labels import LabelRule, label_tiles

CORNERS = np.array([(x, y) for y in (0, 100, 200) for x in (0, 100, 200)])


def labels(*drawn, **rule):
    table, _ = label_tiles(CORNERS, 100, [Annotation(*each) for each in drawn], "", LabelRule(**rule))
    return "".join(label or "." for label in table.label), table.label_note


def test_every_real_file_reads(shared):
    read = {file.name: read_annotations(file) for file in (shared / "data/formats/annotations").iterdir()}
    assert len(read) == 17
    for found in read.values():
        assert found and all(each.geometry.is_valid and not each.geometry.is_empty for each in found)
        corner = shapely.get_coordinates(found[0].geometry)[:1].astype(int) - 4
        assert label_tiles(corner, 256, found, "", LabelRule())[1] < len(found)
    assert [each.label for each in read["geojson_example.json"]] == ["Tumor", "Invborder"]
    assert [each.label for each in read["qupath05.geojson"]].count("I") == 2
    assert read["holed.geojson"][0].geometry.interiors and read["asap-dot.xml"][0].label == ""
    assert len(read["asap-pointset.xml"][0].geometry.geoms) == 5
    region = read["TCGA-EJ-5518-01Z-00-DX1.xml"][0]
    assert region.label == "CaP" and region.geometry.area == pytest.approx(
        29046449.6, rel=0.001
    )  # ImageScope's own


def test_three_formats_give_one_shape_and_only_qupath_counts_from_the_bounds(tmp_path):
    outer, hole = [(0, 0), (300, 0), (300, 300), (0, 300)], [(100, 100), (200, 100), (200, 200), (100, 200)]
    geometry = {"type": "Polygon", "coordinates": [outer, hole]}
    feature = {"type": "Feature", "geometry": geometry, "properties": {"classification": {"names": ["a"]}}}
    (tmp_path / "q.geojson").write_text(json.dumps([feature]), encoding="utf-8-sig")
    vertices = ["".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring) for ring in (outer, hole)]
    regions = "".join(
        f'<Region NegativeROA="{n}"><Vertices>{v}</Vertices></Region>' for n, v in enumerate(vertices)
    )
    (tmp_path / "i.xml").write_text(
        f'<Annotations><Annotation Name="a"><Regions>{regions}</Regions></Annotation></Annotations>'
    )
    corners = "".join(
        f'<Coordinate Order="{n}" X="{outer[n][0]},0" Y="{outer[n][1]}"/>' for n in (0, 2, 1, 3)
    )
    (tmp_path / "a.XML").write_text(
        f'<ASAP_Annotations><Annotations><Annotation Type="Polygon" PartOfGroup="a">{corners}</Annotation>'
        "</Annotations></ASAP_Annotations>"
    )
    holed = shapely.Polygon(outer, [hole])
    for name, expected in (("q.geojson", holed), ("i.xml", holed), ("a.XML", shapely.Polygon(outer))):
        (found,) = read_annotations(tmp_path / name)
        assert found.label == "a" and found.geometry.equals(expected)
        assert read_annotations(tmp_path / name, (7, 9))[0].geometry.bounds[:2] == (
            (7, 9) if "json" in name else (0, 0)
        )
    assert labels(("a", holed))[0] == "aaaa.aaaa"


def test_an_imagescope_ellipse_is_its_two_corners(tmp_path):
    (tmp_path / "e.xml").write_text(
        '<Annotations><Annotation><Regions><Region Type="2" Text="b"><Vertex X="0" Y="0"/><Vertex X="40" Y="20"/>'
        '</Region><Region Type="4"><Vertex X="0" Y="0"/><Vertex X="9" Y="9"/></Region></Regions>'
        "</Annotation></Annotations>"
    )
    (found,) = read_annotations(tmp_path / "e.xml")
    assert found.label == "b" and found.geometry.area == pytest.approx(np.pi * 20 * 10, rel=0.01)


def test_cells_and_points_label_the_tile_of_their_centre():
    assert labels(("a", shapely.Point(95, 96).buffer(20)))[0] == "a........"
    assert labels(("a", shapely.MultiPoint([(100, 100), (250, 10)])))[0] == "..a.a...."
    assert labels(("a", shapely.LineString([(10, 250), (150, 250)])))[0] == "......aa."
    assert labels(("a", shapely.box(0, 0, 140, 100) | shapely.box(250, 250, 252, 252)))[0] == "a........"


def test_conflicts_are_left_unlabelled_unless_there_is_a_priority():
    drawn = ("n", shapely.box(0, 0, 300, 100)), ("p", shapely.Point(150, 50))
    found, notes = labels(*drawn)
    assert found == "n.n......" and notes[1] == "conflict: n / p" and notes[3] == "not annotated"
    assert labels(*drawn, priority=["P"])[0] == "npn......"


@given(
    st.lists(st.tuples(*[st.integers(0, 200)] * 2, *[st.integers(100, 250)] * 2), max_size=3),
    st.integers(1, 10),
)
def test_cover_equals_a_count_of_pixels(rectangles, tenths):
    mask = np.zeros((300, 300), int)
    for x, y, width, height in rectangles:
        mask[y : y + height, x : x + width] = 1
    expected = "".join(".a"[int(mask[y : y + 100, x : x + 100].sum() >= 1000 * tenths)] for x, y in CORNERS)
    drawn = [("a", shapely.box(x, y, x + width, y + height)) for x, y, width, height in rectangles]
    assert labels(*drawn, min_cover=tenths / 10)[0] == expected


KEYS = st.sampled_from(
    ["type", "features", "geometry", "coordinates", "properties", "classification", "name"]
)
LEAVES = st.none() | st.floats() | st.sampled_from(["Polygon", "Point", "Feature", "MultiPolygon"])


@given(
    st.recursive(
        LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner), max_leaves=12
    )
)
def test_any_json_is_read_or_refused_clearly(tmp_path_factory, content):
    file = tmp_path_factory.getbasetemp() / "any.json"
    file.write_text(json.dumps(content))
    with contextlib.suppress(UserError):
        assert all(each.geometry.is_valid for each in read_annotations(file))


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", "[" * 100_000), ("a.xml", "<svg/>"), ("a.xml", ""), ("a.json", "{}")],
    ids=range(4),
)
def test_other_files_are_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="Expected GeoJSON"):
        read_annotations(tmp_path / name)


def test_files_are_matched_to_slides_by_name(tmp_path, printed):
    slides = [tmp_path / name for name in ("a.1.svs", "b.svs", "c.svs")]
    for name in ("A.1.xml", "b.svs.geojson", "z.json"):
        (tmp_path / name).touch()
    assert match_annotations(tmp_path, slides) == {
        "a.1": tmp_path / "A.1.xml",
        "b": tmp_path / "b.svs.geojson",
    }
    assert "z.json" in printed.readouterr().err
    (tmp_path / "b.xml").touch()
    with pytest.raises(UserError, match="all annotate the slide b"):
        match_annotations(tmp_path, slides)
