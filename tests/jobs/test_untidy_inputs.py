"""References, registers and class rasters as other programs and people leave them."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely
from affine import Affine

import landtrace
from landtrace.labels.datasets import open_dataset
from landtrace.labels.open import open_labels
from landtrace.options import LabelOptions
from landtrace.vector.io.read import read_polygons
from tests import datasets
from tests.jobs.village import HOUSES, POND, VILLAGE, plot
from tests.scenes import CRS, features, painted, write, write_polygons

ONE_HOUSE = np.zeros_like(VILLAGE)
ONE_HOUSE[20:50, 20:60] = 1


def ious(*sides, **options):
    return {name: row["iou"] for name, row in landtrace.assess(*sides, **options).classes.items()}


def changes(found="found.gpkg", register="register.gpkg", **options):
    counts = landtrace.compare(found, register, "changes.gpkg", **options).counts
    return {status: count for status, count in counts.items() if count}


def paste(shapes, path="found.gpkg"):
    pyogrio.raw.write(
        path,
        shapely.to_wkb(np.array(shapes)),
        [],
        [],
        layer="building",
        geometry_type="Polygon",
        crs=CRS,
        append=True,
    )


@pytest.mark.parametrize(
    ("dtype", "fill"), [("uint8", 0), ("float32", 0), ("int16", -9999), ("float32", np.nan)]
)
def test_the_ground_between_burnt_polygons_is_background(dtype, fill, mapped):
    mapped()
    write("true.tif", np.where(ONE_HOUSE, 1, fill).astype(dtype), nodata=fill)
    assert ious("map.tif", "true.tif")["building"] == pytest.approx(1200 / 3300)
    labels = open_labels("true.tif", LabelOptions(classes="1=building"))
    coded = labels.on(labels.grid).read(labels.grid.box, {"background": 0, "building": 1})
    assert np.array_equal(coded, ONE_HOUSE)
    landtrace.vectorise("true.tif", "burnt.gpkg", classes="1=building", shape="pixel")
    assert changes("burnt.gpkg", "found.gpkg") == {"unchanged": 1, "missing": 2}


def test_zero_stays_nodata_where_the_background_has_another_value(mapped):
    mapped()
    labels = np.array([1, 2, 1], np.uint8)[VILLAGE]
    labels[:56] = 0
    result = landtrace.assess(
        "map.tif", write("true.tif", labels, nodata=0), classes="1=background,2=building"
    )
    assert np.sum(result.confusion) == 200 * 256 and result.miou == 1


def test_a_class_that_the_reference_does_not_label_is_not_scored(mapped):
    mapped()
    mask = write("mask.tif", np.uint8(VILLAGE == 1))
    houses = write_polygons("building.gpkg", HOUSES)
    perfect = {"background": 1, "building": 1}
    assert ious("map.tif", mask) == ious("map.tif", houses) == perfect
    assert ious("map.tif", houses, classes="1=building,2=water") == perfect


def test_everything_is_false_against_a_reference_with_nothing_in_it(mapped):
    mapped()
    assert ious("map.tif", write("empty.tif", VILLAGE * 0))["building"] == 0


def test_a_class_that_the_map_does_not_know_is_not_scored_but_one_it_missed_is(mapped):
    mapped("found.fgb", np.uint8(VILLAGE == 1))
    wood = plot(0, 200, 100, 50)
    kinds = {"class": ["building", "Buildings", "building", "water", "wood"]}
    write_polygons("true.gpkg", [*HOUSES, POND, wood], **kinds)
    for found in ("map.tif", "found.fgb"):
        result = landtrace.assess(found, "true.gpkg")
        scores = {name: row["iou"] for name, row in result.classes.items()}
        assert scores["building"] == pytest.approx(1, abs=0.01)
        assert (scores["water"], scores["wood"], result.unknown_classes) == (0, None, ["wood"])
        assert result.miou == pytest.approx((scores["background"] + scores["building"]) / 3)
    assert "buildings" not in scores


def test_an_unnamed_map_without_a_class_has_missed_it(mapped):
    mapped()
    assert ious(write("houses.tif", np.uint8(VILLAGE == 1)), "map.tif")["water"] == 0


def test_sides_with_no_class_in_common_are_refused(mapped):
    mapped()
    with pytest.raises(landtrace.InputError, match="no class to score"):
        landtrace.assess("map.tif", write("true.tif", VILLAGE), classes="1=road,2=wood")


def test_a_model_is_not_scored_on_a_class_that_no_mask_holds(here, paint):
    write("set/images/a.tif", painted(VILLAGE))
    write("set/masks/a.tif", np.uint8(VILLAGE == 1))
    assert ious(paint, "set") == {"background": 1, "building": 1}


def test_closed_lines_are_polygons(mapped):
    mapped()
    halves = shapely.MultiLineString([HOUSES[2].exterior.coords[n : n + 3] for n in (0, 2)])
    lines = [shapely.LineString(house.exterior) for house in HOUSES]
    write_polygons("register.gpkg", [HOUSES[0], lines[1], halves, None], layer="building")
    pyogrio.raw.write(
        "lines.shp", shapely.to_wkb(np.array(lines)), [], [], geometry_type="LineString", crs=CRS
    )
    assert changes() == changes(register="lines.shp") == {"unchanged": 3}
    assert ious("map.tif", "register.gpkg")["building"] == 1
    yard = HOUSES[0].difference(plot(30, 30, 10, 10))
    assert read_polygons(write_polygons("yard.gpkg", [yard.boundary])).geometries[0].equals(yard)


def test_other_features_are_refused_by_their_cause(here):
    write_polygons("open.gpkg", [HOUSES[0], shapely.LineString(HOUSES[1].exterior.coords[:4])])
    write_polygons("point.gpkg", [HOUSES[0], HOUSES[1].centroid])
    cut = write_polygons(Path("cut.shp"), HOUSES)
    cut.write_bytes(cut.read_bytes()[:-50])
    pyogrio.raw.write(
        "blob.gpkg",
        shapely.to_wkb(np.array(HOUSES)),
        [],
        [],
        geometry_type="Polygon",
        crs=CRS,
        layer_options={"SPATIAL_INDEX": "NO"},
    )
    with closing(sqlite3.connect("blob.gpkg")) as database, database:
        database.execute("UPDATE blob SET geom = substr(geom, 1, 60) WHERE fid = 2")
    text = json.loads(write_polygons(Path("bad.geojson"), HOUSES).read_text())
    text["features"][1]["geometry"]["coordinates"] = [[["a", "b"]]]
    Path("bad.geojson").write_text(json.dumps(text))
    owners = [np.array(["Žďár", "b", "c"], object)]
    pyogrio.raw.write(
        "text.shp",
        shapely.to_wkb(np.array(HOUSES)),
        owners,
        ["owner"],
        geometry_type="Polygon",
        crs=CRS,
        encoding="cp1250",
    )
    Path("text.cpg").write_text("UTF-8")
    for name, message in {
        "open.gpkg": r"not closed \(feature 2\)",
        "point.gpkg": r"points \(feature 2\)",
        "cut.shp": "cut short: the geometry of feature 2",
        "blob.gpkg": "damaged or cut short: the geometry of feature 2",
        "bad.geojson": "cannot be read",
        "text.shp": r"not UTF-8.*text\.cpg",
    }.items():
        with pytest.raises(landtrace.InputError, match=message):
            read_polygons(name)
    Path("text.cpg").write_text("CP1250")
    assert read_polygons("text.shp").column("owner")[0] == "Žďár"


@pytest.mark.parametrize("name", ["r.shp", "r.gpkg", "r.geojson"])
def test_rows_with_no_geometry_are_ordinary(name, here):
    assert len(read_polygons(write_polygons(name, [HOUSES[0], None, HOUSES[1]])).geometries) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs a real network share there")
def test_a_path_spelt_as_a_network_share_keeps_its_first_part(here):
    path = write_polygons(here / "r.gpkg", HOUSES)
    assert len(read_polygons(f"/{path}|layername=r").geometries) == 3


@pytest.mark.parametrize("name", ["found.fgb", "found.shp", "found.gpkg"])
def test_a_pond_is_no_building(name, mapped):
    mapped(name, np.where(VILLAGE == 2, VILLAGE, 0))
    write_polygons("register.gpkg", HOUSES)
    assert changes(name) == {"missing": 3}


def test_a_layer_of_water_alone_is_not_compared(mapped):
    mapped()
    with pytest.raises(landtrace.InputError, match="no class named building"):
        changes("found.gpkg:water", "found.gpkg")


def test_a_register_of_another_place_is_refused(mapped):
    mapped()
    write_polygons("register.gpkg", HOUSES, "EPSG:32634")
    with pytest.raises(landtrace.InputError, match="km from the ground"):
        changes()
    street = [plot(60 * n, 0, 20, 20) for n in range(20)]
    write_polygons("street.gpkg", street)
    write_polygons("shifted.gpkg", [shapely.affinity.translate(house, 0, 120) for house in street])
    with pytest.raises(landtrace.InputError, match="None of the 20"):
        changes("street.gpkg", "shifted.gpkg")
    write_polygons("next_door.gpkg", [plot(400, 0, 20, 20)])
    assert changes(register="next_door.gpkg") == {"new": 3}


def test_without_a_coverage_the_next_town_is_not_missing(here):
    write_polygons("found.gpkg", HOUSES[:2])
    write_polygons("register.gpkg", [*HOUSES, plot(4000, 0, 30, 30)])
    result = landtrace.compare("found.gpkg", "register.gpkg", "changes.gpkg")
    assert (result.counts["missing"], result.not_compared) == (1, 1)


def test_buildings_drawn_beyond_the_coverage_are_compared(mapped):
    mapped()
    known, unseen = plot(400, 100, 30, 30), plot(500, 100, 30, 30)
    write_polygons("register.gpkg", [*HOUSES, known, unseen])
    paste([plot(400, 20, 40, 30), known])
    assert changes() == {"unchanged": 4, "new": 1}


def test_a_merged_layers_coverage_gives_way_to_the_area_of_interest(mapped):
    mapped()
    second = [plot(400 + 40 * n, 20, 20, 20) for n in range(12)]
    write_polygons("register.gpkg", [*HOUSES, *second[1:], plot(500, 100, 30, 30)])
    paste(second)
    with pytest.raises(landtrace.InputError, match=r"merged or replaced.*--aoi"):
        changes()
    assert changes(aoi=plot(0, 0, 1000, 256)) == {"unchanged": 14, "new": 1, "missing": 1}


def test_a_layer_cut_down_to_a_part_invents_no_missing_buildings(mapped):
    rows, cols = np.indices(VILLAGE.shape)
    mapped(
        classes=np.uint8((rows % 32 >= 8) & (cols % 32 >= 8) & (rows % 32 < 26) & (cols % 32 < 26))
    )
    shutil.copy("found.gpkg", "register.gpkg")
    shutil.copy("found.gpkg", "thinned.gpkg")
    for name, deleted in (("found.gpkg", "fid > 32"), ("thinned.gpkg", "fid % 3 = 2")):
        with closing(sqlite3.connect(name)) as database, database:
            database.execute(f"DELETE FROM building WHERE {deleted}")
    with pytest.raises(landtrace.InputError, match="lost 32 features"):
        changes()
    assert changes(aoi=plot(0, 0, 256, 128)) == {"unchanged": 32}
    assert changes("thinned.gpkg") == {"unchanged": 43, "missing": 21}


def test_a_replaced_files_old_coverage_invents_nothing(mapped):
    mapped("found.fgb")
    write_polygons("found.fgb", [plot(400, 20, 40, 30)])
    write_polygons("register.gpkg", HOUSES)
    with pytest.raises(landtrace.InputError, match="merged or replaced"):
        changes("found.fgb")


def test_ids_stay_whole_numbers_beside_a_null(mapped):
    mapped()
    ids = [101, 123456789012345679, None]
    table = pa.table({"id": ids, "geom": shapely.to_wkb(np.array(HOUSES))})
    pyogrio.write_arrow(
        table, "register.gpkg", geometry_name="geom", geometry_type="Polygon", crs=CRS
    )
    changes()
    written = pyogrio.read_arrow("changes.gpkg", "changes")[1]["register_id"]
    assert written.to_pylist() == ids and written.type == pa.int64()


def test_a_duplicate_on_either_side_hides_no_change(here):
    small = HOUSES[0].buffer(-1.9, join_style="mitre")
    again = shapely.affinity.translate(small, 0.1)
    write_polygons("register.gpkg", [small, HOUSES[1], again], id=["a", "b", "a again"])
    write_polygons("found.gpkg", [HOUSES[0], *HOUSES, HOUSES[2]])
    changes()
    columns = features("changes.gpkg", "changes")[1]
    assert list(zip(columns["register_id"], columns["status"], strict=True)) == [
        (None, "new"),
        ("a", "changed"),
        ("a again", "changed"),
        ("b", "unchanged"),
    ]


def test_buildings_of_several_parts_are_written_as_they_are(here):
    farm = shapely.MultiPolygon([HOUSES[0].difference(plot(30, 30, 5, 5)), HOUSES[1]])
    write_polygons("register.gpkg", [HOUSES[2], farm])
    write_polygons("found.gpkg", [*HOUSES, POND])
    changes()
    written = features("changes.gpkg", "changes")[0]
    assert shapely.equals(written, [POND, HOUSES[2], farm]).all()
    assert {shape.geom_type for shape in written} == {"MultiPolygon"}


def test_vectorise_refuses_names_for_values_that_the_raster_does_not_hold(mapped):
    mapped()
    houses = VILLAGE == 1
    for raster, classes, message in [
        (write("mask.tif", np.uint8(houses) * 255), "1=building", "holds only 0, 255"),
        (write("p.tif", np.where(houses, 1, 0.02).astype("f4")), "1=building", "holds 0.02"),
        ("map.tif", "7=road", "holds only 0, 1, 2"),
    ]:
        with pytest.raises(landtrace.InputError, match=message):
            landtrace.vectorise(raster, "v.gpkg", classes=classes)
    dry = write("dry.tif", np.uint8(houses))
    layers = landtrace.vectorise(dry, "v.gpkg", classes="1=building,2=water", shape="pixel").layers
    assert [layer.features for layer in layers] == [3, 0]


def test_a_given_pixel_size_reaches_the_areas_of_later_jobs(here, paint):
    feet = write("feet.tif", painted(VILLAGE), Affine(1.64, 0, 500_000, 0, -1.64, 5_540_000))
    options = {"shape": "pixel", "min_area": 250}
    landtrace.segment(feet, "map.tif", vectors="a.gpkg", model=paint, pixel_size=0.5, **options)
    landtrace.vectorise("map.tif", "b.gpkg", **options)
    for name in ("a.gpkg", "b.gpkg"):
        assert features(name, "building")[1]["area_m2"] == pytest.approx([300, 300])


def test_a_tile_in_two_splits_is_refused(here):
    root = datasets.landcoverai(here / "landcover")
    (root / "test.txt").write_text("N-33-60-D-c-4-2_1\n")
    with pytest.raises(landtrace.InputError, match=r"train\.txt and test\.txt both list"):
        open_dataset(root, LabelOptions())
    root = datasets.massachusetts(here / "massachusetts")
    shutil.copytree(root / "train", root / "test", dirs_exist_ok=True)
    with pytest.raises(landtrace.InputError, match="one image in two splits"):
        open_dataset(root, LabelOptions())


def test_potsdams_label_that_is_drawn_over_the_photo_is_passed_over(here):
    root = datasets.potsdam(here / "set", 128)
    overlay = root / "5_Labels_all/top_potsdam_4_12_label.tif"
    sound = shutil.move(overlay, here)
    write(overlay, painted(VILLAGE[:128, :128]), **datasets.BARE)
    with pytest.raises(landtrace.InputError, match="5_Labels_for_participants"):
        open_dataset(root, LabelOptions())
    for folder in ("5_Labels_for_participants", "0_first"):
        (root / folder).mkdir()
        sound = Path(shutil.move(sound, root / folder))
        masks = [example.mask for example in open_dataset(root, LabelOptions()).examples]
        assert sound in masks and overlay not in masks
