"""The common shift between the roofs in a photo and the footprints on record."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from landtrace.vector.io.read import Polygons, local_crs, repaired

FARTHEST_METRES = 12
AGREEING_METRES = 1.5
LEAST_METRES = 0.25
"""A smaller shift is within the error of its estimate."""
LEAST_VOTES = 10
LEAST_SHARE = 0.25
"""Of the found buildings that have a like one nearby, so many must agree."""
SAMPLE = 3000


def common_shift(found: NDArray[Any], register: NDArray[Any]) -> tuple[float, float]:
    """How far east and north of the register the found buildings lie; 0 if they do not agree.

    Every two neighbours of like size vote for the step between their centres.
    """
    found = found[:: len(found) // SAMPLE + 1]
    f, r = shapely.STRtree(register).query(
        shapely.buffer(shapely.centroid(found), FARTHEST_METRES, quad_segs=1)
    )
    steps = _centres(found[f]) - _centres(register[r])
    alike = np.abs(np.log(shapely.area(found[f]) / shapely.area(register[r]))) < np.log(1.5)
    voting = alike & (np.hypot(*steps.T) <= FARTHEST_METRES)
    steps = steps[voting]
    if len(steps) < LEAST_VOTES:
        return 0.0, 0.0
    tree = KDTree(steps)
    votes = tree.query_ball_point(steps, AGREEING_METRES, return_length=True)
    # In a row of equal houses, the step to the next one gets nearly as many votes.
    shift = steps[np.argmax(votes / (1 + np.hypot(*steps.T) / 50))]
    for _ in range(3):
        agreeing = steps[np.hypot(*(steps - shift).T) <= AGREEING_METRES]
        shift = np.median(agreeing, axis=0)
    needed = max(LEAST_VOTES, LEAST_SHARE * len(np.unique(f[voting])))
    if len(agreeing) < needed or np.hypot(*shift) < LEAST_METRES:
        return 0.0, 0.0
    east, north = (shift.round(2) + 0.0).tolist()
    return east, north


def moved(polygons: Polygons, metres: ArrayLike) -> Polygons:
    """The polygons, in their own CRS, moved by [east, north]: one step for all, or one each."""
    steps = np.broadcast_to(metres, (len(polygons.geometries), 2))
    if not steps.any():
        return polygons
    if polygons.crs:
        to_metres = pyproj.Transformer.from_crs(polygons.crs, local_crs(polygons), always_xy=True)
        corners = shapely.bounds(polygons.geometries)[:, :2]
        x, y = (np.stack(to_metres.transform(*corners.T), axis=1) + steps).T
        steps = np.stack(to_metres.transform(x, y, direction="INVERSE"), axis=1) - corners
    each = steps.repeat(shapely.get_num_coordinates(polygons.geometries), axis=0)
    shapes = shapely.transform(polygons.geometries, lambda points: points + each)
    return replace(polygons, geometries=repaired(shapes))


def described(shift: tuple[float, float]) -> str:
    """Such as "3.0 m east and 4.0 m south"."""
    east, north = shift
    return (
        f"{abs(east):.1f} m {'west' if east < 0 else 'east'} and"
        f" {abs(north):.1f} m {'south' if north < 0 else 'north'}"
    )


def _centres(shapes: NDArray[Any]) -> NDArray[np.float64]:
    centres: NDArray[np.float64] = shapely.get_coordinates(shapely.centroid(shapes))
    return centres
