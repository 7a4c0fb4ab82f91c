"""Drawing whole regions as features, so that none is invalid and none overlaps another.

Every region gets a smooth outline, and a building also gets fitted walls. Threads draw batches of
regions, and one more then settles each building with its neighbours.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from landtrace.core.threads import OrderedExecutor
from landtrace.options import ShapeOptions
from landtrace.raster.grid import Grid
from landtrace.vector.outlines import Floats, Ints, Outlines
from landtrace.vector.polygonise.join import Frontier, Joiner, Regions
from landtrace.vector.regularise.overlaps import Candidates, Features, Flags, Neighbourhood, Shape

BATCH = 1000
"""The regions that one thread draws in one go."""
GROUND_CELL = 200
"""The side in metres of the cells within which a map's scale is taken as constant."""


class Regulariser:
    """Turns regions into features, in no particular order.

    `buildings` are the codes that get walls. `tolerance` is the model's pixel size in metres,
    if a model made the map.
    """

    def __init__(
        self,
        grid: Grid,
        options: ShapeOptions,
        buildings: list[int],
        tolerance: float | None,
        threads: int = 1,
    ) -> None:
        self._grid, self._options, self._buildings = grid, options, buildings
        sizes = np.nan_to_num(grid.ground_size, nan=1.0)
        self._coarseness = max(1.0, (tolerance or 0) / sizes.max())
        self._blur = min(1.0, float((tolerance or 0) / sizes.max()))
        self._cell = max(1.0, GROUND_CELL / sizes.max())
        self._neighbourhood = Neighbourhood(buildings, self._coarseness, sizes.max() / sizes.min())
        self._drawing: OrderedExecutor[tuple[Candidates, Frontier]] = OrderedExecutor(threads)
        self._resolving: OrderedExecutor[list[Features]] = OrderedExecutor(1, backlog=threads)
        self._regions: list[Regions] = []
        self._junction_keys: list[Ints] = []

    def add(self, regions: Regions, junctions: list[Ints], joiner: Joiner) -> list[Features]:
        """The features that are now final; after the joiner's last regions, all that remain."""
        self._regions.append(regions)
        self._junction_keys += junctions
        finished = []
        if joiner.finished or max(sum(map(len, self._regions)), len(self._regions)) >= BATCH:
            traced, steps = self._measure(Regions.joined(self._regions))
            if self._options.shape == "pixel":
                finished.append(traced)
            else:
                self._drawing.submit(
                    self._draw, traced, steps, self._junction_keys, joiner.frontier()
                )
            self._regions, self._junction_keys = [], []
        for drawn in self._drawing.results(wait=joiner.finished):
            self._resolving.submit(self._resolve, *drawn)
        for settled in self._resolving.results(wait=joiner.finished):
            finished += settled
        return [features for features in finished if len(features)]

    def close(self) -> None:
        self._drawing.close()
        self._resolving.close()

    def _measure(self, regions: Regions) -> tuple[Features, Floats]:
        """The regions that are large enough, and the ground steps at each."""
        _, centres = regions.outlines.measures()
        cells, which = np.unique((centres // self._cell).view(complex), return_inverse=True)
        middles = (cells.view(float).reshape(-1, 2) + 0.5) * self._cell
        steps = self._grid.ground_steps(middles.clip(0, self._grid.box.shape[::-1]))[which.ravel()]
        pixel_areas = np.abs(steps[:, 0, 0] * steps[:, 1, 1] - steps[:, 0, 1] * steps[:, 1, 0])
        kept = ~self._too_small(pixel_areas * regions.pixels)
        confidence = regions.confidence / regions.pixels / 255
        shapes = np.full(len(kept), Shape.PIXEL)
        columns = (regions.keys, pixel_areas, confidence, shapes)
        return Features(regions.outlines, regions.codes, *columns)[kept], steps[kept]

    def _draw(
        self, traced: Features, steps: Floats, junctions: list[Ints], frontier: Frontier
    ) -> tuple[Candidates, Frontier]:
        from landtrace.vector.regularise.smooth import smooth_rings

        outlines = self._without_small_holes(traced)
        points, rings = smooth_rings(
            outlines.points, outlines.rings, np.unique(np.concatenate(junctions))
        )
        smooth = replace(outlines, points=points, rings=rings)
        due = np.isin(traced.codes, self._buildings)
        fitted, sound = self._fit(outlines[due], steps[due])
        walls = np.full(len(traced), None, object)
        walls[np.flatnonzero(due)[sound]] = fitted[sound].geometries()
        walls[~shapely.is_valid(walls)] = None
        counts = np.zeros(len(traced) + 1, np.int64)  # the other classes get no rings
        counts[1:][due] = np.diff(fitted.polygons)
        return Candidates(
            smooth,
            *(traced.codes, traced.keys, traced.pixel_areas, traced.confidence, traced.shapes),
            replace(fitted, polygons=counts.cumsum()),
            smooth.geometries() if self._buildings else walls,
            walls,
            due,
        ), frontier

    def _resolve(self, candidates: Candidates, frontier: Frontier) -> list[Features]:
        others = np.flatnonzero(~candidates.due)
        finished = [candidates.features(others, candidates.outlines[others], Shape.SMOOTHED)]
        if self._buildings:
            finished += self._neighbourhood.resolve(candidates, frontier)
        return finished

    def _too_small(self, areas: Floats) -> Flags:
        # A projection's scale is rarely exactly 1; that should not decide what is dropped.
        return areas * 1.001 < self._options.min_area

    def _without_small_holes(self, traced: Features) -> Outlines:
        """Whatever is in such a hole is too small as well, so this leaves no gap and no overlap."""
        outlines = traced.outlines
        pixel_areas = traced.pixel_areas.repeat(np.diff(outlines.polygons))
        return outlines.with_rings(~self._too_small(np.abs(outlines.ring_areas()) * pixel_areas))

    def _fit(self, traced: Outlines, steps: Floats) -> tuple[Outlines, Flags]:
        """Fitted walls, and which of the shells could be fitted."""
        if not len(traced):
            return traced, np.zeros(0, bool)
        from landtrace.vector.regularise.walls import fit_rings

        steps = np.where(np.isnan(steps), np.eye(2), steps)
        # Ground metres, turned so that the first axis is the grid's.
        frames: Any = np.linalg.cholesky(steps.mT @ steps).mT
        frames /= self._coarseness * np.hypot(steps[:, 0], steps[:, 1]).max(1)[:, None, None]
        frames = np.ascontiguousarray(frames.repeat(np.diff(traced.polygons), axis=0))
        points, rings, fitted = fit_rings(traced.points, traced.rings, frames, self._blur)
        return replace(traced, points=points, rings=rings), fitted[traced.polygons[:-1]] == 1
