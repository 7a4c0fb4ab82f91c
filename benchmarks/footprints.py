"""True footprints, burnt at 0.5 m, and how well outlines match them."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.raster.grid import Box
from landtrace.vector.io.area import burn
from landtrace.vector.io.read import local_crs, read_polygons

PIXEL_SIZE = 0.5
LEAST_AREA = 10


def burnt_footprints(path: Path) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Dissolved footprints of 10 m² or more in pixel coordinates, and their mask."""
    layer = read_polygons(path, ["building"])
    if layer.crs == "EPSG:3857":
        layer = layer.to_crs(local_crs(layer))
    blocks = shapely.get_parts(shapely.union_all(layer.geometries))
    blocks = blocks[shapely.area(blocks) >= LEAST_AREA]
    west, _, _, north = np.round(shapely.total_bounds(blocks))
    truth = shapely.transform(blocks, lambda xy: (xy - (west, north)) * (1, -1) / PIXEL_SIZE + 4)
    _, _, right, bottom = shapely.total_bounds(truth)
    return truth, burn(truth, Box(0, 0, int(bottom) + 4, int(right) + 4)).view(np.uint8)


def matched_ious(truth: NDArray[Any], found: NDArray[Any]) -> NDArray[np.float64]:
    """Each true footprint's IoU with the outline that fits it best."""
    t, f = shapely.STRtree(found).query(truth, "intersects")
    both = shapely.area(shapely.intersection(truth[t], found[f]))
    best = np.zeros(len(truth))
    np.maximum.at(best, t, both / (shapely.area(truth[t]) + shapely.area(found[f]) - both))
    return best


def corners(polygons: Any) -> Any:
    return shapely.get_num_coordinates(polygons) - 1 - shapely.get_num_interior_rings(polygons)
