"""Features that are not polygons: closed lines, open lines, points and damaged geometries."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray
from shapely import GeometryType

from landtrace.errors import InputError

_SHX_HEADER_BYTES = 100
_EMPTY_SHAPE_WORDS = 38
"""No record of a Shapefile's that has no points is longer, in its 16-bit words."""


def check_readable(
    path: str,
    layer: str,
    ids: NDArray[Any],
    wkb: NDArray[Any],
    geometries: NDArray[Any],
) -> None:
    """Refuse a layer with damaged geometries, which GDAL returns just as it does absent ones."""
    missing = np.flatnonzero(shapely.is_missing(geometries))
    if not len(missing):
        return
    damaged = [ids[row] for row in missing if wkb[row] is not None]
    damaged += _stored(path, layer, ids[missing]).tolist()
    if not damaged and path.lower().endswith("json") and Path(path).is_file():
        stored = len(re.findall(rb'"geometry"\s*:\s*{', Path(path).read_bytes()))
        if stored > len(geometries) - len(missing):
            damaged = ids[missing].tolist()
    if damaged:
        raise InputError(
            f"{path} is damaged or cut short: the geometry of {_listed(damaged)} cannot be read."
            " Copy or export it again."
        )


def _stored(path: str, layer: str, ids: NDArray[Any]) -> NDArray[Any]:
    """Those of the features for which the file does hold a geometry."""
    file = Path(path)
    if file.suffix.lower() == ".gpkg":
        column = pyogrio.read_info(path, layer)["geometry_name"].replace('"', '""')
        found: NDArray[Any] = pyogrio.raw.read(
            path,
            layer,
            columns=[],
            read_geometry=False,
            return_fids=True,
            where=f'length("{column}") > 0',
        )[1]
        return np.intersect1d(ids, found)
    index = file.with_suffix(".SHX" if file.suffix == ".SHP" else ".shx")
    if file.suffix.lower() == ".shp" and index.is_file():
        words = np.fromfile(index, ">i4", offset=_SHX_HEADER_BYTES)[1::2]
        return np.intersect1d(ids, np.flatnonzero(words > _EMPTY_SHAPE_WORDS))
    return ids[:0]


def enclosed(geometries: NDArray[Any]) -> NDArray[Any]:
    """With polygons in place of closed lines, which is how CAD draws footprints."""
    kinds = shapely.get_type_id(geometries)
    geometries = geometries.copy()
    single = (kinds == GeometryType.LINESTRING) & _are_rings(geometries)
    geometries[single] = _filled(geometries[single])
    for row in np.flatnonzero(kinds == GeometryType.MULTILINESTRING):
        lines = shapely.get_parts(shapely.line_merge(geometries[row]))
        if len(lines) and _are_rings(lines).all():  # a ring inside another is a courtyard
            areas = shapely.make_valid(_filled(lines), method="structure", keep_collapsed=False)
            geometries[row] = reduce(shapely.symmetric_difference, areas)
    return geometries


def _are_rings(lines: NDArray[Any]) -> NDArray[np.bool_]:
    rings: NDArray[np.bool_] = shapely.is_closed(lines) & (shapely.get_num_points(lines) >= 4)
    return rings


def _filled(rings: NDArray[Any]) -> NDArray[Any]:
    if not len(rings):
        return rings
    points, owners = shapely.get_coordinates(rings, return_index=True)
    polygons: NDArray[Any] = shapely.polygons(shapely.linearrings(points, indices=owners))
    return polygons


def refuse_open(name: str, ids: NDArray[Any], geometries: NDArray[Any]) -> None:
    """Refuse points and open lines: leaving them out would hide what they stand for."""
    dimensions = np.where(shapely.is_empty(geometries), -1, shapely.get_dimensions(geometries))
    for dimension, kind, remedy in (
        (1, "lines that are not closed", "Close them"),
        (0, "points", "Draw their outlines"),
    ):
        if (found := ids[dimensions == dimension]).size:
            raise InputError(
                f"{name} has {kind} ({_listed(found.tolist())}); expected polygons or closed lines."
                f" {remedy}, or filter them out."
            )


def _listed(ids: Sequence[int]) -> str:
    more = f" and {len(ids) - 5:,} more" if len(ids) > 5 else ""
    return f"feature{'s' if len(ids) > 1 else ''} {', '.join(map(str, ids[:5]))}{more}"
