"""Drawing whole regions as features, so that none is invalid and none overlaps another.

Every region has a smooth outline, and smooth outlines never overlap. A building also gets fitted
walls, which it keeps only as far as they stay clear of both outlines of every neighbour. The
result therefore does not depend on the order in which regions arrive.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.options import ShapeOptions
from landtrace.raster.grid import Grid
from landtrace.vector.join import Joiner, Regions
from landtrace.vector.trace import Bytes, Geometries, polygons_of

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

MAX_MOVE = 4
"""No outline moves by more tolerance pixels than this."""
CLEARANCE = 0.01
"""The gap that trimming leaves, in pixels, so that rounding makes no overlap of it."""
BATCH = 2000
GROUND_CELL = 200
"""The side in metres of the cells within which a map's scale is taken as constant."""


@dataclass(frozen=True)
class Features:
    """Columns of equal length; geometries are in pixel coordinates."""

    geometries: Geometries
    codes: Bytes
    areas: Floats
    confidence: Floats
    shapes: NDArray[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


@dataclass(frozen=True)
class _Claims(Features):
    """Smooth features, with the fitted `walls` of buildings; `due` ones are not yet written."""

    walls: Geometries
    due: Flags


class Draughtsman:
    """Turns regions into features, holding back the buildings whose neighbours are not all known.

    `buildings` are the codes that get walls. `tolerance` is the model's pixel size in metres,
    if a model made the map.
    """

    def __init__(
        self, grid: Grid, options: ShapeOptions, buildings: list[int], tolerance: float | None
    ) -> None:
        self._grid, self._options, self._buildings = grid, options, buildings
        sizes = np.nan_to_num(grid.ground_size, nan=1.0)
        self._coarseness = max(1.0, (tolerance or 0) / sizes.max())
        self._blur = min(1.0, float((tolerance or 0) / sizes.max()))
        self._reach = 2 * MAX_MOVE * self._coarseness * sizes.max() / sizes.min()
        self._cell = max(1.0, GROUND_CELL / sizes.max())
        self._held: list[_Claims] = []
        self._settle_at = BATCH

    def add(self, regions: Regions, joiner: Joiner, *, last: bool) -> list[Features]:
        """The features that are now final; after the `last` regions, all that remain."""
        finished = [self._draw(regions)] if len(regions.codes) else []
        if self._held and (last or sum(map(len, self._held)) >= self._settle_at):
            finished.append(self._settle(joiner))
        return [features for features in finished if len(features)]

    def _draw(self, regions: Regions) -> Features:
        steps = self._ground_steps(regions.geometries)
        pixel_areas = np.abs(steps[:, 0, 0] * steps[:, 1, 1] - steps[:, 0, 1] * steps[:, 1, 0])
        kept = ~self._too_small(pixel_areas * regions.pixels)
        traced = Features(
            regions.geometries,
            regions.codes,
            pixel_areas,  # of one pixel until the outline is final
            regions.confidence / regions.pixels / 255,
            np.full(len(kept), "pixel", object),
        )[kept]
        if self._options.shape == "pixel" or not len(traced):
            return _measured(traced, traced.geometries, traced.shapes)
        from landtrace.vector.smooth import smooth_rings

        self._fill_small_holes(traced)
        _, points, (rings, polygons) = shapely.to_ragged_array(traced.geometries)
        pins = np.unique(np.concatenate(regions.pins))
        smooth = polygons_of(*smooth_rings(points, rings.astype(np.int64), pins), polygons)
        due = np.isin(traced.codes, self._buildings)
        walls = np.full(len(traced), None, object)
        walls[due] = self._fit(traced.geometries[due], steps[kept][due])
        shapes = np.where(due, "simplified", "smoothed").astype(object)
        if self._buildings:
            columns = (traced.codes, traced.areas, traced.confidence)
            self._held.append(_Claims(smooth, *columns, shapes, walls, due))
        return _measured(traced[~due], smooth[~due], shapes[~due])

    def _too_small(self, areas: Floats) -> Flags:
        # A projection's scale is rarely exactly 1; that should not decide what is dropped.
        return areas * 1.001 < self._options.min_area

    def _fill_small_holes(self, traced: Features) -> None:
        """Whatever is in such a hole is too small as well, so this leaves no gap and no overlap."""
        holed = np.flatnonzero(shapely.get_num_interior_rings(traced.geometries))
        if len(holed) and self._options.min_area:
            rings, owners = shapely.get_rings(traced.geometries[holed], return_index=True)
            areas = shapely.area(shapely.polygons(rings)) * traced.areas[holed][owners]
            kept = ~self._too_small(areas)
            traced.geometries[holed] = shapely.polygons(rings[kept], indices=owners[kept])

    def _ground_steps(self, geometries: Geometries) -> Floats:
        centres = shapely.get_coordinates(shapely.centroid(geometries))
        cells, which = np.unique((centres // self._cell).view(complex), return_inverse=True)
        middles = (cells.view(float).reshape(-1, 2) + 0.5) * self._cell
        steps: Floats = self._grid.ground_steps(middles.clip(0, self._grid.box.shape[::-1]))
        return steps[which.ravel()]

    def _fit(self, traced: Geometries, steps: Floats) -> Geometries:
        """Valid polygons of fitted walls, or None."""
        from landtrace.vector.walls import fit_rings

        if not len(traced):
            return traced
        _, points, (rings, polygons) = shapely.to_ragged_array(traced)
        steps = np.where(np.isnan(steps), np.eye(2), steps)
        # Ground metres, turned so that the first axis is the grid's.
        frames: Any = np.linalg.cholesky(steps.mT @ steps).mT
        frames /= self._coarseness * np.hypot(steps[:, 0], steps[:, 1]).max(1)[:, None, None]
        frames = np.ascontiguousarray(frames.repeat(np.diff(polygons), axis=0))
        points, rings, fitted = fit_rings(points, rings.astype(np.int64), frames, self._blur)
        walls = polygons_of(points, rings, polygons)
        walls[(fitted[polygons[:-1]] == 0) | ~shapely.is_valid(walls)] = None
        return walls

    def _settle(self, joiner: Joiner) -> Features:
        held = _Claims.joined(self._held)
        margins = shapely.bounds(held.geometries) + self._reach * np.array([-1, -1, 1, 1])
        tree = shapely.STRtree(held.geometries)
        exposed = joiner.near_unseen(margins)
        exposed[tree.query(joiner.open_pieces, "dwithin", self._reach)[1]] = True
        ready = held.due & ~exposed

        # A building that shares an edge with another class keeps that edge, to leave no gap.
        others = held.geometries[~np.isin(held.codes, self._buildings)]
        walls = held.walls.copy()
        walls[tree.query(others, "intersects")[1]] = None
        self._trim(walls, ready, held)
        fitted = ~shapely.is_missing(walls[ready])
        features = _measured(
            held[ready],
            np.where(fitted, walls[ready], held.geometries[ready]),
            np.where(fitted, "fitted", held.shapes[ready]),
        )

        held.due[ready] = False
        exposed[tree.query(shapely.box(*margins[held.due].T))[1]] = True
        self._held = [held[exposed]]
        self._settle_at = BATCH + 2 * int(exposed.sum())
        return features

    def _trim(self, walls: Geometries, ready: Flags, held: _Claims) -> None:
        """Cut the `ready` walls back from their neighbours, or give them up."""
        claims = np.concatenate([held.geometries, held.walls])
        own, claim = shapely.STRtree(claims).query(walls[ready])
        own = np.flatnonzero(ready)[own]
        foreign = own != claim % len(held)
        own, claim = own[foreign], claim[foreign]
        shapely.prepare(claims[claim])
        clash = shapely.intersects(claims[claim], walls[own])
        own, claim = own[clash], claim[clash]
        for index in np.unique(own).tolist():
            surroundings = shapely.buffer(shapely.envelope(walls[index]), 1, join_style="mitre")
            obstacles = shapely.union_all(
                shapely.intersection(claims[claim[own == index]], surroundings)
            )
            rest = walls[index].difference(obstacles.buffer(CLEARANCE, join_style="bevel"))
            rest = max(shapely.get_parts(rest), key=shapely.area, default=rest)
            outlines = shapely.segmentize([rest.boundary, held.geometries[index].boundary], 1)
            sound = rest.geom_type == "Polygon" and not rest.is_empty and rest.is_valid
            limit = (MAX_MOVE - 1.3) * self._coarseness
            walls[index] = (
                rest if sound and shapely.hausdorff_distance(*outlines) <= limit else None
            )


def _measured(features: Features, geometries: Geometries, shapes: NDArray[Any]) -> Features:
    """`features`, whose areas are one pixel's, with their final outlines and areas."""
    areas = features.areas * shapely.area(geometries)
    return Features(geometries, features.codes, areas, features.confidence, shapes)
