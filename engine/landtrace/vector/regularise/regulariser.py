"""Regularising whole regions into features, so that none is invalid and none overlaps another.

Every region gets a smooth outline, and a building also gets fitted walls. Threads draw batches of
regions, and one more then resolves their overlaps and divides blocks into single buildings.
"""

from dataclasses import replace

import numpy as np
import shapely

from landtrace.core.threads import OrderedExecutor
from landtrace.options import SegmentOptions, ShapeOptions
from landtrace.raster.grid import Grid
from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines
from landtrace.vector.polygonise.join import Frontier, Joiner, Regions
from landtrace.vector.regularise.buildings import BuildingDrawer
from landtrace.vector.regularise.divide import divide
from landtrace.vector.regularise.evidence import NO_EVIDENCE, Evidence
from landtrace.vector.regularise.features import Features, Flags, Shape
from landtrace.vector.regularise.overlaps import Candidates, Neighbourhood
from landtrace.vector.regularise.shared_walls import GRID
from landtrace.vector.regularise.smooth import smooth_rings

BATCH = 1000
"""The regions that one thread draws in one go."""
GROUND_CELL = 200
"""The side in metres of the cells within which a map's scale is taken as constant."""
SMOOTHING_MOVE = 0.75
"""How far smoothing may move an outline, in pixels."""


class Regulariser:
    """Turns regions into features, in no particular order.

    `buildings` are the codes that get walls. `model_pixel_size` is in metres, if a model made the
    map; the larger of its pixels and the grid's is a tolerance pixel. `parcels` are polygons in
    pixel coordinates, along whose boundaries buildings are divided.
    """

    def __init__(
        self,
        grid: Grid,
        options: ShapeOptions,
        buildings: list[int],
        model_pixel_size: float | None,
        threads: int = 1,
        evidence: Evidence = NO_EVIDENCE,
        parcels: Geometries | None = None,
    ) -> None:
        self._grid = grid
        self._options = options
        self._buildings = buildings
        self._min_confidence = options.min_confidence if isinstance(options, SegmentOptions) else 0
        sizes = np.nan_to_num(grid.ground_size, nan=1.0)
        ratio = float((model_pixel_size or 0) / sizes.max())
        self._coarseness = max(1.0, ratio)
        self._cell = max(1.0, GROUND_CELL / sizes.max())
        rigid = options.tolerance is not None and options.tolerance < SMOOTHING_MOVE * sizes.max()
        self._as_traced = options.shape == "pixel" or rigid
        self._drawer = BuildingDrawer(grid, options, self._coarseness, min(1.0, ratio), evidence)
        self._neighbourhood = Neighbourhood(
            buildings, self._drawer.max_move * self._coarseness, sizes.max() / sizes.min(), grid.box
        )
        self._boundaries = shapely.STRtree([] if parcels is None else shapely.boundary(parcels))
        self._drawing: OrderedExecutor[tuple[Candidates, Frontier]] = OrderedExecutor(threads)
        self._resolving: OrderedExecutor[list[Features]] = OrderedExecutor(1, backlog=threads)
        self._regions: list[Regions] = []
        self._junctions: list[Ints] = []

    def add(self, regions: Regions, junctions: list[Ints], joiner: Joiner) -> list[Features]:
        """The features that are now final; after the joiner's last regions, all that remain."""
        self._regions.append(regions)
        self._junctions += junctions
        finished = []
        if joiner.finished or max(sum(map(len, self._regions)), len(self._regions)) >= BATCH:
            traced, steps = self._measure(Regions.joined(self._regions))
            if self._as_traced:
                finished += self._divided(traced)
            else:
                self._drawing.submit(self._draw, traced, steps, self._junctions, joiner.frontier())
            self._regions = []
            self._junctions = []
        for drawn in self._drawing.results(wait=joiner.finished):
            self._resolving.submit(self._resolve, *drawn)
        for resolved in self._resolving.results(wait=joiner.finished):
            finished += resolved
        return [features for features in finished if len(features)]

    def close(self) -> None:
        self._drawing.close()
        self._resolving.close()

    def _measure(self, regions: Regions) -> tuple[Features, Floats]:
        """The regions that are large and certain enough, and the ground steps at each."""
        _, centres = regions.outlines.measures()
        cells, which = np.unique((centres // self._cell).view(complex), return_inverse=True)
        middles = (cells.view(float).reshape(-1, 2) + 0.5) * self._cell
        steps = self._grid.ground_steps(middles.clip(0, self._grid.box.shape[::-1]))[which.ravel()]
        pixel_areas = np.abs(steps[:, 0, 0] * steps[:, 1, 1] - steps[:, 0, 1] * steps[:, 1, 0])
        confidence = regions.confidence / regions.pixels / 255
        kept = ~self._too_small(pixel_areas * regions.pixels) & (confidence >= self._min_confidence)
        shapes = np.full(len(kept), Shape.PIXEL)
        columns = (regions.keys, pixel_areas, confidence, shapes, np.full(len(kept), None, object))
        return Features(regions.outlines, regions.codes, *columns)[kept], steps[kept]

    def _draw(
        self, traced: Features, steps: Floats, junctions: list[Ints], frontier: Frontier
    ) -> tuple[Candidates, Frontier]:
        outlines = self._without_small_holes(traced)
        points, rings = smooth_rings(
            outlines.points, outlines.rings, np.unique(np.concatenate(junctions))
        )
        smooth = replace(outlines, points=np.round(points / GRID) * GRID, rings=rings)
        rows = np.flatnonzero(np.isin(traced.codes, self._buildings))
        fitted = outlines[rows]
        walls = np.full(len(traced), None, object)
        party_walls = walls.copy()
        if len(rows):
            fitted, sound, party_walls[rows] = self._drawer.draw(fitted, steps[rows])
            walls[rows[sound]] = fitted[sound].geometries()
            fitted = self._repaired(fitted, walls, rows)
        ring_counts = np.zeros(len(traced) + 1, np.int64)  # the other classes get no rings
        ring_counts[rows + 1] = np.diff(fitted.polygons)
        candidates = Candidates(
            **vars(replace(traced, outlines=smooth, party_walls=party_walls)),
            fitted=replace(fitted, polygons=ring_counts.cumsum()),
            smooth=smooth.geometries() if self._buildings else walls,
            walls=walls,
            edits=np.full(len(traced), None, object),
            pending=np.ones(len(traced), bool),
        )
        return candidates, frontier

    def _repaired(self, fitted: Outlines, walls: Geometries, rows: Ints) -> Outlines:
        """Untangle the `walls` that cross themselves, in place, and return `fitted` to match.

        That mostly drops a small loop at a corner. Walls that would lose more become None.
        """
        tangled = np.flatnonzero(~shapely.is_valid(walls[rows]) & ~shapely.is_missing(walls[rows]))
        order = np.arange(len(rows))
        mended: list[shapely.Polygon] = []
        for number in tangled:
            row = rows[number]
            valid = shapely.make_valid(walls[row], method="structure", keep_collapsed=False)
            parts = sorted(shapely.get_parts(valid), key=shapely.area)
            walls[row] = None
            if (
                parts
                and not parts[-1].is_empty
                and valid.area - parts[-1].area < self._coarseness**2
            ):
                walls[row] = parts[-1]
                order[number] = len(rows) + len(mended)
                mended.append(parts[-1])
        return Outlines.joined([fitted, Outlines.of(mended)])[order] if mended else fitted

    def _resolve(self, candidates: Candidates, frontier: Frontier) -> list[Features]:
        if not self._buildings:
            rows = np.arange(len(candidates))
            return [candidates.redrawn(rows, candidates.outlines, Shape.SMOOTHED)]
        resolved = self._neighbourhood.resolve(candidates, frontier)
        return [part for features in resolved for part in self._divided(features)]

    def _divided(self, features: Features) -> list[Features]:
        """The features, with blocks divided along their party walls and the parcels."""
        dividing = np.array([walls is not None for walls in features.party_walls], bool)
        if len(self._boundaries):
            rows = np.flatnonzero(np.isin(features.codes, self._buildings))
            crossed, _ = self._boundaries.query(features.outlines[rows].geometries(), "intersects")
            dividing[rows[crossed]] = True
        rows = np.flatnonzero(dividing)
        if not len(rows):
            return [features]
        parts, owners = divide(
            features.outlines[rows],
            features.party_walls[rows],
            self._boundaries,
            self._coarseness,
            self._options.min_area / features.pixel_areas[rows],
        )
        return [features[~dividing], features.redrawn(rows[owners], Outlines.of(parts))]

    def _too_small(self, areas: Floats) -> Flags:
        # A projection's scale is rarely exactly 1; that should not decide what is dropped.
        return areas * 1.001 < self._options.min_area

    def _without_small_holes(self, traced: Features) -> Outlines:
        """Whatever is in such a hole is too small as well, so this leaves no gap and no overlap."""
        outlines = traced.outlines
        pixel_areas = traced.pixel_areas.repeat(np.diff(outlines.polygons))
        return outlines.with_rings(~self._too_small(np.abs(outlines.ring_areas()) * pixel_areas))
