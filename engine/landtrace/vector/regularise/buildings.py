"""Drawing a batch of traced buildings: walls and party walls, with whatever evidence there is."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from landtrace.options import ShapeOptions
from landtrace.raster.grid import Box, Grid
from landtrace.vector.outlines import Floats, Geometries, Outlines
from landtrace.vector.regularise.evidence import NO_PLANE, Evidence, Window, grey_window
from landtrace.vector.regularise.features import Flags
from landtrace.vector.regularise.party_walls import find_party_walls
from landtrace.vector.regularise.photo import MAX_SNAP, SURROUNDINGS, bearings, snap_walls
from landtrace.vector.regularise.walls import MOVABLE, UNFITTED, Style, fit_rings

MAX_MOVE = 4
"""By default, no outline moves by more tolerance pixels than this."""
CELL = 1024
"""The buildings that start in one cell of so many pixels share their windows of evidence."""
MAX_SIDE = 8192
"""Longer buildings, in pixels, are drawn without evidence, which bounds memory."""
CORNER_SLACK = 0.8
"""How far a pixel's corner can be from the middles of the edges, to which walls are fitted."""
LEAST_BLOCK = 80
"""The least area, in tolerance pixels, that may hold two buildings."""


class Drawn(NamedTuple):
    """Each building's fitted `outlines`, whether they are `sound`, and its party walls or None."""

    outlines: Outlines
    sound: Flags
    party_walls: Geometries


class BuildingDrawer:
    """A tolerance pixel is `coarseness` pixels long. `blur` is explained at `Style`."""

    def __init__(
        self, grid: Grid, options: ShapeOptions, coarseness: float, blur: float, evidence: Evidence
    ) -> None:
        self._box = grid.box
        self._coarseness = coarseness
        self._evidence = evidence
        pixel_size = float(np.nan_to_num(grid.ground_size, nan=1.0).max())
        self._step = round(coarseness)
        self._reach = max(2, round(SURROUNDINGS / (pixel_size * self._step)))
        self.max_move = float(MAX_MOVE)
        """In tolerance pixels."""
        if options.tolerance is not None:
            self.max_move = options.tolerance / (pixel_size * coarseness)
        self._snap = min(MAX_SNAP, self.max_move / 8) if evidence.photo else 0.0
        shift = self.max_move - CORNER_SLACK / (1 if options.tolerance is None else coarseness)
        self._style = Style(blur, shift, 2 * self._snap, options.shape == "square")

    def draw(self, traced: Outlines, steps: Floats) -> Drawn:
        """`steps` are the grid's ground steps at each building."""
        steps = np.where(np.isnan(steps), np.eye(2), steps)
        # Tolerance pixels on the ground, turned so that the first axis is the grid's.
        frames: Any = np.linalg.cholesky(steps.mT @ steps).mT
        frames /= self._coarseness * np.hypot(steps[:, 0], steps[:, 1]).max(1)[:, None, None]
        frames = np.ascontiguousarray(frames)
        if not any(self._evidence):
            return self._draw(traced, frames, None)
        bounds = traced.bounds().astype(np.int64)
        small = (bounds[:, 2:] - bounds[:, :2]).max(1) <= MAX_SIDE
        cells = np.where(small, (bounds[:, 1] // CELL << 32) + bounds[:, 0] // CELL, -1)
        groups = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]
        drawn = []
        for rows in groups:
            left, top = bounds[rows, :2].min(0).tolist()
            right, bottom = bounds[rows, 2:].max(0).tolist()
            box = Box(top, left, bottom, right) if small[rows[0]] else None
            drawn.append(self._draw(traced[rows], frames[rows], box))
        order = np.concatenate(groups).argsort()
        outlines, sound, party_walls = zip(*drawn, strict=True)
        return Drawn(
            Outlines.joined(outlines)[order],
            np.concatenate(sound)[order],
            np.concatenate(party_walls)[order],
        )

    def _draw(self, traced: Outlines, frames: Floats, box: Box | None) -> Drawn:
        """Buildings within `box`, or without evidence if that is None."""
        grey = self._grey(box) if box else None
        planes = self._planes(box) if box else []
        seen = np.zeros(len(traced), complex)
        if grey:
            seen = bearings(traced.points, traced.rings, traced.polygons, frames, grey, self._reach)
        counts = np.diff(traced.polygons)
        ring_frames = frames.repeat(counts, axis=0)
        confidence = planes[0] if planes else NO_PLANE
        points, rings, fitted = fit_rings(
            traced.points, traced.rings, ring_frames, seen.repeat(counts), confidence, self._style
        )
        if grey:
            snap_walls(points, rings, ring_frames, fitted == MOVABLE, grey, self._snap)
        outlines = replace(traced, points=points, rings=rings)
        party_walls = np.full(len(traced), None, object)
        large = traced.measures()[0] >= LEAST_BLOCK * self._coarseness**2
        if len(planes) > 1:
            party_walls[large] = find_party_walls(
                traced[large], outlines[large], frames[large], planes[1]
            )
        return Drawn(outlines, fitted[traced.polygons[:-1]] != UNFITTED, party_walls)

    def _grey(self, box: Box) -> Window | None:
        step = self._step
        margin = (max(self._reach, math.ceil(self.max_move) + 3) + 4) * step
        box = box.grown(margin).aligned(step, step).clipped(self._box)
        if self._evidence.photo is None or min(box.shape) < step:
            return None
        return grey_window(self._evidence.photo(box), box, step)

    def _planes(self, box: Box) -> list[Window]:
        box = box.grown(1).clipped(self._box)
        planes = self._evidence.network(box) if self._evidence.network else ()
        return [Window(plane, box.left, box.top, 1) for plane in planes]
