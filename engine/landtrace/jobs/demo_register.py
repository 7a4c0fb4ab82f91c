"""The part of `demo` that makes an out-of-date building register for the synthetic town."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from shapely import affinity

from landtrace.core.staging import Staging
from landtrace.legend import LandClass
from landtrace.raster.grid import Grid
from landtrace.style import polygon_style
from landtrace.synthetic import CELL
from landtrace.vector.io.layers import WrittenLayer
from landtrace.vector.io.write import Layer, VectorFile

LAYER = "register"
ON_RECORD = LandClass(1, "on record", "#00b8d4")
FIRST_ID = 1001
UNRECORDED_EVERY = 37
EXTENDED_EVERY = 71
CLEARANCE_METRES = 15


def write_register(
    path: Path, buildings: NDArray[np.object_], grid: Grid, overwrite: bool
) -> WrittenLayer:
    """Write the true `buildings`, but with a few left out, a few too small, and a few added."""
    outlines = [
        _before_extension(building) if number % EXTENDED_EVERY == 0 else building
        for number, building in enumerate(buildings, 1)
        if number % UNRECORDED_EVERY
    ]
    outlines += _demolished(buildings, grid)
    numbers = range(len(outlines))
    table = pa.table(
        {
            "id": [FIRST_ID + number for number in numbers],
            "address": [f"{number + 1} Sample Street" for number in numbers],
            "geom": pa.array(shapely.to_wkb(outlines), pa.binary()),
        }
    )
    with Staging(overwrite=overwrite) as staging:
        layer = Layer(LAYER, table.schema, table.to_batches, polygon_style([ON_RECORD], ""))
        VectorFile(path, [LAYER], grid.crs, staging).write([layer])
    return WrittenLayer(path, LAYER, [ON_RECORD], len(outlines))


def _before_extension(building: shapely.Polygon) -> shapely.Polygon:
    """What is left of it without half of its length."""
    frame = shapely.oriented_envelope(building)
    sides = np.diff(shapely.get_coordinates(frame)[:3], axis=0)
    longest = max(sides, key=np.linalg.norm)
    part = building.intersection(
        affinity.translate(frame.buffer(0.1, join_style="mitre"), *longest / 2)
    )
    return max(shapely.get_parts(part), key=shapely.area)


def _demolished(buildings: NDArray[np.object_], grid: Grid) -> list[shapely.Polygon]:
    """A house in a corner of every third street block that has room there."""
    corners = np.array([(box.left + 40, box.top + 36) for box in grid.box.split(CELL, CELL)], float)
    houses = [shapely.box(x - 8, y - 5, x + 8, y + 5) for x, y in grid.to_map(corners)]
    return [h for h in houses if not shapely.dwithin(buildings, h, CLEARANCE_METRES).any()][::3]
