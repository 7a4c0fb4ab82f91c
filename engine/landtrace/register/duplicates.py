"""Buildings that a layer holds more than once."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.vector.parallel import shared_areas

LEAST_IOU = 0.9
"""Two shapes that overlap this much are one building, entered or digitised twice."""


def first_copies(shapes: NDArray[Any]) -> NDArray[np.int64]:
    """For each shape, the index of the first that is the same building: mostly its own."""
    areas = shapely.area(shapes)
    bounds = shapely.bounds(shapes)
    middles = shapely.points((bounds[:, :2] + bounds[:, 2:]) / 2)
    later, earlier = shapely.STRtree(shapes).query(middles)
    smaller, larger = np.sort([areas[later], areas[earlier]], axis=0)
    alike = (earlier < later) & (smaller >= LEAST_IOU * larger)
    later, earlier = later[alike], earlier[alike]
    intersection = shared_areas(shapes[later], shapes[earlier])
    same = intersection >= LEAST_IOU * (areas[later] + areas[earlier] - intersection)
    first = np.arange(len(shapes))
    np.minimum.at(first, later[same], earlier[same])
    while (first != first[first]).any():
        first = first[first]
    return first
