"""Drawn polygons with their attributes, in pixel coordinates."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines
from landtrace.vector.table import Table

Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]


class Shape(IntEnum):
    """How a feature was drawn."""

    PIXEL = 0
    SMOOTHED = 1
    SIMPLIFIED = 2
    FITTED = 3


@dataclass(frozen=True)
class Features(Table):
    """`keys` are the regions' first pixels, as `point_key`s; `pixel_areas` are square metres.

    `party_walls` holds those of `find_party_walls`, or None.
    """

    keys: Ints
    pixel_areas: Floats
    confidence: Floats
    shapes: Ints
    party_walls: Geometries

    def redrawn(self, rows: Rows, outlines: Outlines, shape: Shape | None = None) -> "Features":
        """These `rows`, which may repeat, with other outlines."""
        return Features(
            outlines,
            self.codes[rows],
            self.keys[rows],
            self.pixel_areas[rows],
            self.confidence[rows],
            self.shapes[rows] if shape is None else np.full(len(rows), shape),
            self.party_walls[rows],
        )

    def exploded(
        self, rows: Rows, geometries: Geometries, shape: Shape | None = None
    ) -> "Features":
        """A feature for each polygon in the `geometries` that these `rows` have become."""
        parts, owners = shapely.get_parts(geometries, return_index=True)
        solid = shapely.area(parts) > 0
        return self.redrawn(rows[owners[solid]], Outlines.of(parts[solid]), shape)
