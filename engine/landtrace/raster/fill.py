"""Finding flat fill of any colour anywhere in a raster, without reading all of it first.

Fill is a large area of exactly one colour whose edge is a step. The raster is judged in fixed
parts, each with a margin around it, so the answer does not depend on which boxes are read.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.edges import (
    LEAST_STEP,
    REACH,
    FlatArea,
    Mask,
    dilated,
    distance_from,
    flat_area,
)
from landtrace.raster.fill_colours import Colour, FillColours
from landtrace.raster.flat_cells import CELL, CHUNK, FlatCells, Reader, connected, remember
from landtrace.raster.grid import Box
from landtrace.raster.lossy_edges import LossyEdge, lossy_edge

log = logging.getLogger(__name__)

Verdict = Literal["fill", "ground", "blurred", "unbounded"]

PART = 1024
LEAST_CELLS = 12
LEAST_PIXELS = 8192
"""Anything smaller may be a roof or its shadow."""
WIDE_CELLS = 512
"""No roof is perfectly even over so many cells."""
COLOUR_SHARPNESS = 0.5
"""JPEG keeps colour coarsely, so a step that is mostly one of colour is only this sharp."""
LOSSY_ENCLOSURE, LOSSY_SHARPNESS = 0.95, 0.4
CLIPPED_SHARPNESS, HEAVY_RINGING = 0.45, 0.015
"""The least that fill has of the measures of `LossyEdge`; these two if it is black or white."""
CLIPPED_ENCLOSURE = 0.7
SEAM_SHARPNESS = 0.95
"""No lens gives so sharp a line as a seam between two sheets' fill."""
LEAST_BORDER = 128
"""The pixels of an edge that it takes to judge it."""
SPREAD = 4 * CELL
"""How far fill is followed from its flat cells, into corners that are too narrow to hold one."""
PARTS_REMEMBERED = 256


@dataclass(frozen=True)
class _Found:
    """A flat area's `pixels` in a `box`, as packed bits.

    It is "fill" or "ground". A "blurred" one is fill if it is part of a wider one that is, and the
    edge of an "unbounded" one lies elsewhere.
    """

    colour: Colour
    verdict: Verdict
    box: Box
    pixels: NDArray[np.uint8]


class Fill:
    """The fill of the raster that `read` reads. Several threads may ask."""

    def __init__(self, read: Reader, whole: Box, colours: FillColours) -> None:
        self._read, self._whole, self._colours = read, whole, colours
        self._cells = FlatCells(read, whole)
        self._parts: dict[Box, list[_Found]] = {}
        self._told: set[Colour] = set()

    def covers(self, box: Box) -> Mask | None:
        """Which of the box's pixels are fill; None if none are."""
        if not self._cells.near(box.grown(SPREAD)):
            return None
        covered = np.zeros(box.shape, bool)
        for part in self._whole.squares(box, PART):
            for found in self._areas(part):
                shared = found.box.clipped(box)
                if not shared.empty and self._is_fill(found, part):
                    pixels = np.unpackbits(found.pixels, axis=1, count=found.box.shape[1])
                    covered[shared.within(box)] |= pixels[shared.within(found.box)].view(bool)
                    self._tell(found.colour)
        return covered if covered.any() else None

    def _is_fill(self, found: _Found, part: Box) -> bool:
        if found.verdict == "blurred":
            return any(
                area.verdict == "fill" and not area.box.clipped(found.box.grown(1)).empty
                for other in self._whole.squares(found.box.grown(1), PART)
                for area in self._areas(other)
                if area.colour == found.colour
            )
        if found.verdict != "unbounded":
            return found.verdict == "fill"
        for other in self._way_across(part):
            verdicts = {area.verdict for area in self._areas(other) if area.colour == found.colour}
            if verdicts - {"unbounded"}:
                return verdicts - {"unbounded"} != {"ground"}
            if not verdicts:
                break
        return self._colours.is_pure(found.colour)

    def _way_across(self, part: Box) -> Iterator[Box]:
        """The parts from this one, through the raster's middle, to the one opposite."""
        start = np.array(part[:2]) // PART
        end = (np.array(self._whole.shape) - 1) // PART - start
        if (start == end).all():
            end = np.zeros(2, np.int64)
        way = np.rint(np.linspace(start, end, abs(end - start).max() + 1)[1:]).astype(int) * PART
        for top, left in way.tolist():
            yield Box(top, left, top + PART, left + PART).clipped(self._whole)

    def _areas(self, part: Box) -> list[_Found]:
        """The large flat areas in a part."""
        areas = self._parts.get(part)
        if areas is None:
            window = part.grown(CHUNK).clipped(self._whole)
            areas = [
                found
                for colour, cells in self._cells.near(window).items()
                if len(cells) >= LEAST_CELLS
                for group in connected(cells, LEAST_CELLS)
                if (found := self._area(colour, group, part, window))
            ]
            remember(self._parts, {part: areas}, PARTS_REMEMBERED)
        return areas

    def _area(self, colour: Colour, cells: NDArray[Any], part: Box, window: Box) -> _Found | None:
        bounds = Box(*(cells.min(0) * CELL).tolist(), *((cells.max(0) + 1) * CELL).tolist())
        kept = bounds.grown(SPREAD).clipped(part)
        if kept.empty:
            return None
        around = bounds.grown(SPREAD + REACH).clipped(window)
        coarse = np.zeros([math.ceil(side / CELL) for side in around.shape], bool)
        coarse[*(cells - np.array(around[:2]) // CELL).T] = True
        if coarse.all():
            if not self._colours.allows(colour):
                return None
            return _Found(colour, "unbounded", kept, np.packbits(np.ones(kept.shape, bool), axis=1))
        pixels, valid = self._read(around)
        core = _enlarged(coarse, around)
        edge = lossy_edge(colour, pixels, valid, core, self._colours.span)
        lossy = self._is_lossy_fill(colour, edge, len(cells))
        if (not lossy and self._fades(colour, coarse, pixels)) or not self._colours.allows(colour):
            return _Found(colour, "ground", kept, np.empty(0, np.uint8))
        area, verdict = self._judged(colour, pixels, valid, core)
        if np.count_nonzero(area.pixels) < LEAST_PIXELS:
            return None
        no_roof = len(cells) >= WIDE_CELLS or self._is_in_corner(bounds)
        if lossy or (verdict == "blurred" and no_roof):
            verdict = "fill"
        elif not no_roof and self._is_clipped_roof(colour, edge):
            verdict = "ground"
        reached = _enlarged(dilated(coarse, SPREAD // CELL), around)
        inside = (area.pixels & reached)[kept.within(around)]
        return _Found(colour, verdict, kept, np.packbits(inside, axis=1))

    def _judged(
        self, colour: Colour, pixels: NDArray[Any], valid: Mask | None, core: Mask
    ) -> tuple[FlatArea, Verdict]:
        distance = distance_from(colour, pixels, self._colours.span)
        area = flat_area(distance, core, valid)
        if np.count_nonzero(area.border) < LEAST_BORDER:
            return area, "unbounded"
        if area.cut:
            return area, "fill"
        # Resampling and JPEG's coarse colour blur a step. Colours that no ground has allow for it.
        if self._colours.is_vivid(colour) or self._colours.is_mid_grey(colour):
            area = flat_area(distance, core, valid, blur=2)
            return area, "fill" if area.sharpness >= COLOUR_SHARPNESS else "ground"
        if self._colours.is_pure(colour):  # or else a clipped roof in a sharp photograph
            area = flat_area(distance, core, valid, blur=1)
            return area, "blurred" if area.cut else "ground"
        return area, "ground"

    def _is_lossy_fill(self, colour: Colour, edge: LossyEdge, cells: int) -> bool:
        if edge.enclosure < LOSSY_ENCLOSURE:
            return False
        if not self._colours.is_pure(colour):
            return edge.sharpness >= LOSSY_SHARPNESS
        # Clipping steepens the edge of a roof or a shadow, so only heavy compression is an excuse.
        large = cells * CELL**2 >= LEAST_PIXELS
        return large and edge.sharpness >= CLIPPED_SHARPNESS and edge.ringing >= HEAVY_RINGING

    def _is_clipped_roof(self, colour: Colour, edge: LossyEdge) -> bool:
        """Its seams and skylights can be sharp, but more white lies behind them."""
        patchy = 0 < edge.enclosure < CLIPPED_ENCLOSURE
        return self._colours.is_white(colour) and patchy and edge.sharpness < SEAM_SHARPNESS

    def _fades(self, colour: Colour, cells: Mask, pixels: NDArray[Any]) -> bool:
        """A quick look along a line through each cell, which spares calm water a closer one."""
        colours = self._colours
        if colours.is_pure(colour) or colours.is_vivid(colour) or colours.is_mid_grey(colour):
            return False
        steps = []
        for plane, near in ((pixels, dilated(cells)), (pixels.swapaxes(1, 2), dilated(cells).T)):
            distance = distance_from(colour, plane[:, ::CELL], colours.span)
            ends = (distance[:, 1:] == 0) != (distance[:, :-1] == 0)
            ends &= near.repeat(CELL, axis=1)[:, : ends.shape[1]]
            steps.append((distance[:, 1:] + distance[:, :-1])[ends])
        found = np.concatenate(steps)
        return bool(found.size >= 8 and np.median(found) < LEAST_STEP)

    def _is_in_corner(self, box: Box) -> bool:
        top, left, bottom, right = (abs(np.subtract(box, self._whole)) < CELL).tolist()
        return bool((top or bottom) and (left or right))

    def _tell(self, colour: Colour) -> None:
        if colour not in self._told:
            self._told.add(colour)
            values = ", ".join(f"{value:g}" for value in colour)
            log.info("Taking flat fill of the colour %s as nodata. --nodata none keeps it.", values)


def _enlarged(cells: Mask, box: Box) -> Mask:
    return cells.repeat(CELL, 0).repeat(CELL, 1)[box.within(box)]
