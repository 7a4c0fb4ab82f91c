"""Labels in a raster, indexed or coloured."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.warp import reproject, transform_bounds

from landtrace.errors import InputError
from landtrace.labels.base import Codes
from landtrace.legend import BACKGROUND, NODATA, class_key, singular
from landtrace.raster.classes import ClassRaster
from landtrace.raster.grid import Box, Grid
from landtrace.raster.source import Source

ISPRS_COLOURS = {
    0xFFFFFF: "impervious",
    0x0000FF: "building",
    0x00FFFF: "low vegetation",
    0x00FF00: "tree",
    0xFFFF00: "car",
    0xFF0000: "clutter",
}
MAX_UNNAMED_COLOURS = 32


class RasterLabels:
    """`names` say what the values or colours mean, unless Landtrace wrote the raster.

    Other values are background, except that 255, and black among ISPRS's colours, is unknown.
    Labels with no georeferencing, or that are `paired`, lie pixel for pixel on the grid `beneath`.
    """

    def __init__(
        self,
        location: str | Path,
        names: Mapping[int, str] | None,
        *,
        beneath: Grid | None = None,
        paired: bool = False,
    ) -> None:
        with Source(location) as source:
            self.location = location
            self.name = source.name
            self.files = source.files()
            self.grid = source.grid()
            self._raster = ClassRaster(source, names, colours=True)
            if self._raster.classes:
                names = {entry.id: entry.name for entry in self._raster.classes}
            self.named = names is not None
            keys = {v: class_key(n) for v, n in (names or self._guessed_names()).items()}
        self._names = {value: singular(key, keys.values()) for value, key in keys.items()}
        if beneath and (paired or not (self.grid.crs and beneath.crs)):
            self._lay_on(beneath)
        self.ignored: set[int] = set()
        if self._names.items() >= ISPRS_COLOURS.items():
            self.ignored.add(0)
            ids = {name: index for index, name in enumerate(ISPRS_COLOURS.values())}
        else:
            self._fit_two_valued()
            if 0 not in self._names and BACKGROUND not in self._names.values():
                self._names[0] = BACKGROUND
            indexed = not self._raster.coloured and max(self._names) < NODATA
            ids = {name: value for value, name in self._names.items() if indexed and value >= 0}
            self.ignored |= set() if self._raster.coloured else {NODATA} - set(self._names)
        self.classes = {name: ids.get(name) for name in self._names.values()}
        self.origins = dict.fromkeys(self.classes, self.name)

    @property
    def values(self) -> list[int]:
        """The values or colours that have names."""
        return list(self._names)

    def on(self, grid: Grid) -> "_Placed":
        return _Placed(self, grid)

    def close(self) -> None:
        self._raster.source.close()

    def coded(self, box: Box, codes: Codes, shape: tuple[int, int]) -> NDArray[np.uint8]:
        """A box of the raster's own grid, thinned to `shape`."""
        other = codes.get(BACKGROUND, NODATA)
        by_value = {value: codes.get(name, other) for value, name in self._names.items()}
        return self._raster.coded(box, by_value | dict.fromkeys(self.ignored, NODATA), other, shape)

    def _guessed_names(self) -> dict[int, str]:
        values = self._raster.values()
        if not self._raster.coloured:
            return {
                v: f"class_{v}" if v else BACKGROUND
                for v in values
                if v != NODATA or values == [0, NODATA]
            }
        theirs = set(values) & set(ISPRS_COLOURS)
        if len(theirs) >= 2 and theirs & {0xFFFFFF, 0x00FFFF} and len({*values} - theirs) <= 2:
            return ISPRS_COLOURS
        if len(values) > MAX_UNNAMED_COLOURS:
            raise InputError(
                f"{self.name} has {len(values)} colours. Name those that are classes, as in"
                " --classes '#ff0000=building'."
            )
        return {value: f"colour_{value:06x}" if value else BACKGROUND for value in values}

    def _fit_two_valued(self) -> None:
        """Give a class named by a number the colour of a two-colour mask; refuse other colours."""
        numbered = [value for value in self._names if 0 < value <= NODATA]
        if not (self._raster.coloured and numbered):
            return
        with self._raster.source:
            colours = [value for value in self._raster.values() if value]
        if len(self._names.keys() - {0}) == 1 and len(colours) <= 1:  # one class on black
            self._names = {colours[0] if colours else 0xFFFFFF: self._names[numbered[0]]}
        elif numbered != [0x0000FF]:
            raise InputError(
                f"{self.name} is coloured, with {', '.join(f'#{c:06x}' for c in colours[:8])}. Name"
                " its classes by colour, as in --classes '#ff0000=building'."
            )

    def _lay_on(self, beneath: Grid) -> None:
        if self.grid.box != beneath.box:
            raise InputError(
                f"{self.name} is {self.grid.width} by {self.grid.height} pixels, but the raster"
                f" that it belongs to is {beneath.width} by {beneath.height}. They must be the same"
                " size."
            )
        if not (self.grid.crs and beneath.crs):
            self.grid = beneath


class _Placed:
    def __init__(self, labels: RasterLabels, grid: Grid) -> None:
        self._labels = labels
        self._grid = grid
        self.box = _seen_from(labels.grid, grid).clipped(grid.box)

    def read(self, box: Box, codes: Codes) -> NDArray[np.uint8]:
        own = self._labels.grid
        target = self._grid.cropped(box)
        result = np.full(box.shape, NODATA, np.uint8)
        held = _seen_from(target, own).clipped(own.box)
        if held.empty:
            return result
        source = own.cropped(held)
        if (
            own.crs == target.crs
            and held.shape == box.shape
            and (~source.transform * target.transform).almost_equals(Affine.identity(), 1e-4)
        ):
            return self._labels.coded(held, codes, box.shape)
        step = max(1, int(math.sqrt(math.prod(held.shape) / math.prod(box.shape)) / 3))
        height, width = (math.ceil(side / step) for side in held.shape)
        thinned = source.resized((height, width))
        crs = (own.crs, target.crs) if own.crs != target.crs else ("EPSG:3857",) * 2  # any will do
        shift = Affine.translation(0.25, 0.25) if own.crs is None else Affine.identity()
        reproject(
            self._labels.coded(held, codes, (height, width)),
            result,
            src_transform=shift * thinned.transform,  # GDAL takes an identity for no transform
            dst_transform=shift * target.transform,
            src_crs=crs[0],
            dst_crs=crs[1],
            src_nodata=NODATA,
            dst_nodata=NODATA,
        )
        return result


def _seen_from(grid: Grid, other: Grid) -> Box:
    """The box of `other`'s pixels around `grid`."""
    corners = grid.to_map(np.array([[0, 0], [1, 0], [0, 1], [1, 1]], float) * grid.box.shape[::-1])
    if grid.crs != other.crs:
        west, south, east, north = transform_bounds(
            grid.crs, other.crs, *corners.min(0), *corners.max(0)
        )
        corners = np.array([[west, south], [west, north], [east, south], [east, north]])
    if not np.isfinite(corners).all():
        return Box(0, 0, 0, 0)
    pixels = other.to_pixels(corners).round(4)
    (left, top), (right, bottom) = np.floor(pixels.min(0)), np.ceil(pixels.max(0))
    return Box(int(top), int(left), int(bottom), int(right))
