"""Counting agreement between a map and a reference, block by block."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.accuracy.objects import COUNTS, SIZE_EDGES, count_objects, single_objects
from landtrace.accuracy.scores import Counts, confusion_of
from landtrace.core.progress import Progress
from landtrace.core.threads import helpers, read_ahead
from landtrace.labels.base import Codes, PlacedLabels
from landtrace.legend import BACKGROUND, NODATA
from landtrace.raster.grid import Box, Grid
from landtrace.vector.io.area import mask_of
from landtrace.vector.polygonise.join import Joiner
from landtrace.vector.polygonise.trace import Pieces, trace_block

BLOCK = 2048
BOUNDARY_METRES = 1.5
PICTURE_SIDE = 1400
Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Side:
    """The map or the reference, with the codes to read it by.

    `singles` has, by code, the polygons that count as objects in place of connected regions.
    """

    labels: PlacedLabels
    codes: Codes
    singles: Mapping[int, NDArray[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Counted:
    """One block's share of a tally, with both sides' `pieces` and `thinned` codes."""

    confusion: Counts
    boundaries: Counts
    unmapped: int
    pieces: list[Pieces]
    thinned: Bytes


class Tally:
    """Adds up any number of scenes. Code n stands for `names[n]`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.confusion = np.zeros((len(names),) * 2, np.int64)
        self.boundaries = np.zeros((len(names), 2), np.int64)  # intersection, union
        self.objects = np.zeros((len(names), len(COUNTS), len(SIZE_EDGES) - 1))
        self.unmapped = 0
        self.square_metres = 0.0
        self._codebook = np.zeros(256, np.uint8)
        self._codebook[: len(names)] = [
            0 if name == BACKGROUND else n for n, name in enumerate(names, 1)
        ]

    def add(
        self,
        true: Side,
        found: Side,
        grid: Grid,
        window: Box,
        area: shapely.Geometry | None,
        progress: Progress,
    ) -> tuple[Bytes, Bytes]:
        """Count a window of a grid. Returns both sides thinned, for a picture."""
        pixel_area = abs(float(np.linalg.det(np.nan_to_num(grid.cropped(window).centre_steps))))
        width = max(1, round(BOUNDARY_METRES / math.sqrt(pixel_area))) if pixel_area else 3
        step = math.ceil(max(window.shape) / PICTURE_SIDE)
        size = max(1, BLOCK // step) * step
        blocks = list(window.split(size, size))
        joiners = (Joiner(blocks), Joiner(blocks))
        regions: tuple[list[Any], list[Any]] = ([], [])
        pictures = np.empty((2, *(math.ceil(side / step) for side in window.shape)), np.uint8)

        def count(block: Box) -> _Counted:
            wider = block.grown(width).clipped(window)
            inner = block.within(wider)
            pair = np.stack([side.labels.read(wider, side.codes) for side in (true, found)])
            if (wanted := mask_of(area, wider)) is not None:
                np.copyto(pair, NODATA, where=~wanted)
            unknown, gaps = pair == NODATA
            np.copyto(pair, NODATA, where=unknown | gaps)
            return _Counted(
                confusion_of(pair[0][inner], pair[1][inner], len(self.names)),
                self._boundaries(pair, inner, width),
                int(np.count_nonzero((gaps & ~unknown)[inner])),
                [trace_block(values[inner], self._codebook, block, None) for values in pair],
                pair[:, *inner][:, ::step, ::step].copy(),
            )

        with read_ahead(count, blocks, helpers()) as results:
            for done, (block, counted) in enumerate(zip(blocks, results, strict=True), 1):
                self.unmapped += counted.unmapped
                self.confusion += counted.confusion
                self.boundaries += counted.boundaries
                self.square_metres += counted.confusion.sum() * pixel_area
                for pieces, joiner, whole in zip(counted.pieces, joiners, regions, strict=True):
                    whole.append(joiner.add(block, pieces)[0])
                top, left = (edge // step for edge in block.relative_to(window)[:2])
                rows, cols = counted.thinned.shape[1:]
                pictures[:, top : top + rows, left : left + cols] = counted.thinned
                progress("Scoring", done / len(blocks))
        for index in range(len(self.names)):
            true_objects, found_objects = (
                np.concatenate([r[r.codes == index + 1].geometries for r in side])
                for side in regions
            )
            if index in true.singles:
                true_objects = single_objects(true.singles[index], true_objects, area)
            if index in found.singles:
                found_objects = single_objects(found.singles[index], found_objects, area)
            self.objects[index] += count_objects(true_objects, found_objects, pixel_area or 1)
        return pictures[0], pictures[1]

    def _boundaries(self, pair: Bytes, inner: tuple[slice, slice], width: int) -> Counts:
        """Boundary IoU compares the bands just inside both sides' outlines.

        Nodata is no outline.
        """
        lowest = _extreme(np.minimum, pair, width)
        highest = _extreme(np.maximum, pair + 1, width)  # nodata wraps round to 0
        inside = (lowest + 1 == highest).view(np.uint8)
        bands = np.maximum(pair, inside * np.uint8(NODATA))[:, *inner]
        pairs = confusion_of(bands[0], bands[1], 256)
        count = len(self.names)
        both = pairs.diagonal()[:count]
        return np.stack([both, pairs.sum(0)[:count] + pairs.sum(1)[:count] - both], axis=1)


def _extreme(pick: np.ufunc, values: Bytes, reach: int) -> Bytes:
    """The least or most within `reach` rows and columns; SciPy's filters are far slower."""
    values = np.pad(values, [(0, 0), (reach, reach), (reach, reach)], "edge")
    covered = 1
    while step := min(covered, 2 * reach + 1 - covered):
        values = pick(values[:, step:], values[:, :-step])
        values = pick(values[..., step:], values[..., :-step])
        covered += step
    return values
