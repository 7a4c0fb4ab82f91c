"""What a map's probabilities say about the ground under an outline."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.raster.source import Source
from landtrace.register.buildings import building_names
from landtrace.vector.io.area import pixels_of
from landtrace.vector.io.read import Polygons

SUREST = 0.999
"""No pixel counts as surer than this, either way."""


def log_odds(probabilities: NDArray[Any]) -> NDArray[np.float64]:
    clipped = np.clip(probabilities, 1 - SUREST, SUREST)
    odds: NDArray[np.float64] = np.log(clipped / (1 - clipped))
    return odds


def mean_log_odds(location: str | Path, polygons: Polygons) -> NDArray[np.float64]:
    """The mean log-odds of a building inside each polygon; NaN where the raster has no value."""
    means = np.full(len(polygons.geometries), np.nan)
    with Source(location) as source:
        band = _building_band(source)
        grid = source.grid()
        shapes = shapely.transform(polygons.to_crs(grid.crs).geometries, grid.to_pixels)
        left, top, _, _ = shapely.bounds(shapes).T
        # In the order of the file's tiles, so that each is decoded once.
        for row in np.lexsort((left, np.floor(top / source.dataset.block_shapes[0][0]))):
            if shapes[row].is_empty or (box := pixels_of(shapes[row]).clipped(grid.box)).empty:
                continue
            y, x = np.ogrid[box.slices]
            values = source.read([band], box)[0][shapely.contains_xy(shapes[row], x + 0.5, y + 0.5)]
            values = values[~np.isnan(values) & (values != source.dataset.nodata)]
            if not len(values):
                continue
            if values.min() < 0 or values.max() > 1.001:
                raise _unusable(source, f"values from {values.min():g} to {values.max():g}")
            means[row] = log_odds(values).mean()
    if shapely.area(polygons.geometries).any() and np.isnan(means).all():
        raise InputError(
            f"--probabilities {location} has no values under any of the changes. Give the raster"
            " that was mapped with the found buildings, and check the CRS of both."
        )
    return means


def _building_band(source: Source) -> int:
    dataset = source.dataset
    if not dataset.dtypes[0].startswith("float"):
        raise _unusable(source, "whole numbers")
    if dataset.count == 1:
        return 1
    names = [name or "(no name)" for name in dataset.descriptions]
    wanted = building_names(names)
    if len(wanted) != 1 or wanted == {"(no name)"}:
        raise _unusable(source, f"the bands {', '.join(names)}")
    return names.index(wanted.pop()) + 1


def _unusable(source: Source, held: str) -> InputError:
    return InputError(
        f"--probabilities {source.name} holds {held}; expected a band named building with values"
        " from 0 to 1. Mapping writes such a raster on request."
    )
