"""Rasters that tell more about a building than its traced pixels do."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from landtrace.core.jit import inlined, kernel
from landtrace.raster.grid import Box
from landtrace.vector.outlines import Floats, Ints


class Evidence(NamedTuple):
    """Readers of a box of the class raster's grid, which several threads may call at once."""

    photo: Callable[[Box], NDArray[Any]] | None = None
    """The imagery: (bands, H, W) on any scale."""
    network: Callable[[Box], NDArray[np.uint8]] | None = None
    """The confidence, then any outline output: (1 or 2, H, W) from 0 to 255.

    It need only be right on a finished region, and on the pixels next to it.
    """


NO_EVIDENCE = Evidence()


class Window(NamedTuple):
    """A piece of a raster, whose cells are `step` pixels a side from the pixel (`left`, `top`)."""

    values: NDArray[Any]
    left: int
    top: int
    step: int


NO_PLANE = Window(np.zeros((0, 0), np.uint8), 0, 0, 1)


def grey_window(pixels: NDArray[Any], box: Box, step: int) -> Window:
    """The photo's brightness over a box that starts on a multiple of `step`."""
    return Window(_brightness(np.ascontiguousarray(pixels[:3]), step), box.left, box.top, step)


@kernel
def _brightness(pixels: NDArray[Any], step: int) -> NDArray[np.float32]:
    bands, height, width = pixels.shape
    sums = np.zeros((height // step, width // step), np.float32)
    for band in range(bands):
        for y in range(len(sums) * step):
            row, source = sums[y // step], pixels[band, y]
            for shift in range(step):
                for x in range(len(row)):
                    row[x] += source[np.uint64(x * step + shift)]
    return sums


@inlined
def value_at(window: Window, x: int, y: int) -> float:
    """The value of a pixel; 0 outside the window."""
    row, col = y - window.top, x - window.left
    inside = 0 <= row < window.values.shape[0] and 0 <= col < window.values.shape[1]
    return float(window.values[row, col]) if inside else 0.0


@kernel
def interpolate(window: Window, x: float, y: float) -> float:
    """The bilinear value at a point in pixel coordinates; beyond the window, its edge's."""
    values = window.values
    # Whole cells and fractions are taken apart first, so the window's place changes no rounding.
    u, v = x / window.step - 0.5, y / window.step - 0.5
    across, down = u - np.floor(u), v - np.floor(v)
    col = int(np.floor(u)) - window.left // window.step
    row = int(np.floor(v)) - window.top // window.step
    last_row, last_col = values.shape[0] - 1, values.shape[1] - 1
    left, right = min(max(col, 0), last_col), min(max(col + 1, 0), last_col)
    top, bottom = min(max(row, 0), last_row), min(max(row + 1, 0), last_row)
    upper = values[top, left] * (1 - across) + values[top, right] * across
    lower = values[bottom, left] * (1 - across) + values[bottom, right] * across
    return float(upper * (1 - down) + lower * down)


@kernel
def region_mask(points: Floats, rings: Ints, step: int, margin: int) -> Window:
    """A traced polygon as cells of `step` pixels, with `margin` cells round it.

    `rings` has where each of its rings starts in `points`, and where the last ends.
    """
    shell = points[rings[0] : rings[1]]
    left = int(shell[:, 0].min()) // step - margin
    top = int(shell[:, 1].min()) // step - margin
    width = int(shell[:, 0].max()) // step + 1 + margin - left
    height = int(shell[:, 1].max()) // step + 1 + margin - top
    mask = np.zeros((height, width + 1), np.uint8)
    back = step - 1 - step // 2  # a cell is inside if its middle pixel is
    for ring in range(len(rings) - 1):
        for i in range(rings[ring], rings[ring + 1] - 1):
            low, high = min(points[i, 1], points[i + 1, 1]), max(points[i, 1], points[i + 1, 1])
            col = (int(points[i, 0]) + back) // step - left
            for row in range((int(low) + back) // step, (int(high) + back) // step):
                mask[row - top, col] ^= 1
    for row in range(height):
        inside = 0
        for col in range(width + 1):
            inside ^= mask[row, col]
            mask[row, col] = inside
    return Window(mask, left * step, top * step, step)
