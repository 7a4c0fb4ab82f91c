import sqlite3
import sys
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely

import landtrace
from landtrace.vector.io import write as writing
from tests.scenes import features, names_in, on_map, write, write_polygons

MINE = [shapely.box(0, 0, 1, 1)]
CLASSES = {"classes": "1=building,2=water", "shape": "pixel"}


@pytest.fixture
def raster(tmp_path):
    values = np.zeros((60, 60), np.uint8)
    values[10:30, 10:20], values[40:50, 5:55] = 1, 2
    return write(tmp_path / "in" / "classes.tif", values)


@pytest.mark.parametrize("suffix", [".fgb", ".shp", ".geojson"])
def test_other_formats_hold_all_classes_in_one_layer(suffix, raster, tmp_path):
    for _ in range(2):
        landtrace.vectorise(
            raster, tmp_path / f"vody a domy{suffix}", classes="1=building,2=řeka", shape="pixel"
        )
    polygons, columns = features(tmp_path / f"vody a domy{suffix}")
    assert dict(zip(columns["class"], columns["area_m2"].round(), strict=True)) == {
        "building": 50,
        "řeka": 125,
    }
    assert list(columns) == ["class", "area_m2", "confidence", "shape"]
    if suffix == ".geojson":
        assert shapely.box(14.99, 50.0, 15.01, 50.02).contains(polygons).all()
    else:
        assert any(polygon.equals(on_map(shapely.box(10, 10, 20, 30))) for polygon in polygons)


def test_only_landtraces_own_layers_are_replaced(raster, tmp_path):
    path = write_polygons(
        tmp_path / "project.gpkg", MINE, "EPSG:4326", "parcels", owner=["O'Neill"]
    )
    with closing(sqlite3.connect(path)) as open_in_qgis:
        open_in_qgis.execute("PRAGMA journal_mode=WAL")
        for _ in range(2):
            landtrace.vectorise(raster, path, **CLASSES)
        assert open_in_qgis.execute("SELECT count(*) FROM building").fetchone() == (1,)
        styles = open_in_qgis.execute(
            "SELECT f_table_name, useAsDefault FROM layer_styles"
        ).fetchall()
    assert sorted(styles) == [("building", 1), ("water", 1)]
    assert features(path, "parcels")[1]["owner"].tolist() == ["O'Neill"]
    assert names_in(tmp_path) == ["in", "project.gpkg"]


@pytest.mark.parametrize("name", ["building", "Building", "WATER"])
def test_a_users_layer_of_the_same_name_is_refused(name, raster, tmp_path):
    path = write_polygons(tmp_path / "project.gpkg", MINE, layer=name)
    before = path.read_bytes()
    with pytest.raises(landtrace.InputError, match="that Landtrace did not write"):
        landtrace.vectorise(raster, path, **CLASSES)
    assert path.read_bytes() == before


def test_a_file_that_is_no_geopackage_is_left_alone(raster, tmp_path):
    (tmp_path / "notes.gpkg").write_text("my notes" * 100)
    with pytest.raises(landtrace.InputError, match="cannot be used as a GeoPackage"):
        landtrace.vectorise(raster, tmp_path / "notes.gpkg", **CLASSES)
    assert (tmp_path / "notes.gpkg").read_text() == "my notes" * 100


def test_a_failure_after_the_first_layer_changes_nothing(raster, tmp_path, monkeypatch):
    landtrace.vectorise(raster, tmp_path / "v.gpkg", **CLASSES)
    before, set_style = (tmp_path / "v.gpkg").read_bytes(), writing.geopackage.set_style

    def fail_on_water(path, layer, *style):
        if layer == "water":
            raise sqlite3.OperationalError("database or disk is full")
        set_style(path, layer, *style)

    monkeypatch.setattr(writing.geopackage, "set_style", fail_on_water)
    with pytest.raises(landtrace.LandtraceError, match="disk is full"):
        landtrace.vectorise(raster, tmp_path / "v.gpkg", classes="1=building,2=water")
    assert (tmp_path / "v.gpkg").read_bytes() == before
    assert names_in(tmp_path) == ["in", "v.gpkg"]


def test_class_names_stay_text(raster, tmp_path):
    name = "a'b\" <c> DROP TABLE --"
    for _ in range(2):
        landtrace.vectorise(raster, tmp_path / "v.gpkg", classes={1: name})
    assert features(tmp_path / "v.gpkg", name)[1]["class"].tolist() == [name]
    assert pyogrio.list_layers(tmp_path / "v.gpkg")[0][0] == name


@pytest.mark.skipif(sys.platform == "win32", reason="paths with a drive letter are not misread")
@pytest.mark.parametrize("name", ["!new/v.gpkg", "a;b.gpkg"])
def test_a_path_that_the_library_would_misread_is_refused(name, raster, tmp_path):
    with pytest.raises(landtrace.InputError, match="cannot have ! or ;"):
        landtrace.vectorise(raster, tmp_path / name, **CLASSES)
    assert names_in(tmp_path) == ["in"]
