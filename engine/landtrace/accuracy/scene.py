"""Laying one scene's map and reference on a common grid, and adding them to a tally."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS

from landtrace.accuracy.matching import Map, Pair
from landtrace.accuracy.tally import Bytes, Side, Tally
from landtrace.core.progress import Progress
from landtrace.errors import InputError
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import VectorLabels
from landtrace.legend import BACKGROUND, NODATA, LandClass, same_class
from landtrace.raster.grid import Box, Grid
from landtrace.vector.io.area import (
    AreaOfInterest,
    in_pixels,
    outline_of,
    outlines,
    pixels_of,
    read_area,
)
from landtrace.vector.io.read import local_crs

VECTOR_PIXEL = 0.25
"""The metres at which two polygon layers are compared, unless that takes too many pixels."""
VECTOR_PIXELS = 1e9


def count_scene(
    pair: Pair,
    tally: Tally,
    ignored: Collection[str],
    unknown: Collection[str],
    aoi: AreaOfInterest,
    progress: Progress,
) -> tuple[Bytes, Bytes, Grid]:
    """Add a pair to the tally, and return both sides thinned, for a picture, and the grid shown.

    The reference's `ignored` classes are left out. Its `unknown` ones, which the map cannot show,
    are background; they too are left out if the map has no background.
    """
    rasters = [side for side in (pair.true, pair.found) if isinstance(side, RasterLabels)]
    if len({side.grid.crs is None for side in rasters}) > 1:
        raise InputError(f"Of {pair.found.name} and {pair.true.name}, only one has a CRS.")
    grid = rasters[0].grid if rasters else _grid_around(pair)
    true = pair.true.on(grid)
    found = pair.found.on(grid)
    window = found.box if isinstance(pair.found, RasterLabels) else grid.box
    if window.empty or (isinstance(pair.true, VectorLabels) and true.box.empty):
        raise InputError(
            f"{pair.true.name} does not overlap {pair.found.name}. Check the CRS of both."
        )
    wanted = read_area(outlines(aoi, _crs_of(pair.found) if grid.crs else None), grid)
    areas = [area for area in (wanted, pair.area) if area is not None]
    area = shapely.intersection_all([outline_of(window), *areas])
    if not area.area:
        raise InputError(f"The area of interest does not overlap {pair.found.name}.")
    elsewhere = tally.names.index(BACKGROUND) if BACKGROUND in pair.found.classes else NODATA
    special = dict.fromkeys(unknown, elsewhere) | dict.fromkeys(ignored, NODATA)
    true_codes = _codes(pair.true, tally, special)
    found_codes = _codes(pair.found, tally, {})
    singles = _buildings(pair.true, true_codes, tally, grid)
    pictures = tally.add(
        Side(true, true_codes, singles),
        Side(
            found, found_codes, _buildings(pair.found, found_codes, tally, grid) if singles else {}
        ),
        grid,
        pixels_of(area),
        area,
        progress,
    )
    return *pictures, grid.cropped(pixels_of(area))


def _buildings(
    side: Map, codes: Mapping[str, int], tally: Tally, grid: Grid
) -> dict[int, NDArray[Any]]:
    """By code, a polygon layer's single buildings in the grid's pixels. A raster has none."""
    found = {}
    for key, parts in side.polygons.items() if isinstance(side, VectorLabels) else ():
        code = codes.get(key, NODATA)
        if code != NODATA and LandClass(code, tally.names[code], "").is_a("building"):
            found[code] = np.concatenate([in_pixels(part, grid) for part in parts])
    return found


def _codes(side: Map, tally: Tally, special: Mapping[str, int]) -> dict[str, int]:
    """The tally's code for each of a side's classes, unless it has a `special` one."""
    by_name = {name: code for code, name in enumerate(tally.names)} | dict(special)
    names = {key: same_class(key, by_name) for key in (*side.classes, BACKGROUND)}
    return {key: by_name[name] for key, name in names.items() if name in by_name}


def _crs_of(side: Map) -> str | None:
    if isinstance(side, RasterLabels):
        return side.grid.crs.to_wkt() if side.grid.crs else None
    return next((part.crs for parts in side.polygons.values() for part in parts), None)


def _grid_around(pair: Pair) -> Grid:
    """A grid in ground metres on which to compare two polygon layers."""
    sides = [side for side in (pair.true, pair.found) if isinstance(side, VectorLabels)]
    layers = [
        p for side in sides for parts in side.polygons.values() for p in parts if len(p.geometries)
    ]
    if not layers:
        raise InputError(f"Neither {pair.found.name} nor {pair.true.name} has any polygons.")
    crs = local_crs(layers[0])
    west, south, east, north = shapely.total_bounds(
        np.concatenate([p.to_crs(crs).geometries for p in layers])
    )
    size = max(VECTOR_PIXEL, math.sqrt((east - west) * (north - south) / VECTOR_PIXELS))
    shape = (math.ceil((north - south) / size), math.ceil((east - west) / size))
    grid = Grid(
        *shape, Affine(size, 0, west, 0, -size, north), crs and CRS.from_user_input(crs), size
    )
    return grid.cropped(Box(0, 0, *shape).grown(16))
