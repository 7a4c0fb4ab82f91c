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
        tops, lefts = (
            np.unique(np.linspace(0, max(0, side - PATCH), PATCHES_A_SIDE).astype(int)).tolist()
            for side in (height, width)
        )
        boxes = [Box(t, x, t + PATCH, x + PATCH).clipped(self._whole) for t in tops for x in lefts]
        patches = [self._source.read([1], box) for box in boxes]
        textured = sum(p.size for p in patches if np.ptp(np.nan_to_num(p)) > 0)
        return [(box, box.shape) for box in boxes] if textured >= ENOUGH_PIXELS else [self.coarse]

    def values(self, band: int) -> NDArray[Any]:
        """One band's sampled values, flat."""
        return np.concatenate([self._source.read([band], *view).ravel() for view in self.views])
