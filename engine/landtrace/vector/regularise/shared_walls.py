"""Making other classes follow the fitted walls of the buildings that they touch.

The walls, the buildings' smooth outlines and their neighbours' are overlaid into faces. A neighbour
loses the faces inside the walls, and gains those that the building has given up beside it. All
coordinates lie on one fine grid, so both sides of a wall get the same vertices.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines

GRID = 2.0**-16
"""In pixels."""
NONE = -1


class Edit(NamedTuple):
    """A face beside or within the other class's polygon with the index `neighbour`.

    If it `changes_hands`, that polygon gains or loses it. Otherwise it only takes its vertices.
    """

    neighbour: int
    face: shapely.Polygon
    changes_hands: bool


def share_walls(
    walls: Geometries, smooth: Geometries, others: Geometries
) -> tuple[Geometries, list[Edit]]:
    """Each building's `walls` with the vertices that its neighbours need, and the edits to those.

    A building whose walls would cut a neighbour in two, or swallow it, gets None and makes no
    edits. No building's walls may meet another's walls or `smooth` outline.
    """
    lines = [*shapely.boundary(np.concatenate([walls, smooth, others])), *_links(walls, smooth)]
    noded = shapely.get_parts(shapely.union_all(lines, grid_size=GRID))
    faces = shapely.orient_polygons(shapely.get_parts(shapely.polygonize(noded)))
    inside = shapely.STRtree(shapely.point_on_surface(faces))
    in_walls, in_smooth, in_other = (_owners(inside, side) for side in (walls, smooth, others))
    borders = _Borders(faces, in_other)
    faces_of = defaultdict(list)
    for face, building in enumerate(np.maximum(in_walls, in_smooth).tolist()):
        faces_of[building].append(face)

    shared = np.full(len(walls), None, object)
    edits: list[Edit] = []
    for building in faces_of.keys() - {NONE}:
        own = []
        harmless = True
        for face in faces_of[building]:
            beyond, lengths, passes = borders.of(face)
            facing = in_other[beyond]
            outer = (in_walls[beyond] == NONE) & (in_smooth[beyond] == NONE)
            other = int(in_other[face])
            if in_walls[face] == NONE:
                other = _longest(facing[outer], lengths[outer])
            elif other != NONE:
                # A plain bite meets the neighbour's boundary in one arc: n edges, n + 1 vertices.
                harmless &= passes.sum() == np.count_nonzero(facing != other) + 1
                harmless &= not faces[face].interiors
            beside = {other, *facing[outer].tolist()} - {NONE}
            own += [Edit(neighbour, faces[face], neighbour == other) for neighbour in beside]
        whole = shapely.union_all([faces[f] for f in faces_of[building] if in_walls[f] != NONE])
        if harmless and whole.geom_type == "Polygon":
            shared[building] = whole
            edits += own
    return shared, edits


def edited(polygon: shapely.Polygon, edits: list[Edit]) -> shapely.Geometry:
    """Another class's polygon with all of its edits, in whichever order they came."""
    nodes = np.unique(shapely.get_coordinates([edit.face for edit in edits]), axis=0)
    own = _split_at(Outlines.of([polygon]).edges(), nodes)
    moved = Outlines.of([edit.face for edit in edits if edit.changes_hands]).edges()
    # An edge that two of them have lies inside the result, or outside it.
    ends = np.sort(np.concatenate([own, moved]).view(complex), axis=1)
    edges, counts = np.unique(ends.view(float), axis=0, return_counts=True)
    boundary = shapely.linestrings(edges[counts % 2 == 1].reshape(-1, 2, 2))
    return shapely.normalize(shapely.build_area(shapely.multilinestrings(boundary)))


def _split_at(edges: Floats, nodes: Floats) -> Floats:
    """The `edges` (N, 4), split at those of the `nodes` that were rounded from points on them."""
    lines = shapely.linestrings(edges.reshape(-1, 2, 2))
    node, edge = shapely.STRtree(lines).query(shapely.points(nodes), "dwithin", 0.71 * GRID)
    every = np.arange(len(edges))
    points = np.concatenate([edges[:, :2], nodes[node], edges[:, 2:]])
    owners = np.concatenate([every, edge, every])
    order = np.lexsort((np.hypot(*(points - edges[owners, :2]).T), owners))
    pieces = np.hstack([points[order[:-1]], points[order[1:]]])
    real = (np.diff(owners[order]) == 0) & (pieces[:, :2] != pieces[:, 2:]).any(1)
    return pieces.compress(real, axis=0)


def _links(walls: Geometries, smooth: Geometries) -> Geometries:
    """Lines that carry the boundaries between neighbours on from the outline to the walls."""
    points, owners = shapely.get_coordinates(smooth, return_index=True)
    junctions = (points == points.round()).all(1)  # smoothing keeps no other pixel corner
    starts = shapely.points(points[junctions])
    owners = owners[junctions]
    links = shapely.shortest_line(starts, walls[owners])
    links = links[(shapely.length(links) > 0.01) & shapely.covers(smooth[owners], links)]
    start, end = shapely.get_coordinates(links).reshape(-1, 2, 2).transpose(1, 0, 2)
    beyond = end + (end - start) * (16 * GRID / shapely.length(links))[:, None]
    crossing: Geometries = shapely.linestrings(np.stack([start, beyond], axis=1))
    return crossing


def _owners(faces: shapely.STRtree, polygons: Geometries) -> Ints:
    """Which polygon each face lies in. A last entry stands for all that is outside the faces."""
    owners = np.full(len(faces.geometries) + 1, NONE)
    polygon, face = faces.query(polygons, "contains")
    owners[face] = polygon
    return owners


def _longest(neighbours: Ints, lengths: Floats) -> int:
    totals: Counter[int] = Counter()
    for neighbour, length in zip(neighbours.tolist(), lengths.tolist(), strict=True):
        totals[neighbour] += length
    return max(totals, key=lambda neighbour: round(totals[neighbour], 6), default=NONE)


class _Borders:
    """The edges of faces, each of which lies in one of the `regions`."""

    def __init__(self, faces: Geometries, regions: Ints) -> None:
        outlines = Outlines.of(faces)
        starts, ends = outlines.edges().view(complex).T
        self._first_edges = outlines.rings[outlines.polygons] - outlines.polygons
        self._lengths = np.abs(ends - starts)
        owners = np.arange(len(faces)).repeat(np.diff(self._first_edges))
        middles = starts + ends  # in a planar graph, only an edge's twin has the same middle
        order = np.argsort(middles)
        twins = np.flatnonzero(np.diff(middles[order]) == 0)
        self._beyond = np.full(len(starts), NONE)
        self._beyond[order[twins]] = owners[order[twins + 1]]
        self._beyond[order[twins + 1]] = owners[order[twins]]
        bounding = regions[owners] != regions[self._beyond]
        vertices = np.unique(starts, return_inverse=True)[1]
        places = np.unique(vertices + len(starts) * regions[owners], return_inverse=True)[1]
        self._passes = np.bincount(places, bounding)[places]

    def of(self, face: int) -> tuple[Ints, Floats, NDArray[Any]]:
        """For each edge of a face: the face beyond it, its length, and how often the boundary of
        the face's region passes through its start.
        """
        edges = slice(*self._first_edges[face : face + 2])
        return self._beyond[edges], self._lengths[edges], self._passes[edges]
