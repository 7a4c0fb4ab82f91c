"""The two sides of a comparison: which polygons are buildings, and their attributes."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.legend import BACKGROUND, LandClass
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
    wanted = building_names(classes)
    if not wanted and (searched or not all(_is_a(name, "water") for name in classes)):
        raise InputError(
            f"{location} holds {', '.join(sorted(map(str, classes)))}, and no class named"
            " building. Give a layer of buildings alone."
        )
    # A polygon that was drawn by hand may have been left without a class.
    return polygons.only(np.array([not name or name in wanted for name in names], bool))


def building_names(classes: Collection[str]) -> set[str]:
    """The classes named as buildings; else the only one that may be, such as "roof"."""
    named = {name for name in classes if _is_a(name, "building")}
    others = {name for name in classes if not (_is_a(name, "water") or _is_a(name, BACKGROUND))}
    return named or (others if len(others) == 1 else set())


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


def confidences(found: Polygons) -> NDArray[np.float64]:
    """Each found building's confidence, or NaN."""
    column = found.column("confidence")
    if column is None or column.dtype.kind != "f":
        return np.full(len(found.geometries), np.nan)
    return column.astype(np.float64)
