"""Many polygons in three flat arrays, which kernels work on without holding the GIL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.core.jit import kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Geometries = NDArray[Any]


@dataclass(frozen=True)
class Outlines:
    """Closed rings of `points` (N, 2). `rings` has where each starts, and where the last ends;
    `polygons` has the same in rings. A polygon's first ring is its shell.
    """

    points: Floats
    rings: Ints
    polygons: Ints

    @classmethod
    def of(cls, geometries: Geometries | Sequence[shapely.Polygon]) -> Self:
        rings, owners = shapely.get_rings(np.asarray(geometries, object), return_index=True)
        return cls(
            shapely.get_coordinates(rings),
            _starts(shapely.get_num_coordinates(rings)),
            _starts(np.bincount(owners, minlength=len(geometries))),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.points for part in parts]),
            _starts(np.concatenate([np.diff(part.rings) for part in parts])),
            _starts(np.concatenate([np.diff(part.polygons) for part in parts])),
        )

    def __len__(self) -> int:
        return len(self.polygons) - 1

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        """The polygons at these indices, or where this mask holds."""
        indices = np.arange(len(self))[rows]
        return type(self)(*_gather(self.points, self.rings, self.polygons, indices))

    def with_rings(self, kept: NDArray[np.bool_]) -> Self:
        """Without the holes that are not `kept`."""
        rings = type(self)(self.points, self.rings, np.arange(len(self.rings)))[kept]
        return type(self)(rings.points, rings.rings, _starts(kept)[self.polygons])

    def geometries(self) -> Geometries:
        if not len(self):
            return np.empty(0, object)
        polygons: Geometries = shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, self.points, (self.rings, self.polygons)
        )
        return polygons

    @property
    def shells(self) -> NDArray[np.bool_]:
        """Which rings are shells."""
        shells = np.zeros(len(self.rings) - 1, bool)
        shells[self.polygons[:-1]] = True
        return shells

    def edges(self) -> Floats:
        """Every ring's edges in order, as (x0, y0, x1, y1)."""
        starts = np.delete(np.arange(len(self.points)), self.rings[1:] - 1)
        return np.hstack([self.points[starts], self.points[starts + 1]])

    def bounds(self) -> Floats:
        """Each polygon's (x0, y0, x1, y1)."""
        starts = self.rings[self.polygons[:-1]]
        extremes = (
            np.minimum.reduceat(self.points, starts),
            np.maximum.reduceat(self.points, starts),
        )
        return np.hstack(extremes)

    def ring_areas(self) -> Floats:
        """Each ring's signed area: positive if it turns from the first axis to the second."""
        return _ring_moments(self.points, self.rings)[:, 0]

    def measures(self) -> tuple[Floats, Floats]:
        """Each polygon's area and centroid."""
        moments = _ring_moments(self.points, self.rings)
        moments *= (np.sign(moments[:, 0]) * np.where(self.shells, 1, -1))[:, None]
        sums = np.add.reduceat(moments, self.polygons[:-1])
        return sums[:, 0], sums[:, 1:] / sums[:, :1]

    def wkb(self) -> tuple[NDArray[np.uint8], Ints]:
        """The polygons as WKB with shells counter-clockwise, and where each one starts."""
        backwards = (self.ring_areas() > 0) != self.shells
        coordinates = np.ascontiguousarray(self.points, "<f8").view(np.uint8)
        return _wkb(coordinates, self.rings, self.polygons, backwards)


def _starts(counts: NDArray[Any]) -> Ints:
    starts = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=starts[1:])
    return starts


@kernel
def _gather(points: Floats, rings: Ints, polygons: Ints, rows: Ints) -> tuple[Floats, Ints, Ints]:
    new_polygons, count = np.zeros(len(rows) + 1, np.int64), 0
    for i, row in enumerate(rows):
        new_polygons[i + 1] = new_polygons[i] + polygons[row + 1] - polygons[row]
        count += rings[polygons[row + 1]] - rings[polygons[row]]
    new_points, new_rings = np.empty((count, 2)), np.zeros(new_polygons[-1] + 1, np.int64)
    done, used = 0, 0
    for row in rows:
        for ring in range(polygons[row], polygons[row + 1]):
            for i in range(rings[ring], rings[ring + 1]):
                new_points[used, 0], new_points[used, 1] = points[i, 0], points[i, 1]
                used += 1
            done += 1
            new_rings[done] = used
    return new_points, new_rings, new_polygons


@kernel
def _ring_moments(points: Floats, rings: Ints) -> Floats:
    """Each ring's signed area, and that times its centroid's x and y."""
    moments = np.empty((len(rings) - 1, 3))
    for ring in range(len(moments)):
        left, top, area, x, y = points[rings[ring], 0], points[rings[ring], 1], 0.0, 0.0, 0.0
        for i in range(rings[ring], rings[ring + 1] - 1):
            ax, ay = points[i, 0] - left, points[i, 1] - top
            bx, by = points[i + 1, 0] - left, points[i + 1, 1] - top
            cross = ax * by - bx * ay
            area, x, y = area + cross / 2, x + (ax + bx) * cross, y + (ay + by) * cross
        moments[ring, 0] = area
        moments[ring, 1], moments[ring, 2] = x / 6 + left * area, y / 6 + top * area
    return moments


@kernel
def _wkb(
    coordinates: NDArray[np.uint8], rings: Ints, polygons: Ints, backwards: NDArray[np.bool_]
) -> tuple[NDArray[np.uint8], Ints]:
    starts = np.empty_like(polygons)
    for row in range(len(polygons)):
        starts[row] = 9 * row + 4 * polygons[row] + 16 * rings[polygons[row]]
    wkb = np.zeros(starts[-1], np.uint8)
    for row in range(len(polygons) - 1):
        at = starts[row] + 9
        wkb[at - 9], wkb[at - 8] = 1, 3  # little-endian; a polygon
        _put_count(wkb, at - 4, polygons[row + 1] - polygons[row])
        for ring in range(polygons[row], polygons[row + 1]):
            first, end = rings[ring], rings[ring + 1]
            _put_count(wkb, at, end - first)
            at += 4
            for i in range(first, end):
                point = np.uint64(first + end - 1 - i if backwards[ring] else i)
                for byte in range(16):
                    wkb[np.uint64(at + byte)] = coordinates[point, byte]
                at += 16
    return wkb, starts


@kernel
def _put_count(wkb: NDArray[np.uint8], at: int, count: int) -> None:
    for byte in range(4):
        wkb[at + byte] = count >> 8 * byte & 255
