"""The network's outline output within one polygon, on grids that are turned to its walls."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.core.jit import inlined, kernel
from landtrace.vector.outlines import Floats
from landtrace.vector.regularise.evidence import Window

OUTSIDE = 0
STRONGEST = 255
ROOTS = np.sqrt(np.arange(256) * STRONGEST).round().clip(1).astype(np.uint8)
"""A stored probability's strength. By its root, a faint line throughout beats a strong patch."""
BITS = 24
ONE = 1 << BITS
"""Positions between pixels are in fixed point, which is quicker."""

Plane = NDArray[np.uint8]
"""Strengths on a polygon, and `OUTSIDE` round it."""


@kernel
def strengths_within(mask: Window, outline: Window) -> Plane:
    inside, values = mask.values, outline.values
    strengths = np.full(inside.shape, OUTSIDE, np.uint8)
    top, left = mask.top - outline.top, mask.left - outline.left
    for y in range(len(strengths)):
        for x in range(strengths.shape[1]):
            if inside[y, x]:
                strengths[y, x] = ROOTS[values[np.uint64(top + y), np.uint64(left + x)]]
    return strengths


@kernel
def turned_grid(
    strengths: Plane, corners: Floats, frame: Floats, angle: float
) -> tuple[Plane, int, int]:
    """The `strengths` on a grid whose rows run at `angle`, and that grid's first cell.

    It spans the polygon's `corners`, and is `OUTSIDE` beyond the polygon.
    """
    cos, sin = math.cos(angle), math.sin(angle)
    a, b = frame[0, 0] * cos + frame[1, 0] * sin, frame[0, 1] * cos + frame[1, 1] * sin
    c, d = frame[1, 0] * cos - frame[0, 0] * sin, frame[1, 1] * cos - frame[0, 1] * sin
    area = a * d - b * c
    us, vs = a * corners[:, 0] + b * corners[:, 1], c * corners[:, 0] + d * corners[:, 1]
    first_u, first_v = math.floor(us.min()) - 1, math.floor(vs.min()) - 1
    rows, cols = math.ceil(vs.max()) + 2 - first_v, math.ceil(us.max()) + 2 - first_u
    # Between its first and last corner, give or take a cell, a row may be inside.
    starts, ends = np.full(rows, cols), np.zeros(rows, np.int64)
    for i in range(len(us) - 1):
        left, right = min(us[i], us[i + 1]) - first_u, max(us[i], us[i + 1]) - first_u
        top, bottom = min(vs[i], vs[i + 1]) - first_v, max(vs[i], vs[i + 1]) - first_v
        for row in range(int(top), int(bottom) + 2):
            starts[row], ends[row] = min(starts[row], int(left)), max(ends[row], int(right) + 2)
    grid = np.full((rows, cols), OUTSIDE, np.uint8)
    height, width = strengths.shape
    x_step, y_step = round(d / area * ONE), round(-c / area * ONE)
    for row in range(rows):
        first_x = round(((d * first_u - b * (row + first_v)) / area - 0.5) * ONE)
        first_y = round(((a * (row + first_v) - c * first_u) / area - 0.5) * ONE)
        for col in range(starts[row], ends[row]):
            x, y = first_x + col * x_step, first_y + col * y_step
            left, top = x >> BITS, y >> BITS
            if 0 <= left < width - 1 and 0 <= top < height - 1:
                around = (
                    np.int64(strengths[np.uint64(top), np.uint64(left)]),
                    np.int64(strengths[np.uint64(top), np.uint64(left + 1)]),
                    np.int64(strengths[np.uint64(top + 1), np.uint64(left)]),
                    np.int64(strengths[np.uint64(top + 1), np.uint64(left + 1)]),
                )
                grid[row, np.uint64(col)] = _between(around, x & ONE - 1, y & ONE - 1)
    return grid, first_u, first_v


@inlined
def _between(around: tuple[Any, ...], x: int, y: int) -> int:
    """Bilinear, over those of four pixels that are inside; `OUTSIDE` if they weigh under half."""
    a, b, c, d = around
    total = _bilinear(a, b, c, d, x, y)
    if min(a, b, c, d) != OUTSIDE:
        return (total + ONE * ONE // 2) >> 2 * BITS
    weights = _bilinear(min(a, 1), min(b, 1), min(c, 1), min(d, 1), x, y)
    return int(total / weights + 0.5) if 2 * weights >= ONE * ONE else OUTSIDE


@inlined
def _bilinear(a: int, b: int, c: int, d: int, x: int, y: int) -> int:
    upper, lower = a * ONE + (b - a) * x, c * ONE + (d - c) * x
    return upper * ONE + (lower - upper) * y


@kernel
def quarter_turned(grid: Plane) -> Plane:
    rows, cols = grid.shape
    turned = np.empty((cols, rows), np.uint8)
    for col in range(cols):
        for row in range(rows):
            turned[col, row] = grid[row, np.uint64(cols - 1 - col)]
    return turned
