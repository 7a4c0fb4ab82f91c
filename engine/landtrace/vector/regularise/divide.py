"""Dividing a block of buildings along party walls and parcel boundaries.

The parts are the faces of one planar graph, so neighbours share their vertices exactly.
"""

import math

import numpy as np
import shapely

from landtrace.core.jit import kernel
from landtrace.vector.outlines import Floats, Geometries, Outlines

SNAP = 1.5
"""A party wall that would end so near a corner, in tolerance pixels, moves to meet it."""
LEAST_WIDTH = 4.0
"""Narrower parts, in tolerance pixels, come from a leaning roof, and stay with their neighbour."""


def divide(
    block: shapely.Polygon,
    walls: Floats | None,
    boundaries: Geometries,
    unit: float,
    least_area: float,
) -> Geometries:
    """The parts of a `block`, in pixel coordinates, in which a tolerance pixel is `unit` long.

    `walls` are those of `find_party_walls`, and `boundaries` are more lines to cut along.
    """
    edges = Outlines.of([block]).edges()
    if walls is not None:
        edges = _with_walls(edges, walls, SNAP * unit)
    lines = shapely.linestrings(edges.reshape(-1, 2, 2))
    if len(boundaries):
        near = shapely.clip_by_rect(boundaries, *block.buffer(1, join_style="mitre").bounds)
        lines = shapely.get_parts(shapely.union_all([*lines, *near]))
    faces = shapely.get_parts(shapely.polygonize(lines))
    if shapely.get_num_interior_rings(block) or len(boundaries):
        faces = faces[shapely.contains(block, shapely.point_on_surface(faces))]
    parts = _without_slivers(list(faces), LEAST_WIDTH * unit, least_area)
    whole = math.isclose(shapely.area(parts).sum(), block.area, rel_tol=1e-7)
    return np.array(parts if whole and len(parts) > 1 else [block], object)


def _without_slivers(
    parts: list[shapely.Polygon], least_width: float, least_area: float
) -> list[shapely.Polygon]:
    """Merge each part that is too small into the one with which it shares most."""

    def is_sliver(part: shapely.Polygon) -> bool:
        if part.area < least_area:
            return True
        if 2 * part.area / part.length >= least_width:  # the width is more than this
            return False
        return bool(2 * shapely.maximum_inscribed_circle(part, 0.1).length < least_width)

    slivers = [part for part in parts if is_sliver(part)]
    parts = [part for part in parts if not any(part is sliver for sliver in slivers)]
    while slivers and parts:
        shared = np.array([shapely.length(shapely.intersection(parts, s)) for s in slivers])
        sliver, part = np.unravel_index(shared.argmax(), shared.shape)
        parts[part] = shapely.coverage_union_all([parts[part], slivers.pop(sliver)])
    return parts if (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON).all() else []


@kernel
def _with_walls(edges: Floats, walls: Floats, snap: float) -> Floats:
    """The `edges` (N, 4), with each wall drawn out to the two that it meets and splits."""
    count = len(edges)
    graph = np.empty((count + 3 * len(walls), 4))
    graph[:count] = edges
    for x, y, half_x, half_y in walls:
        half = math.hypot(half_x, half_y)
        dx, dy = half_x / half, half_y / half
        aside = _offset_to_corner(graph[:count], x, y, dx, dy, half + 2 * snap, snap)
        x, y = x - aside * dy, y + aside * dx
        ahead, ahead_share = _first_hit(graph[:count], x, y, dx, dy)
        behind, behind_share = _first_hit(graph[:count], x, y, -dx, -dy)
        if ahead < 0 or behind < 0 or ahead == behind or not _is_inside(edges, x, y):
            continue
        wall = count
        count += 1
        for end, edge, share in ((0, ahead, ahead_share), (2, behind, behind_share)):
            for axis in range(2):
                start, stop = graph[edge, axis], graph[edge, axis + 2]
                graph[wall, end + axis] = stop if share == 1 else start + share * (stop - start)
            if 0 < share < 1:
                for axis in range(2):
                    graph[count, axis] = graph[wall, end + axis]
                    graph[count, axis + 2] = graph[edge, axis + 2]
                    graph[edge, axis + 2] = graph[wall, end + axis]
                count += 1
    return graph[:count]


@kernel
def _offset_to_corner(
    edges: Floats, x: float, y: float, dx: float, dy: float, reach: float, snap: float
) -> float:
    """How far to move a line sideways so that it meets the nearest corner; 0 if none is near."""
    best = snap
    for edge in edges:
        aside = (edge[1] - y) * dx - (edge[0] - x) * dy
        if abs(aside) < abs(best) and abs((edge[0] - x) * dx + (edge[1] - y) * dy) < reach:
            best = aside
    return best if abs(best) < snap else 0.0


@kernel
def _first_hit(edges: Floats, x: float, y: float, dx: float, dy: float) -> tuple[int, float]:
    """The first edge that a ray meets, or -1, and where along it: exactly 0 or 1 at a corner."""
    first, place, nearest = -1, 0.0, np.inf
    for index, edge in enumerate(edges):
        one = (edge[1] - y) * dx - (edge[0] - x) * dy
        other = (edge[3] - y) * dx - (edge[2] - x) * dy
        if abs(one - other) < 1e-3 or min(one, other) > 1e-3 or max(one, other) < -1e-3:
            continue
        share = 0.0 if abs(one) <= 1e-3 else 1.0 if abs(other) <= 1e-3 else one / (one - other)
        distance = (edge[0] + share * (edge[2] - edge[0]) - x) * dx
        distance += (edge[1] + share * (edge[3] - edge[1]) - y) * dy
        if 1e-3 < distance < nearest:
            first, place, nearest = index, share, distance
    return first, place


@kernel
def _is_inside(edges: Floats, x: float, y: float) -> bool:
    inside = False
    for x0, y0, x1, y1 in edges:
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) / (y1 - y0) * (x1 - x0):
            inside = not inside
    return inside
