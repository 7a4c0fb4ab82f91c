"""Dividing a block of buildings along party walls and parcel boundaries.

The parts are the faces of one planar graph, so neighbours share their vertices exactly.
"""

import math

import numpy as np
import shapely

from landtrace.core.jit import kernel
from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines
from landtrace.vector.regularise.features import Flags

SNAP = 1.5
"""A party wall that would end so near a corner, in tolerance pixels, moves to meet it."""
LEAST_WIDTH = 4.0
"""Narrower parts, in tolerance pixels, come from a leaning roof, and stay with their neighbour."""


def divide(
    blocks: Outlines,
    walls: Geometries,
    boundaries: shapely.STRtree,
    unit: float,
    least_areas: Floats,
) -> tuple[Geometries, Ints]:
    """The parts of `blocks`, and the block of each.

    Coordinates are in pixels, in which a tolerance pixel is `unit` long. Each block's `walls` are
    those of `find_party_walls`, or None. `boundaries` are more lines to cut along.
    """
    whole = blocks.geometries()
    graphs = _graphs(blocks, walls, SNAP * unit)
    crossed, lines = boundaries.query(whole)
    for row in np.unique(crossed):
        frame = shapely.buffer(whole[row], 1, join_style="mitre").bounds
        near = shapely.clip_by_rect(boundaries.geometries[np.sort(lines[crossed == row])], *frame)
        graphs[row] = shapely.union_all([graphs[row], *near])
    faces, owners = shapely.get_parts(shapely.polygonize(graphs[:, None]), return_index=True)
    inside = shapely.contains(whole[owners], shapely.point_on_surface(faces))
    faces, owners = faces[inside], owners[inside]

    slivers = _are_slivers(faces, LEAST_WIDTH * unit, least_areas[owners])
    for row in np.unique(owners[slivers]):
        own = np.arange(*np.searchsorted(owners, [row, row + 1]))
        parts = own[~slivers[own]]
        faces[parts] = _merged(faces[parts], list(faces[own[slivers[own]]]))
    kept = ~slivers & (shapely.get_type_id(faces) == shapely.GeometryType.POLYGON)
    faces, owners = faces[kept], owners[kept]

    areas = np.bincount(owners, shapely.area(faces), len(whole))
    divided = np.isclose(areas, shapely.area(whole), rtol=1e-7, atol=0)
    divided &= np.bincount(owners, minlength=len(whole)) > 1
    return (
        np.concatenate([faces[divided[owners]], whole[~divided]]),
        np.concatenate([owners[divided[owners]], np.flatnonzero(~divided)]),
    )


def _graphs(blocks: Outlines, walls: Geometries, snap: float) -> Geometries:
    """Each block's edges and party walls, as lines that meet only at their ends."""
    first_edges = blocks.rings[blocks.polygons] - blocks.polygons
    graphs = [
        edges if own is None else _with_walls(edges, own, snap)
        for edges, own in zip(np.split(blocks.edges(), first_edges[1:-1]), walls, strict=True)
    ]
    lines = shapely.linestrings(np.concatenate(graphs).reshape(-1, 2, 2))
    owners = np.arange(len(graphs)).repeat([len(graph) for graph in graphs])
    joined: Geometries = shapely.multilinestrings(lines, indices=owners)
    return joined


def _are_slivers(faces: Geometries, least_width: float, least_areas: Floats) -> Flags:
    areas = shapely.area(faces)
    slivers: Flags = areas < least_areas
    doubtful = ~slivers & (2 * areas / shapely.length(faces) < least_width)  # it is wider than this
    radii = shapely.length(shapely.maximum_inscribed_circle(faces[doubtful], 0.1))
    slivers[doubtful] = 2 * radii < least_width
    return slivers


def _merged(parts: Geometries, slivers: list[shapely.Polygon]) -> Geometries:
    """The `parts`, with each of the `slivers` added to the one with which it shares most."""
    while slivers and len(parts):
        shared = shapely.length(shapely.intersection(parts, np.array(slivers)[:, None]))
        sliver, part = np.unravel_index(shared.argmax(), shared.shape)
        parts[part] = shapely.coverage_union_all([parts[part], slivers.pop(sliver)])
    return parts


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
