"""An area of interest, in a grid's pixel coordinates."""

import math
import os
import reprlib
import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize

from landtrace.errors import InputError
from landtrace.raster.edges import Mask
from landtrace.raster.grid import Box, Grid
from landtrace.vector.io.read import Polygons, choose_layer, read_polygons, repaired, split_layer

_BURNING = threading.Lock()  # rasterio swaps the process's warning filters while it burns

Outline = str | Path | Polygons
"""A vector file, as `FILE` or `FILE:LAYER`, or polygons in memory."""
Bounds = tuple[float, float, float, float]
"""West, south, east and north."""
type AreaOfInterest = (
    Outline | shapely.Geometry | Bounds | Sequence[Outline | shapely.Geometry] | None
)
"""Bounds and geometries are in the raster's CRS. Of several areas, only their overlap counts."""


def outlines(aoi: AreaOfInterest, crs: str | None = None) -> list[Outline]:
    """An area of interest as files and polygons. Those with no CRS of their own get `crs`."""
    if aoi is None:
        return []
    if isinstance(aoi, str | Path):
        return [aoi]
    if isinstance(aoi, os.PathLike):
        return [Path(aoi)]
    if isinstance(aoi, Polygons):
        return [replace(aoi, crs=aoi.crs or crs)]
    if isinstance(aoi, shapely.Geometry):
        if not (aoi.area > 0 or shapely.make_valid(aoi).area > 0):
            raise InputError(f"The area of interest is a {aoi.geom_type} with no area.")
        return [Polygons("(a geometry)", repaired(shapely.force_2d(np.array([aoi]))), crs)]
    if isinstance(aoi, list | tuple) or (isinstance(aoi, np.ndarray) and aoi.ndim == 1):
        items: list[Any] = list(aoi)
        if any(isinstance(item, Real) for item in items):
            return [_from_bounds(items, crs)]
        return [outline for item in items for outline in outlines(item, crs)]
    raise InputError(
        f"aoi is {reprlib.repr(aoi)}; expected a vector file, a shapely geometry, or bounds as"
        " (west, south, east, north)."
    )


def _from_bounds(bounds: Sequence[Any], crs: str | None) -> Polygons:
    numbers = len(bounds) == 4 and all(isinstance(b, Real) and math.isfinite(b) for b in bounds)
    if not (numbers and bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise InputError(
            f"aoi is {reprlib.repr(tuple(bounds))}; expected bounds as (west, south, east, north)."
        )
    return Polygons(str(tuple(map(float, bounds))), np.array([shapely.box(*bounds)]), crs)


def polygons_of(outline: Outline) -> Polygons:
    """An outline's polygons. Points and open lines in its file mark no ground, and are left out."""
    return outline if isinstance(outline, Polygons) else read_polygons(outline, skip_others=True)


def area_files(aoi: AreaOfInterest) -> list[str]:
    """The files that an area of interest is read from."""
    return [split_layer(o)[0] for o in outlines(aoi) if not isinstance(o, Polygons)]


def endangered_files(aoi: AreaOfInterest, layers: Collection[str]) -> list[str]:
    """The area's files, less the GeoPackages in which writing `layers` leaves it as it is."""
    written = {layer.casefold() for layer in layers}
    chosen = [choose_layer(o) for o in outlines(aoi) if not isinstance(o, Polygons)]
    return [
        p for p, layer in chosen if layer.casefold() in written or not p.lower().endswith(".gpkg")
    ]


def area_stamp(aoi: AreaOfInterest) -> list[object]:
    """What tells an area of interest from another, for resuming."""
    return [
        (o.crs, shapely.to_wkb(o.geometries).tolist()) if isinstance(o, Polygons) else str(o)
        for o in outlines(aoi)
    ]


class MissedError(InputError):
    """An area of interest that lies beside a raster."""


def read_area(aoi: AreaOfInterest, grid: Grid) -> shapely.Geometry | None:
    """The area of interest within the grid. An empty one, or one that misses, is refused."""
    area = None
    for outline in outlines(aoi):
        polygons = polygons_of(outline)
        if not shapely.area(polygons.geometries).any():
            raise InputError(f"The area of interest {polygons.name} has no polygons.")
        if polygons.crs and grid.crs is None:
            raise InputError(
                f"The area of interest {polygons.name} has a CRS and the raster has none. Give the"
                " raster's with --crs."
            )
        own = shapely.union_all(shapely.make_valid(in_pixels(polygons, grid)))
        area = own.intersection(outline_of(grid.box) if area is None else area)
        if not area.area or pixels_of(area).empty:
            raise MissedError(
                f"The area of interest {polygons.name} does not overlap the raster. Check its place"
                " and its CRS."
            )
    return area


def in_pixels(polygons: Polygons, grid: Grid) -> NDArray[Any]:
    """The polygons that lie in or near a grid, in its pixel coordinates."""
    near = _near(polygons, grid).to_crs(grid.crs).geometries
    moved: NDArray[Any] = shapely.transform(near, grid.to_pixels)
    return moved


def _near(polygons: Polygons, grid: Grid) -> Polygons:
    """What lies round the grid: a continent's far side may have no place in the grid's CRS."""
    if not (polygons.crs and grid.crs):
        return polygons
    corners = grid.to_map(shapely.get_coordinates(outline_of(grid.box.grown(max(grid.box.shape)))))
    try:
        transformer = pyproj.Transformer.from_crs(grid.crs, polygons.crs, always_xy=True)
        west, south, east, north = transformer.transform_bounds(*corners.min(0), *corners.max(0))
    except pyproj.exceptions.ProjError:
        return polygons
    if not (west < east and math.isfinite(east - west + north - south)):
        return polygons
    around = shapely.box(west, south, east, north)
    near = polygons.geometries[shapely.intersects(around, polygons.geometries)]
    crossing = ~shapely.covers(around, near)
    near[crossing] = repaired(shapely.intersection(near[crossing], around))
    return Polygons(polygons.name, near[shapely.area(near) > 0], polygons.crs)


def outline_of(box: Box) -> shapely.Polygon:
    return shapely.box(box.left, box.top, box.right, box.bottom)


def pixels_of(area: shapely.Geometry) -> Box:
    """The box of the pixels whose centres lie within an area's bounds."""
    left, top, right, bottom = (math.ceil(edge - 0.5) for edge in area.bounds)
    return Box(top, left, bottom, right)


def mask_of(area: shapely.Geometry | None, box: Box) -> Mask | None:
    """Which of a box's pixels have their centre in the area; None if all do."""
    # This way round, because a prepared area cannot serve several threads at once.
    if area is None or outline_of(box).covered_by(area):
        return None
    return burn(shapely.get_parts(area.intersection(outline_of(box.grown(1)))), box)


def burn(polygons: NDArray[Any], box: Box) -> Mask:
    """Which of a box's pixels have their centre in one of the polygons."""
    parts = shapely.get_parts(polygons)
    parts = parts[shapely.area(parts) > 0]
    if not len(parts):
        return np.zeros(box.shape, bool)
    # Shapely's own GeoJSON mappings take several times as long to make as burning them does.
    _, points, (ring_starts, starts) = shapely.to_ragged_array(parts, include_z=False)
    corners = list(zip(*points.T.tolist(), strict=True))
    rings = [corners[start:end] for start, end in pairwise(ring_starts.tolist())]
    shapes = [{"type": "Polygon", "coordinates": rings[a:b]} for a, b in pairwise(starts.tolist())]
    place = Affine.translation(box.left, box.top + 1e-9)  # rasterio warns of an identity
    with _BURNING:
        mask: Mask = rasterize(shapes, box.shape, transform=place, dtype="uint8").view(bool)
    return mask
