"""Resolving overlaps between fitted walls and their neighbours.

Smooth outlines never overlap. A building keeps its walls only as far as they stay clear of both
outlines of every neighbour, so the result does not depend on the order in which regions arrive.
The exception is another class that touches the building, which follows its walls.
"""

from dataclasses import dataclass

import numpy as np
import shapely

from landtrace.raster.grid import Box
from landtrace.vector.io.area import outline_of
from landtrace.vector.outlines import Geometries, Outlines
from landtrace.vector.polygonise.join import Frontier
from landtrace.vector.regularise.features import Features, Flags, Rows, Shape
from landtrace.vector.regularise.shared_walls import GRID, edited, share_walls

CLEARANCE = 0.01
"""The gap that trimming leaves, in pixels, so that rounding makes no overlap of it."""
SMOOTH_SLACK = 0.75
"""How far a smooth outline may lie from the trace, in pixels."""


@dataclass(frozen=True)
class Candidates(Features):
    """Smooth features, which are `pending` until they are written.

    `smooth` and `walls` are `outlines` and `fitted` as geometries; a row without walls has None.
    `edits` has a list of the `Edit`s that buildings have made to a row, or None.
    """

    fitted: Outlines
    smooth: Geometries
    walls: Geometries
    edits: Geometries
    pending: Flags


class Neighbourhood:
    """Holds back the features whose neighbours are not all known, and those neighbours.

    Walls lie within `max_move` pixels of the trace. `aspect` is a pixel's long side by its short
    one, and `extent` is the raster's.
    """

    def __init__(self, buildings: list[int], max_move: float, aspect: float, extent: Box) -> None:
        self._buildings = buildings
        self._max_move = max_move
        self._reach = 2 * max_move * aspect
        self._extent = outline_of(extent)
        self._held: list[Candidates] = []
        self._carried = 0

    def resolve(self, candidates: Candidates, frontier: Frontier) -> list[Features]:
        """Take more candidates, and return features that nothing beyond the frontier can touch."""
        self._held.append(candidates)
        if len(frontier.unseen) and sum(map(len, self._held)) <= 2 * self._carried:
            return []  # most of the work would be on candidates that were looked at before
        held = Candidates.joined(self._held)
        margins = shapely.bounds(held.smooth) + self._reach * np.array([-1, -1, 1, 1])
        tree = shapely.STRtree(held.smooth)
        exposed = frontier.near_unseen(margins)
        exposed[tree.query(frontier.open_pieces, "dwithin", self._reach)[1]] = True
        is_building = np.isin(held.codes, self._buildings)

        ready = held.pending & is_building & ~exposed
        touching = np.zeros(len(held), bool)
        touching[tree.query(held.smooth[~is_building], "intersects")[1]] = True
        finished = self._buildings_of(held, ready, is_building, touching)
        held.pending[ready] = False

        needed = exposed.copy()
        needed[tree.query(shapely.box(*margins[held.pending & is_building].T))[1]] = True
        ready = held.pending & ~needed
        finished += _others_of(held, ready)
        self._held = [held[needed]]
        self._carried = int(needed.sum())
        return finished

    def _buildings_of(
        self, held: Candidates, ready: Flags, is_building: Flags, touching: Flags
    ) -> list[Features]:
        """The `ready` buildings: with their walls, with changed walls, or smooth."""
        walled = ready & ~shapely.is_missing(held.walls)
        walls = held.walls.copy()
        changed = np.zeros(len(held), bool)
        for row, obstacles in _obstacles(held, np.flatnonzero(walled), is_building, touching):
            walls[row] = self._cut_back(walls[row], held.smooth[row], obstacles)
            changed[row] = True
        sharing = np.flatnonzero(walled & touching & ~shapely.is_missing(walls))
        if len(sharing):
            walls[sharing] = self._shared(held, sharing, walls[sharing], is_building)
            changed[sharing] = True
        walled &= ~shapely.is_missing(walls)
        intact = np.flatnonzero(walled & ~changed)
        altered = np.flatnonzero(walled & changed)
        plain = np.flatnonzero(ready & ~walled)
        return [
            held.redrawn(intact, held.fitted[intact], Shape.FITTED),
            held.exploded(altered, shapely.normalize(walls[altered]), Shape.FITTED),
            held.redrawn(plain, held.outlines[plain], Shape.SIMPLIFIED),
        ]

    def _shared(
        self, held: Candidates, rows: Rows, walls: Geometries, is_building: Flags
    ) -> Geometries:
        """The walls of buildings that touch other classes, which get the edits to follow them."""
        smooth = held.smooth[rows]
        # At the raster's edge there is no neighbour to take over what a wall gives up.
        inner = shapely.contains_properly(self._extent, [walls, smooth]).all(0)
        others = np.flatnonzero(~is_building)
        reached = shapely.STRtree([*walls[inner], *smooth[inner]])
        others = others[np.unique(reached.query(held.smooth[others], "intersects")[0])]
        others = others[held.keys[others].argsort()]
        shared = np.full(len(rows), None, object)
        shared[inner], edits = share_walls(walls[inner], smooth[inner], held.smooth[others])
        for edit in edits:
            row = others[edit.neighbour]
            if held.edits[row] is None:
                held.edits[row] = []
            held.edits[row].append(edit)
        return shared

    def _cut_back(
        self, walls: shapely.Polygon, smooth: shapely.Polygon, obstacles: Geometries
    ) -> shapely.Polygon | None:
        """The walls less the `obstacles`, or None if that is too far from the smooth outline."""
        surroundings = shapely.buffer(shapely.envelope(walls), 1, join_style="mitre")
        taken = shapely.union_all(shapely.intersection(obstacles, surroundings))
        rest = walls.difference(taken.buffer(CLEARANCE, join_style="bevel"))
        rest = max(shapely.get_parts(rest), key=shapely.area, default=rest)
        if rest.geom_type != "Polygon" or rest.is_empty or not rest.is_valid:
            return None
        outlines = shapely.segmentize([rest.boundary, smooth.boundary], 1)
        limit = self._max_move - SMOOTH_SLACK
        return rest if shapely.hausdorff_distance(*outlines) <= limit else None


def _obstacles(
    held: Candidates, rows: Rows, is_building: Flags, touching: Flags
) -> list[tuple[int, Geometries]]:
    """Those of `rows` whose walls meet an outline that they must avoid, with those outlines."""
    outlines = np.concatenate([held.smooth, held.walls])
    # Walls that are shared get rounded to a grid, which closes any gap that is finer than it.
    gap = 2 * GRID
    margins = shapely.bounds(held.walls[rows]) + gap * np.array([-1, -1, 1, 1])
    own, met = shapely.STRtree(outlines).query(shapely.box(*margins.T))
    own = rows[own]
    owner = met % len(held)
    avoided = (own != owner) & (is_building[owner] | ~touching[own])
    own, met = own[avoided], met[avoided]
    shapely.prepare(outlines[met])
    clash = shapely.intersects(outlines[met], held.walls[own])
    rounded = ~clash & touching[own]
    clash[rounded] = shapely.dwithin(outlines[met[rounded]], held.walls[own[rounded]], gap)
    own, met = own[clash], met[clash]
    order = np.lexsort((met // len(held), held.keys[met % len(held)]))
    own, met = own[order], met[order]  # a union's rounding depends on its order
    return [(row, outlines[met[own == row]]) for row in np.unique(own).tolist()]


def _others_of(held: Candidates, ready: Flags) -> list[Features]:
    """The `ready` features of other classes, which follow any walls beside them."""
    has_edits = np.array([edits is not None for edits in held.edits], bool)
    plain = np.flatnonzero(ready & ~has_edits)
    altered = np.flatnonzero(ready & has_edits)
    redrawn = np.array([edited(held.smooth[row], held.edits[row]) for row in altered], object)
    return [
        held.redrawn(plain, held.outlines[plain], Shape.SMOOTHED),
        held.exploded(altered, redrawn, Shape.SMOOTHED),
    ]
