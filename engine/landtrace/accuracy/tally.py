"""Counting agreement between a map and a reference, block by block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from landtrace.accuracy.objects import SIZE_EDGES, count_objects
from landtrace.accuracy.scores import confusion_of
from landtrace.labels.base import Codes, PlacedLabels
from landtrace.legend import BACKGROUND, NODATA
from landtrace.progress import Progress
from landtrace.raster.grid import Box, Grid
from landtrace.vector.area import mask_of
from landtrace.vector.join import Joiner
from landtrace.vector.trace import trace_block

BLOCK = 2048
BOUNDARY_METRES = 1.5
PICTURE_SIDE = 1400
Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Side:
    """The map or the reference, with the codes to read it by."""

    labels: PlacedLabels
    codes: Codes


class Tally:
    """Adds up any number of scenes. Code n stands for `names[n]`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.confusion = np.zeros((len(names),) * 2, np.int64)
        self.boundaries = np.zeros((len(names), 2), np.int64)  # intersection, union
        self.objects = np.zeros((len(names), 4, len(SIZE_EDGES) - 1), np.int64)
        self.unmapped = 0
        self.square_metres = 0.0
        self._codebook = np.zeros(256, np.uint8)
        self._codebook[: len(names)] = [(name != BACKGROUND) * n for n, name in enumerate(names, 1)]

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
        pictures = np.empty((2, *(-(-side // step) for side in window.shape)), np.uint8)
        for done, block in enumerate(blocks, 1):
            wider = block.grown(width).clipped(window)
            inner = block.within(wider)
            pair = np.stack([side.labels.read(wider, side.codes) for side in (true, found)])
            if (wanted := mask_of(area, wider)) is not None:
                pair[:, ~wanted] = NODATA
            self.unmapped += int(((pair[0][inner] != NODATA) & (pair[1][inner] == NODATA)).sum())
            pair[:, pair.max(0) == NODATA] = NODATA
            counted = confusion_of(pair[0][inner], pair[1][inner], len(self.names))
            self.confusion += counted
            self.square_metres += counted.sum() * pixel_area
            self._add_boundaries(pair, inner, width)
            for values, joiner, whole in zip(pair, joiners, regions, strict=True):
                pieces = trace_block(values[inner], self._codebook, block, None)
                whole.append(joiner.add(block, pieces)[0])
            thinned = pair[:, *inner][:, ::step, ::step]
            top, left = (edge // step for edge in block.relative_to(window)[:2])
            pictures[:, top : top + thinned.shape[1], left : left + thinned.shape[2]] = thinned
            progress("Scoring", done / len(blocks))
        for index in range(len(self.names)):
            sides = (
                np.concatenate([r[r.codes == index + 1].geometries for r in side])
                for side in regions
            )
            self.objects[index] += count_objects(next(sides), next(sides), pixel_area or 1)
        return pictures[0], pictures[1]

    def _add_boundaries(self, pair: Bytes, inner: tuple[slice, slice], width: int) -> None:
        """Boundary IoU compares the bands just inside both sides' outlines.

        Nodata is no outline.
        """
        window = (1, 2 * width + 1, 2 * width + 1)
        lowest, highest = (
            ndimage.minimum_filter(pair, window),
            ndimage.maximum_filter(pair + 1, window),
        )
        bands = np.where(lowest + 1 != highest, pair, NODATA)[:, *inner]
        pairs = confusion_of(bands[0], bands[1], 256)
        count = len(self.names)
        both = pairs.diagonal()[:count]
        self.boundaries += np.stack(
            [both, pairs.sum(0)[:count] + pairs.sum(1)[:count] - both], axis=1
        )
