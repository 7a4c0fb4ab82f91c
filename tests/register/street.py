"""A street with one change of each kind, and a user's edits to its change list."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyogrio
import shapely

import landtrace
from tests.accuracy.test_compare import house
from tests.scenes import write_polygons

REGISTER = {"kept": house(10, 10), "gone": house(40, 10), "extended": house(70, 10)}
EXTENDED = house(70, 10, 22)
NEW = house(10, 50, 10, 10)
FOUND = [house(10, 10), EXTENDED, NEW]


def compare(output="changes.gpkg", found=FOUND, register="register.gpkg", **options):
    if not Path(register).exists():
        write_polygons(register, list(REGISTER.values()), id=list(REGISTER), floors=[1, 2, 3])
    Path("found.gpkg").unlink(missing_ok=True)
    return landtrace.compare(write_polygons("found.gpkg", found), register, output, **options)


def rows(path="changes.gpkg", layer=0):
    """A layer's rows in their order, each with its outline as `shape`."""
    meta, table = pyogrio.read_arrow(path, layer, return_fids=True, datetime_as_string=True)
    listed = table.to_pylist()
    for row in listed:
        row["shape"] = shapely.from_wkb(row.pop(meta["geometry_name"] or "wkb_geometry"))
    return listed


def by_status(path="changes.gpkg"):
    return {row["status"]: row for row in rows(path)}


def sql(statement, *values, path="changes.gpkg"):
    """Edit a GeoPackage's fields. Its index's triggers need these functions only to exist."""
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):
            database.create_function(f"ST_{name}", 1, lambda _: 0)
        database.execute(statement, values)


def decide(**decisions):
    for status, decision in decisions.items():
        sql("UPDATE changes SET decision = ? WHERE status = ?", decision, status)


def edit(path, status, **values):
    """Save a list of any format again, with these values in the rows of a status."""
    meta, table = pyogrio.read_arrow(path, 0)
    geometry = meta["geometry_name"] or "wkb_geometry"
    chosen = [own == status for own in table["status"].to_pylist()]
    for name, value in values.items():
        if name == "shape":
            name, value = geometry, value.wkb
        held = name in table.column_names
        old = table[name].to_pylist() if held else [None] * len(chosen)
        new = pa.array([value if pick else own for pick, own in zip(chosen, old, strict=True)])
        table = (table.drop_columns(name) if held else table).append_column(name, new)
    options = {".fgb": {"SPATIAL_INDEX": "NO"}}.get(Path(path).suffix)
    pyogrio.write_arrow(
        table,
        path,
        layer="changes",
        geometry_name=geometry,
        geometry_type="Polygon",
        crs=meta["crs"],
        layer_options=options,
    )
