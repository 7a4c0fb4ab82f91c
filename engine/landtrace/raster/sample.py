"""Fixed samples of a raster, from which whatever concerns the whole file is decided."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.grid import Box
from landtrace.raster.source import Source

COARSE_PIXELS = 2**21
PATCH = 48
PATCHES_A_SIDE = 10
GLANCED_A_SIDE = 3
ENOUGH_PIXELS = 4096

View = tuple[Box, tuple[int, int]]
"""A box, and the shape that it is thinned to."""


class Sample:
    """Where to look in a raster. It never depends on the area of interest."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._whole = Box(0, 0, *source.dataset.shape)

    @property
    def coarse(self) -> View:
        """The whole raster, thinned. Without overviews, reading it decodes most of the file."""
        height, width = self._whole.shape
        step = max(1.0, math.sqrt(height * width / COARSE_PIXELS))
        return self._whole, (math.ceil(height / step), math.ceil(width / step))

    @cached_property
    def views(self) -> list[View]:
        """A lattice of small patches, or the coarse view if those show next to nothing."""
        height, width = self._whole.shape
        if height * width <= COARSE_PIXELS:
            return [self.coarse]
        boxes = self._lattice(np.linspace(0, 1, PATCHES_A_SIDE))
        patches = [self._source.read([1], box) for box in boxes]
        textured = sum(p.size for p in patches if np.ptp(np.nan_to_num(p)) > 0)
        return [(box, box.shape) for box in boxes] if textured >= ENOUGH_PIXELS else [self.coarse]

    @property
    def glance(self) -> list[View]:
        """A few patches, which cost next to nothing to read."""
        shares = (np.arange(GLANCED_A_SIDE) + 0.5) / GLANCED_A_SIDE
        return [(box, box.shape) for box in self._lattice(shares, 2 * PATCH)]

    def values(self, band: int) -> NDArray[Any]:
        """One band's sampled values, flat."""
        return np.concatenate([self._source.read([band], *view).ravel() for view in self.views])

    def _lattice(self, shares: NDArray[Any], size: int = PATCH) -> list[Box]:
        """Square patches at these shares of the way down and across."""
        tops, lefts = (
            np.unique((shares * max(0, side - size)).astype(int)).tolist()
            for side in self._whole.shape
        )
        boxes = (Box(top, left, top + size, left + size) for top in tops for left in lefts)
        return [box.clipped(self._whole) for box in boxes]
