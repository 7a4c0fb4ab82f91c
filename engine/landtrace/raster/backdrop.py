"""A photo read on another raster's grid, to see its edges."""

from typing import Any

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.enums import Resampling
from rasterio.transform import array_bounds
from rasterio.warp import reproject, transform_bounds

from landtrace.errors import InputError
from landtrace.raster.grid import Box, Grid
from landtrace.raster.source import Source


class Backdrop:
    """Up to three bands of `source`, on any scale, warped to `grid`."""

    def __init__(self, source: Source, grid: Grid) -> None:
        self._source = source
        self._grid = grid
        self._bands = list(source.dataset.indexes[:3])
        own = source.grid()
        placed = bool(own.crs and grid.crs)
        same_place = own.crs == grid.crs and own.transform.almost_equals(grid.transform, 1e-9)
        self._aligned = own.box == grid.box and (same_place or not placed)
        if not (self._aligned or (placed and _overlap(own, grid))):
            raise InputError(
                f"--imagery {source.name} does not lie on the class raster. Give the photo that it"
                " was made from, and check the CRS of both."
            )

    def read(self, box: Box) -> NDArray[Any]:
        """The pixels (bands, H, W) of a box of the grid, as bytes or float32."""
        if self._aligned:
            pixels = self._source.read(self._bands, box)
        else:
            pixels = np.zeros((len(self._bands), *box.shape), np.float32)
            reproject(
                rasterio.band(self._source.dataset, self._bands),
                pixels,
                dst_transform=self._grid.cropped(box).transform,
                dst_crs=self._grid.crs,
                resampling=Resampling.bilinear,
            )
        return pixels if pixels.dtype == np.uint8 else np.nan_to_num(pixels.astype(np.float32))


def _overlap(one: Grid, other: Grid) -> bool:
    own, its = (array_bounds(*grid.box.shape, grid.transform) for grid in (one, other))
    moved = transform_bounds(one.crs, other.crs, *own)
    return bool(np.isfinite(moved).all() and shapely.box(*moved).intersects(shapely.box(*its)))
