"""The two sides of a comparison: which polygons are buildings, and their attributes."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from landtrace.errors import InputError
from landtrace.legend import LandClass
from landtrace.vector.io.coverage import read_coverage
from landtrace.vector.io.read import Polygons, choose_layer, read_polygons

BUILDINGS = ("building", "buildings")


def read_buildings(location: str | Path) -> Polygons:
    """A layer's polygons; of a layer of Landtrace's with other classes too, only the buildings."""
    polygons = read_polygons(location, BUILDINGS)
    column = polygons.column("class")
    coverage = read_coverage(*choose_layer(location, BUILDINGS))
    searched = coverage.classes if coverage else []
    if column is None or not (coverage or polygons.column("shape") is not None):
        return polygons
    names = column.tolist()
    held = {name for name in names if name}
    classes = {*searched, *held}
    wanted = {name for name in classes if _is_a(name, "building")}
    if not wanted:
        wanted = {name for name in classes if not _is_a(name, "water")}  # "roof", or "class_1"
        if len(wanted) > 1 or (searched and not wanted):
            raise InputError(
                f"{location} holds {', '.join(sorted(map(str, classes)))}, and no class named"
                " building. Give a layer of buildings alone."
            )
    # A polygon that was drawn by hand may have been left without a class.
    return polygons.only(np.array([not name or name in wanted for name in names], bool))


def _is_a(name: object, kind: str) -> bool:
    return LandClass(0, str(name), "").is_a(kind)


def register_ids(register: Polygons, field: str | None) -> pa.Array:
    """The values of `field`, else of a field named id, else the feature ids."""
    column = register.column(field or "id")
    if field and column is None:
        raise InputError(
            f"--id-field is {field}, but {register.name} has the fields"
            f" {', '.join(register.columns) or '(none)'}."
        )
    ids = pa.array(register.ids if column is None else column, from_pandas=True)
    return ids.cast(pa.string()) if pa.types.is_null(ids.type) else ids


def confidences(found: Polygons) -> pa.Array:
    column = found.column("confidence")
    if column is None or column.dtype.kind != "f":
        return pa.nulls(len(found.geometries), pa.float64())
    return pa.array(column, pa.float64(), from_pandas=True)
