"""An area of interest, in a grid's pixel coordinates."""

import math
import threading
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize

from landtrace.errors import InputError
from landtrace.raster.collar import Mask
from landtrace.raster.grid import Box, Grid
from landtrace.vector.io.read import Polygons, choose_layer, read_polygons, repaired, split_layer

_BURNING = threading.Lock()  # rasterio swaps the process's warning filters while it burns

Outline = str | Path | Polygons
"""A vector file, as `FILE` or `FILE:LAYER`, or polygons in memory."""
AreaOfInterest = Outline | Sequence[Outline] | None
"""Of several outlines, only what is inside all of them counts."""


def outlines(aoi: AreaOfInterest) -> list[Outline]:
    return [aoi] if isinstance(aoi, str | Path | Polygons) else list(aoi or ())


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
        polygons = outline if isinstance(outline, Polygons) else read_polygons(outline)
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
