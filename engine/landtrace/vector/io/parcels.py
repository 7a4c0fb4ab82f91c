"""Parcels, along whose boundaries buildings are divided."""

from pathlib import Path

import shapely

from landtrace.errors import InputError
from landtrace.raster.grid import Grid
from landtrace.vector.io.area import in_pixels, outline_of
from landtrace.vector.io.read import read_polygons
from landtrace.vector.outlines import Geometries


def read_parcels(location: str | Path | None, grid: Grid) -> Geometries | None:
    """The polygons of `FILE[:LAYER]` that reach a grid, in its pixel coordinates."""
    if location is None:
        return None
    polygons = read_polygons(location)
    if polygons.crs and grid.crs is None:
        raise InputError(f"{location} has a CRS and the raster has none. Give that with --crs.")
    parcels = in_pixels(polygons, grid)
    reaching: Geometries = parcels[shapely.intersects(outline_of(grid.box), parcels)]
    if not len(reaching):
        raise InputError(
            f"--split-by {location} does not overlap the raster. Check its place and its CRS."
        )
    return reaching
