"""Pixel grids, and how large their pixels are on the ground."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyproj
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from rasterio.crs import CRS
from rasterio.windows import Window


class Box(NamedTuple):
    """A rectangle of pixels; `bottom` and `right` lie just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, boxes: Sequence["Box"]) -> "Box":
        tops, lefts, bottoms, rights = zip(*boxes, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def empty(self) -> bool:
        return min(self.shape) <= 0

    @property
    def window(self) -> Window:
        return Window(self.left, self.top, self.right - self.left, self.bottom - self.top)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def clipped(self, other: "Box") -> "Box":
        """The intersection. If the boxes do not meet it is `empty`, and may be inverted."""
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def aligned(self, height: int, width: int) -> "Box":
        """Grown to whole cells of this size."""
        top, left, bottom, right = self
        return Box(
            top - top % height,
            left - left % width,
            bottom + -bottom % height,
            right + -right % width,
        )

    def relative_to(self, outer: "Box") -> "Box":
        top, left = outer[:2]
        return Box(self.top - top, self.left - left, self.bottom - top, self.right - left)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """This box's rows and columns in an array that covers `outer`."""
        return self.relative_to(outer).slices

    def split(self, height: int, width: int) -> Iterator["Box"]:
        """Pieces of at most this size, row by row."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, left, top + height, left + width).clipped(self)

    def squares(self, touching: "Box", side: int) -> Iterator["Box"]:
        """The pieces of `split(side, side)` that another box touches, for a box at the origin."""
        return touching.clipped(self).aligned(side, side).clipped(self).split(side, side)


@dataclass(frozen=True)
class Grid:
    """Where a raster's pixels lie. `pixel_size`, in metres, overrules the georeferencing."""

    height: int
    width: int
    transform: Affine
    crs: CRS | None
    pixel_size: float | None = None

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    def cropped(self, box: Box) -> "Grid":
        transform = self.transform * Affine.translation(box.left, box.top)
        return Grid(*box.shape, transform, self.crs, self.pixel_size)

    def resized(self, shape: tuple[int, int]) -> "Grid":
        """The same ground in another number of pixels."""
        scale = Affine.scale(self.width / shape[1], self.height / shape[0])
        size = self.pixel_size and self.pixel_size * scale.a
        return Grid(*shape, self.transform * scale, self.crs, size)

    def to_map(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Pixel coordinates (N, 2), as column and row, to the CRS's."""
        return _transformed(points, self.transform)

    def to_pixels(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """The inverse of `to_map`."""
        return _transformed(points, ~self.transform)

    def ground_steps(self, points: ArrayLike) -> NDArray[np.float64]:
        """Metres [east, north] per [column, row] at each pixel position: (N, 2, 2).

        NaN where the ground size is unknown, or the position is not on the Earth.
        """
        at = np.asarray(points, dtype=np.float64).reshape(-1, 2)
        if self.crs is None:
            return np.tile(np.diag([1.0, -1.0]) * (self.pixel_size or np.nan), (len(at), 1, 1))
        a, b, _, d, e, _ = self.transform[:6]
        in_units = np.array([[a, b], [d, e]])
        if self.pixel_size:  # the transform still tells which way the pixels run
            return np.tile(in_units / np.hypot(*in_units) * self.pixel_size, (len(at), 1, 1))
        if self._geodesy is None:  # a site grid
            return np.tile(in_units * self.crs.units_factor[1], (len(at), 1, 1))
        to_degrees, ellipsoid = self._geodesy
        here, *neighbours = (
            to_degrees.transform(*self.to_map(at + step).T) for step in ((0, 0), (1, 0), (0, 1))
        )
        steps = []
        for neighbour in neighbours:
            azimuth, _, metres = ellipsoid.inv(*here, *neighbour)
            angle = np.radians(azimuth)
            steps.append(np.stack([metres * np.sin(angle), metres * np.cos(angle)], axis=1))
        return np.stack(steps, axis=2)

    @cached_property
    def centre_steps(self) -> NDArray[np.float64]:
        """`ground_steps` in the middle of the grid: (2, 2)."""
        steps: NDArray[np.float64] = self.ground_steps([self.width / 2, self.height / 2])[0]
        return steps

    @property
    def ground_size(self) -> tuple[float, float]:
        """A central pixel's height and width in metres, or NaN."""
        width, height = np.hypot(*self.centre_steps)
        return float(height), float(width)

    @cached_property
    def _geodesy(self) -> tuple[pyproj.Transformer, pyproj.Geod] | None:
        crs = pyproj.CRS.from_user_input(self.crs)
        ellipsoid = crs.get_geod()
        if ellipsoid is None:
            return None
        # The CRS's own datum needs no shift grid; a fresh geographic CRS turns grads into degrees.
        degrees = pyproj.crs.GeographicCRS(datum=(crs.geodetic_crs or crs).datum)
        return pyproj.Transformer.from_crs(crs, degrees, always_xy=True), ellipsoid


def _transformed(points: NDArray[np.float64], t: Affine) -> NDArray[np.float64]:
    # Not a matrix product, whose rounding would depend on a point's place in the array.
    x, y = points[:, 0], points[:, 1]
    return np.stack([x * t.a + y * t.b + t.c, x * t.d + y * t.e + t.f], axis=1)
