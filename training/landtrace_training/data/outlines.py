"""Labels for the outline output: a band along each building's boundary, party walls included."""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from landtrace.raster.grid import Box, Grid
from landtrace.vector.io.area import burn, in_pixels, outline_of
from landtrace.vector.io.read import Polygons
from landtrace_training.data.cache import EMPTY, OFF_OUTLINE, ON_OUTLINE, OUTLINE_UNKNOWN

HALF_WIDTH = 1.2
"""In the model's pixels."""
LEAST_IOU = 0.5
"""Footprints that agree less with the labelled buildings are of another place or time."""


class OutlineLabeller:
    """For one grid. `building` is that class's index, and `footprints` are single buildings."""

    def __init__(self, building: int, footprints: Sequence[Polygons], grid: Grid) -> None:
        self._building = building
        placed = [in_pixels(part, grid) for part in footprints if grid.crs or not part.crs]
        self._footprints = shapely.STRtree(np.concatenate([np.empty(0, object), *placed]))
        self.used_footprints = False

    def label(self, labels: NDArray[np.uint8], box: Box) -> NDArray[np.uint8]:
        """The outline plane of a box, given its class labels.

        A mask shows no party walls, so the inside of a building with no footprint is unknown.
        """
        built = labels == self._building
        known = labels < EMPTY
        around = ndimage.maximum_filter(built, 3)
        inside = ndimage.minimum_filter(built | ~known, 3) & built
        on_outline = around & ~inside
        near = self._footprints.geometries[self._footprints.query(outline_of(box.grown(2)))]
        covered = burn(near, box) & known
        if np.count_nonzero(covered & built) > LEAST_IOU * np.count_nonzero(covered | built):
            walls = burn(shapely.buffer(shapely.boundary(near), HALF_WIDTH, quad_segs=2), box)
            explained = covered | walls
            on_outline = np.where(explained, walls & around, on_outline)
            inside &= ~explained
            self.used_footprints = True
        plane = np.where(on_outline, np.uint8(ON_OUTLINE), np.uint8(OFF_OUTLINE))
        plane[inside | ~known] = OUTLINE_UNKNOWN
        return plane
