"""What the change list says, and in which order."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import shapely
from rasterio.crs import CRS
from shapely.affinity import translate

import landtrace
from landtrace.core.staging import Staging
from landtrace.register.updated import REGISTER_CLASSES
from landtrace.style import polygon_style
from landtrace.vector.io.write import Layer, VectorFile
from tests.accuracy.test_compare import house
from tests.register.street import EXTENDED, REGISTER, by_status, compare, decide, edit, rows
from tests.scenes import on_map, painted, write, write_polygons


def test_a_changed_row_has_both_outlines_its_areas_and_the_registers_fields():
    compare()
    changed = by_status()["changed"]
    assert changed["shape"].equals_exact(EXTENDED, 1e-3, normalize=True)
    assert shapely.from_wkt(changed["old_wkt"]).equals(REGISTER["extended"])
    assert (changed["gained_m2"], changed["lost_m2"]) == pytest.approx((90, 0), abs=0.2)
    assert (changed["id"], changed["floors"], changed["decision"]) == ("extended", 3, None)
    assert "gained 90 m²" in changed["reason"]


def test_a_terraced_house_is_proposed_only_its_own_extension():
    write_polygons("register.gpkg", [house(10 + 7 * n, 10, 7) for n in range(3)])
    compare(found=[house(10, 10, 21).union(house(17, 10, 7, 19))])
    proposed = by_status()["changed"]["shape"]
    assert proposed.symmetric_difference(house(17, 10, 7, 19)).area < 0.1


@pytest.mark.parametrize("name", ["c.gpkg", "c.fgb", "c.shp", "c.geojson"])
def test_the_list_comes_best_first(name):
    compare(name, [house(10, 50, 4, 4), house(10, 10), house(30, 50), house(50, 50, 7, 7)])
    scores = [row["score"] for row in rows(name)]
    assert scores == sorted(scores, reverse=True) and scores[0] < 1 and scores[-1] == 0
    assert [round(row["area_m2"]) for row in rows(name) if row["status"] == "new"] == [108, 49, 16]


def test_probabilities_tell_bare_ground_from_a_doubtful_roof():
    places = {"doubtful": 10, "bare": 40, "seen": 70, "kept": 100}
    write_polygons("register.gpkg", [house(x, 180) for x in places.values()], id=list(places))
    probabilities = np.full((64, 256), 0.01, np.float32)
    probabilities[:, :60] = 0.4
    probabilities[:, 130:] = 0.7
    compare(found=[house(100, 180)], probabilities=write("p.tif", probabilities))
    listed = [(row["register_id"], row["status"]) for row in rows()]
    assert listed[:3] == [("bare", "missing"), ("doubtful", "missing"), ("seen", "unchanged")]
    for values, message in (
        (np.uint8(probabilities > 0.5), "whole numbers"),
        (probabilities * 100, "values from"),
        (probabilities[:2, :2], "no values under"),
    ):
        with pytest.raises(landtrace.InputError, match=message):
            compare(found=[house(100, 180)], probabilities=write("p.tif", values))


def test_a_shed_below_the_least_area_is_not_missing():
    write_polygons("register.gpkg", [house(10, 10), house(40, 10, 3, 3)])
    assert compare(found=[house(10, 10)]).counts["missing"] == 0
    assert compare(found=[house(10, 10)], min_area=5).counts["missing"] == 1


@pytest.mark.parametrize("name", ["changes.gpkg", "changes.geojson"])
def test_a_common_shift_is_allowed_for_and_taken_off_again(name):
    sheds = [house(17 * (n % 5), 23 * (n // 5), 5 + n % 3, 5) for n in range(15)]
    write_polygons("register.gpkg", sheds[1:])
    result = compare(name, [translate(shed, 3, -4) for shed in sheds])
    assert result.shift == pytest.approx((3, -4), abs=0.02)
    assert "3.0 m east and 4.0 m south" in result.summary()
    assert result.counts == {"new": 1, "missing": 0, "changed": 0, "unchanged": 14}
    edit(name, "new", decision="accept")
    landtrace.apply(name, "register.gpkg", "updated.gpkg")
    assert rows("updated.gpkg")[-1]["shape"].hausdorff_distance(sheds[0]) < 0.02


def test_a_registers_field_gives_way_to_the_lists_own():
    write_polygons("register.gpkg", [house(10, 10)], Status=["listed"], decision=["granted"])
    compare(found=[house(10, 10)])
    (row,) = rows()
    assert (row["status"], row["reg_Status"], row["reg_decision"]) == (
        "unchanged",
        "listed",
        "granted",
    )


def test_the_report_pictures_each_change_and_keeps_ids_as_text():
    write_polygons("register.gpkg", list(REGISTER.values()), id=["a", "<b>gone</b>", "c"])
    photo = write("photo.tif", painted(np.zeros((400, 256), np.uint8)))
    compare(report="r.html", imagery=photo)
    page = Path("r.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 6 and "&lt;b&gt;gone" in page
    decide(new="accept")
    with pytest.raises(landtrace.InputError, match="shows none of the changes"):
        compare(report="r.html", imagery=write("far.tif", painted(np.zeros((9, 9), np.uint8))))
    assert by_status()["new"]["decision"] == "accept"


def test_nothing_is_missing_that_mapping_left_out_for_its_size():
    table = pa.table({"geom": [house(10, 10).wkb]})
    style = polygon_style(REGISTER_CLASSES, "class")
    layer = Layer("building", table.schema, table.to_batches, style)
    with Staging() as staging:
        file = VectorFile(Path("large.gpkg"), ["building"], CRS.from_epsg(32633), staging)
        file.write([layer], house(0, 0, 100, 100), min_area=50)
    write_polygons("register.gpkg", [house(10, 10), house(40, 10, 6, 6), house(70, 10)])
    landtrace.compare("large.gpkg", "register.gpkg", "changes.gpkg")
    assert [row["register_id"] for row in rows() if row["status"] == "missing"] == [3]


@pytest.mark.parametrize("name", ["found.gpkg", "found.fgb"])
@pytest.mark.parametrize(("min_area", "missing"), [(4, {2, 3}), (50, {3})])
def test_compare_knows_the_least_area_that_a_map_was_made_with(name, min_area, missing):
    classes = np.zeros((128, 256), np.uint8)
    classes[20:40, 20:50] = 1
    landtrace.vectorise(write("map.tif", classes), name, classes="1=building", min_area=min_area)
    standing = shapely.box(20, 20, 50, 40)
    of_36_m2 = shapely.box(80, 20, 92, 32)
    of_100_m2 = shapely.box(140, 20, 160, 40)
    write_polygons("register.gpkg", [on_map(s) for s in (standing, of_36_m2, of_100_m2)])
    landtrace.compare(name, "register.gpkg", "changes.gpkg")
    assert {row["register_id"] for row in rows() if row["status"] == "missing"} == missing
