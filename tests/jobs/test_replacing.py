"""What an output may replace, and what it never does."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

import landtrace
from landtrace.core.files import same_file
from landtrace.core.staging import Staging
from landtrace.models.card import model_path
from landtrace.vector.io import geopackage
from tests.jobs.village import HOUSES, VILLAGE, plot
from tests.scenes import CRS, blobs, features, names_in, read, write, write_polygons


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def trace(output, **options):
    raster = Path("classes.tif")
    if not raster.exists():
        write(raster, VILLAGE)
    return landtrace.vectorise(
        raster, output, classes="1=building,2=water", shape="pixel", **options
    )


def sql(path, statement):
    with closing(sqlite3.connect(path, timeout=0)) as database, database:
        for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):  # for the spatial index's triggers
            database.create_function(f"ST_{name}", 1, lambda geometry: 0)
        return database.execute(statement).fetchall()


def append_house(path, layer=None):
    pyogrio.raw.write(
        path,
        shapely.to_wkb(np.array([plot(100, 220, 20, 20)])),
        [np.array(["building"], object)],
        ["class"],
        layer=layer,
        geometry_type="Polygon",
        crs=CRS,
        append=True,
    )


def assert_refused(run, message):
    before = contents()
    with pytest.raises(landtrace.InputError, match=message):
        run()
    assert contents() == before and names_in(".") == sorted(before)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE building SET geom = (SELECT geom FROM water) WHERE fid = 1",
        "UPDATE building SET class = 'barn' WHERE fid = 2",
        "ALTER TABLE building ADD COLUMN note TEXT",
        "ALTER TABLE building RENAME COLUMN shape TO form",
        "DELETE FROM building WHERE fid = 3",
        "UPDATE gpkg_geometry_columns SET srs_id = 4326",
    ],
)
def test_any_edit_protects_a_geopackage_layer(edit, here):
    trace("v.gpkg")
    sql("v.gpkg", edit)
    for overwrite in (False, True):
        assert_refused(lambda o=overwrite: trace("v.gpkg", overwrite=o), "'building' .* edited")


@pytest.mark.parametrize("name", ["v.shp", "v.fgb", "v.geojson"])
def test_an_edit_protects_a_layer_in_any_other_format_until_it_is_deleted(name, here):
    trace(name)
    append_house(name)
    assert_refused(lambda: trace(name, overwrite=True), "has been edited")
    for path in here.glob("v.*"):
        if path.suffix != ".landtrace":
            path.unlink()
    assert trace(name).layers[0].features == len(features(name)[0]) == 4


def test_an_edit_to_a_shapefiles_table_alone_protects_it(here):
    trace("v.shp")
    Path("v.dbf").write_bytes(Path("v.dbf").read_bytes().replace(b"water", b"marsh"))
    assert_refused(lambda: trace("v.shp"), "has been edited")


def test_restyling_or_compacting_a_geopackage_is_no_edit(here):
    trace("v.gpkg")
    sql("v.gpkg", "DELETE FROM layer_styles")
    sql("v.gpkg", "VACUUM")
    trace("v.gpkg", min_area=250)
    assert len(features("v.gpkg", "building")[0]) == 2


@pytest.mark.parametrize("edited", [False, True])
def test_a_layer_of_the_first_release_takes_overwrite_unless_it_was_edited(edited, here):
    trace("v.gpkg")
    sql("v.gpkg", "UPDATE gpkg_contents SET description = table_name || ': written by Landtrace'")
    assert_refused(lambda: trace("v.gpkg"), "an earlier Landtrace wrote")
    if edited:
        append_house("v.gpkg", "building")
        assert_refused(lambda: trace("v.gpkg", overwrite=True), "has been edited")
    else:
        trace("v.gpkg", overwrite=True)
        assert trace("v.gpkg").layers[0].features == 3


@pytest.mark.parametrize("name", ["mine.shp", "mine.fgb", "mine.geojson", "mine.gpkg"])
def test_another_programs_layer_is_replaced_only_with_overwrite(name, here):
    write("classes.tif", VILLAGE)
    layer = "building" if name.endswith(".gpkg") else None
    write_polygons(name, HOUSES, layer=layer, owner=["a", "b", "c"])
    assert_refused(lambda: trace(name), "did not write.*--overwrite")
    trace(name, overwrite=True)
    assert "class" in features(name, layer)[1]


def test_overwrite_leaves_a_geopackages_other_layers(here):
    for layer in ("building", "parcels"):
        write_polygons("mine.gpkg", HOUSES, layer=layer, owner=["a", "b", "c"])
    trace("mine.gpkg", overwrite=True)
    assert features("mine.gpkg", "parcels")[1]["owner"].tolist() == ["a", "b", "c"]


def test_files_that_share_a_shapefiles_stem_are_kept(here):
    Path("photo.qml").write_text("the photo's style")
    for _ in range(2):
        trace("photo.shp")
    assert Path("photo.qml").read_text() == "the photo's style"
    Path("table.dbf").write_text("my table")
    assert_refused(lambda: trace("table.shp"), r"table\.dbf exists")


def test_landtraces_own_style_follows_the_classes(here):
    trace("v.fgb")
    landtrace.vectorise("classes.tif", "v.fgb", classes="1=barn,2=lake", shape="pixel")
    assert "lake" in Path("v.qml").read_text()


def test_empty_files_and_untouched_outputs_are_replaced(mapped):
    for name in ("map.tif", "p.tif", "found.gpkg", "v.shp", "r.html"):
        Path(name).touch()
    for _ in range(2):
        mapped(probabilities="p.tif")
        trace("v.shp")
        landtrace.assess("map.tif", "found.gpkg", report="r.html")
    assert np.array_equal(read("map.tif"), VILLAGE) and len(features("v.shp")[0]) == 4


@pytest.mark.parametrize(
    "painting", [VILLAGE * 0, blobs((256, 256), size=2)], ids=["smaller tile", "larger tile"]
)
def test_a_raster_that_is_foreign_or_painted_over_takes_overwrite(painting, mapped):
    mapped(None)
    shutil.copy("photo.tif", "sheet.tif")
    with rasterio.open("map.tif", "r+", IGNORE_COG_LAYOUT_BREAK="YES") as raster:
        raster.write(painting, 1)
    for name in ("sheet.tif", "map.tif"):
        assert_refused(lambda name=name: mapped(None, output=name), "--overwrite")
        mapped(None, output=name, overwrite=True)
        assert np.array_equal(read(name), VILLAGE)


def test_a_report_replaces_no_layer_and_no_annotated_report(mapped):
    mapped()
    write_polygons("survey.gpkg", HOUSES)

    def assess(report, **options):
        return lambda: landtrace.assess("map.tif", "found.gpkg", report=report, **options)

    assert_refused(assess("survey.gpkg", overwrite=True), r"End its name in \.html")
    assess("r.html")()
    page = Path("r.html").read_bytes()
    Path("r.html").write_bytes(page.replace(b"</h1>", b"</h1><p>Checked on site."))
    assert_refused(assess("r.html"), "changed since")
    Path("r.html").write_bytes(page.rpartition(b"<!--")[0])  # as the first release wrote it
    assess("r.html")()
    assert Path("r.html").read_bytes() == page


def test_models_and_training_logs_are_recognised(here, paint):
    shutil.copyfile(model_path("msnet"), "m.safetensors")
    shutil.copyfile(paint, "theirs.onnx")
    Path("m.log.csv").write_bytes(b"step,loss,iou_water\r\n1,0.5,\r\n2,1e-05,nan\r\n")
    Path("notes.log.csv").write_text("step,remark\n1,buy milk\n")
    Path("theirs.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    with Staging() as staging:
        for name in ("m.safetensors", "m.log.csv"):
            staging.draft(name).write_text("new")
        for name in ("theirs.onnx", "theirs.safetensors", "notes.log.csv"):
            with pytest.raises(landtrace.InputError, match="did not write"):
                staging.draft(name)
    assert Path("m.safetensors").read_text() == Path("m.log.csv").read_text() == "new"


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("table", ["parcels", "building"])
def test_an_edit_saved_while_a_geopackage_is_updated_is_kept(table, journal, here, monkeypatch):
    write_polygons("v.gpkg", HOUSES, layer="parcels")
    trace("v.gpkg")
    sql("v.gpkg", f"PRAGMA journal_mode={journal}")
    seal = geopackage.seal

    def save_then_seal(path, layer, holds_edits):
        if len(sql("v.gpkg", f"SELECT fid FROM {table}")) == 3:
            sql("v.gpkg", f"DELETE FROM {table} WHERE fid = 1")
        seal(path, layer, holds_edits)

    monkeypatch.setattr(geopackage, "seal", save_then_seal)
    if table == "building":
        with pytest.raises(landtrace.InputError, match="has been edited"):
            trace("v.gpkg", min_area=400)
    else:
        trace("v.gpkg", min_area=400)
        assert sql("v.gpkg", "SELECT fid FROM building") == []
    assert sql("v.gpkg", f"SELECT fid FROM {table} ORDER BY fid") == [(2,), (3,)]


def held_open(monkeypatch, name, *methods):
    """Have a file behave as on Windows while another program has it open."""
    for method in methods:

        def refuse(path, target, move=getattr(Path, method)):  # noqa: B008
            if Path(name).resolve() in (path, target):
                raise PermissionError(13, "The file is in use")
            return move(path, target)

        monkeypatch.setattr(Path, method, refuse)


@pytest.mark.parametrize("part", ["v.shp", "v.dbf"])
def test_a_shapefile_with_a_part_in_use_is_refused_before_the_job(part, here, monkeypatch):
    trace("v.shp")
    held_open(monkeypatch, part, "rename", "replace")
    assert_refused(lambda: trace("v.shp", progress=pytest.fail), f"{part} is open in another")


def test_outputs_are_put_back_if_one_file_cannot_be_replaced(mapped, monkeypatch):
    mapped("v.shp")
    before = contents()
    held_open(monkeypatch, "v.dbf", "replace")
    with pytest.raises(landtrace.LandtraceError, match="Cannot replace"):
        mapped("v.shp", classes=VILLAGE.T)
    assert contents() | {"photo.tif": None} == before | {"photo.tif": None}


def test_drafts_have_the_permissions_of_an_ordinary_folder(here):
    Path("ordinary").mkdir()
    with Staging() as staging:
        assert staging.scratch(here / "a").stat().st_mode == Path("ordinary").stat().st_mode


def test_files_on_a_disk_without_inodes_are_told_apart(here, monkeypatch):
    one, other = write(here / "a.tif", VILLAGE), write(here / "b.tif", VILLAGE)
    stat = Path.stat

    def as_webdav(path, **options):
        mode, _, _, *rest = stat(path, **options)
        return os.stat_result((mode, 0, 0, *rest))

    monkeypatch.setattr(Path, "stat", as_webdav)
    assert same_file(one, Path("a.tif")) and not same_file(one, other)
