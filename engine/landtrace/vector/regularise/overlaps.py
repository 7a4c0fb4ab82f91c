"""Deciding which buildings keep their fitted walls.

Smooth outlines never overlap. A building keeps its walls only as far as they stay clear of both
outlines of every neighbour, so the result does not depend on the order in which regions arrive.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines
from landtrace.vector.polygonise.join import Frontier
from landtrace.vector.table import Table

Flags = NDArray[np.bool_]

MAX_MOVE = 4
"""No outline moves by more tolerance pixels than this."""
CLEARANCE = 0.01
"""The gap that trimming leaves, in pixels, so that rounding makes no overlap of it."""


class Shape(IntEnum):
    """How a feature was drawn."""

    PIXEL = 0
    SMOOTHED = 1
    SIMPLIFIED = 2
    FITTED = 3


@dataclass(frozen=True)
class Features(Table):
    """`keys` are the regions' first pixels, as `point_key`s; `pixel_areas` are square metres."""

    keys: Ints
    pixel_areas: Floats
    confidence: Floats
    shapes: Ints


@dataclass(frozen=True)
class Candidates(Features):
    """Smooth features. Buildings are `due` until they are written.

    `smooth` and `walls` are `outlines` and `fitted` as geometries; a row without walls has None.
    """

    fitted: Outlines
    smooth: Geometries
    walls: Geometries
    due: Flags

    def features(self, rows: NDArray[np.intp], outlines: Outlines, shape: Shape) -> Features:
        measures = (self.keys[rows], self.pixel_areas[rows], self.confidence[rows])
        return Features(outlines, self.codes[rows], *measures, np.full(len(rows), shape))


class Neighbourhood:
    """Holds back the buildings whose neighbours are not all known, and those neighbours.

    `coarseness` is a tolerance pixel's size in pixels, and `aspect` a pixel's long side by its
    short one.
    """

    def __init__(self, buildings: list[int], coarseness: float, aspect: float) -> None:
        self._buildings, self._coarseness = buildings, coarseness
        self._reach = 2 * MAX_MOVE * coarseness * aspect
        self._held: list[Candidates] = []
        self._carried = 0

    def resolve(self, candidates: Candidates, frontier: Frontier) -> list[Features]:
        """Take more candidates, and return buildings that nothing beyond the frontier can touch."""
        self._held.append(candidates)
        if len(frontier.unseen) and sum(map(len, self._held)) <= 2 * self._carried:
            return []  # most of the work would be on candidates that were looked at before
        held = Candidates.joined(self._held)
        margins = shapely.bounds(held.smooth) + self._reach * np.array([-1, -1, 1, 1])
        tree = shapely.STRtree(held.smooth)
        exposed = frontier.near_unseen(margins)
        exposed[tree.query(frontier.open_pieces, "dwithin", self._reach)[1]] = True
        ready = held.due & ~exposed

        # A building that shares an edge with another class keeps that edge, to leave no gap.
        others = held.smooth[~np.isin(held.codes, self._buildings)]
        walled = ready & ~shapely.is_missing(held.walls)
        walled[tree.query(others, "intersects")[1]] = False
        trimmed = self._trimmed(np.flatnonzero(walled), held)
        walled[[*trimmed]] = False
        kept = {row: walls for row, walls in trimmed.items() if walls is not None}
        plain = ready & ~walled
        plain[[*kept]] = False
        settled = [
            held.features(np.flatnonzero(walled), held.fitted[walled], Shape.FITTED),
            held.features(np.array([*kept], int), Outlines.of([*kept.values()]), Shape.FITTED),
            held.features(np.flatnonzero(plain), held.outlines[plain], Shape.SIMPLIFIED),
        ]

        held.due[ready] = False
        exposed[tree.query(shapely.box(*margins[held.due].T))[1]] = True
        self._held, self._carried = [held[exposed]], int(exposed.sum())
        return settled

    def _trimmed(
        self, rows: NDArray[np.intp], held: Candidates
    ) -> dict[int, shapely.Polygon | None]:
        """The walls among `rows` that meet a neighbour, cut back from it or given up."""
        candidates = np.concatenate([held.smooth, held.walls])
        own, claim = shapely.STRtree(candidates).query(held.walls[rows])
        own = rows[own]
        foreign = own != claim % len(held)
        own, claim = own[foreign], claim[foreign]
        shapely.prepare(candidates[claim])
        clash = shapely.intersects(candidates[claim], held.walls[own])
        own, claim = own[clash], claim[clash]
        order = np.lexsort((claim // len(held), held.keys[claim % len(held)]))
        own, claim = own[order], claim[order]  # a union's rounding depends on its order
        return {
            row: self._cut_back(held.walls[row], held.smooth[row], candidates[claim[own == row]])
            for row in np.unique(own).tolist()
        }

    def _cut_back(
        self, walls: shapely.Polygon, smooth: shapely.Polygon, candidates: Geometries
    ) -> shapely.Polygon | None:
        surroundings = shapely.buffer(shapely.envelope(walls), 1, join_style="mitre")
        obstacles = shapely.union_all(shapely.intersection(candidates, surroundings))
        rest = walls.difference(obstacles.buffer(CLEARANCE, join_style="bevel"))
        rest = max(shapely.get_parts(rest), key=shapely.area, default=rest)
        if rest.geom_type != "Polygon" or rest.is_empty or not rest.is_valid:
            return None
        outlines = shapely.segmentize([rest.boundary, smooth.boundary], 1)
        limit = (MAX_MOVE - 1.3) * self._coarseness
        return rest if shapely.hausdorff_distance(*outlines) <= limit else None
