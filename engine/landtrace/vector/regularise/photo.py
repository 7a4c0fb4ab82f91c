"""What the photo's edges say of a building: its direction, and where its walls lie.

A network's blurred blob has lost its direction, and the photo has not.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.core.jit import inlined, kernel
from landtrace.vector.outlines import Floats, Ints
from landtrace.vector.regularise.evidence import Window, interpolate, region_mask
from landtrace.vector.regularise.features import Flags

SURROUNDINGS = 4.0
"""The metres round a building within which edges count for its direction."""
GAUSSIAN = (np.float32(0.0219), np.float32(0.2283), np.float32(0.4996))
DERIVATIVE = (np.float32(0.0685), np.float32(0.3567))
"""Half of a Gaussian of sigma 0.8, and of its derivative, from the outside in."""
TINY = np.float32(1e-4)
MAX_SNAP = 0.5
"""How far an edge may pull a wall, in tolerance pixels."""
LEAST_WALL = 6
"""Shorter walls, in tolerance pixels, have too little edge to go by."""

Bearings = NDArray[np.complex128]
"""Means of exp(4i * angle) over a photo's gradients, weighted by their magnitudes. A quarter of
the phase is a direction, give or take right angles. The size is how well they agree: 0 for none."""


@kernel
def bearings(
    points: Floats, rings: Ints, polygons: Ints, frames: Floats, grey: Window, reach: int
) -> Bearings:
    """Each traced polygon's bearing in its frame, over the polygon and `reach` cells round it."""
    found = np.zeros(len(polygons) - 1, np.complex128)
    for row in range(len(found)):
        own = rings[polygons[row] : polygons[row + 1] + 1]
        near = region_mask(points, own, grey.step, reach)
        _dilate(near, points[own[0] : own[1]], reach)
        found[row] = _mean_orientation(grey, near, frames[row])
    return found


@kernel
def _dilate(mask: Window, shell: Floats, reach: int) -> None:
    """Add squares along the shell. They are close enough together to leave no gap."""
    last_col, last_row = -reach, -reach
    for i in range(len(shell) - 1):
        dx, dy = shell[i + 1, 0] - shell[i, 0], shell[i + 1, 1] - shell[i, 1]
        for k in range(0, int(abs(dx) + abs(dy)), mask.step):
            col = int(shell[i, 0] + k * np.sign(dx) - mask.left) // mask.step
            row = int(shell[i, 1] + k * np.sign(dy) - mask.top) // mask.step
            if 2 * (abs(col - last_col) + abs(row - last_row)) > reach:
                mask.values[row - reach : row + reach, col - reach : col + reach] = 1
                last_col, last_row = col, row


@kernel
def _mean_orientation(grey: Window, near: Window, frame: Floats) -> complex:
    values = grey.values
    top, left = (near.top - grey.top) // grey.step, (near.left - grey.left) // grey.step
    first, last = max(2, left), min(values.shape[1] - 2, left + near.values.shape[1])
    count = max(0, last - first)
    smooth, slope = np.empty(count + 4, np.float32), np.empty(count + 4, np.float32)
    reals, imaginaries = np.zeros(count, np.float32), np.zeros(count, np.float32)
    weights = np.zeros(count, np.float32)
    a, b, c, d = frame.astype(np.float32).ravel()
    for y in range(max(2, top), min(len(values) - 2, top + len(near.values)) if count else 0):
        for i in range(count + 4):
            x = np.uint64(first - 2 + i)
            column = (
                values[y - 2, x],
                values[y - 1, x],
                values[y, x],
                values[y + 1, x],
                values[y + 2, x],
            )
            smooth[i], slope[i] = _smoothed(column), _derived(column)
        wanted = near.values[y - top, first - left :]
        for i in range(count):
            dx = _derived((smooth[i], smooth[i + 1], smooth[i + 2], smooth[i + 3], smooth[i + 4]))
            dy = _smoothed((slope[i], slope[i + 1], slope[i + 2], slope[i + 3], slope[i + 4]))
            # A gradient goes into the frame by the inverse of its transpose, up to scale.
            u, v = d * dx - c * dy, a * dy - b * dx
            square = u * u + v * v + TINY
            cos, sin = (u * u - v * v) / square, (u + u) * v / square
            weight = np.sqrt(square) * np.float32(wanted[i])
            reals[i] += (cos * cos - sin * sin) * weight
            imaginaries[i] += (cos + cos) * sin * weight
            weights[i] += weight
    return complex(reals.sum(), imaginaries.sum()) / max(float(weights.sum()), 1e-30)


@inlined
def _smoothed(values: tuple[Any, ...]) -> Any:
    outer, inner, middle = GAUSSIAN
    return outer * (values[0] + values[4]) + inner * (values[1] + values[3]) + middle * values[2]


@inlined
def _derived(values: tuple[Any, ...]) -> Any:
    outer, inner = DERIVATIVE
    return outer * (values[4] - values[0]) + inner * (values[3] - values[1])


@kernel
def snap_walls(
    points: Floats, rings: Ints, frames: Floats, movable: Flags, grey: Window, limit: float
) -> None:
    """Move each wall of the `movable` rings, in place, up to `limit` towards an edge along it.

    Walls keep their directions. A ring with a shallow or a sharp corner stays as it is.
    """
    for ring in range(len(movable)):
        corners = points[rings[ring] : rings[ring + 1]]
        count = len(corners) - 1
        (a, b), (c, d) = frames[ring, 0], frames[ring, 1]
        area = a * d - b * c
        normals, shifts = np.empty((count, 2)), np.zeros(count)
        for i in range(count if movable[ring] else 0):
            dx, dy = corners[i + 1, 0] - corners[i, 0], corners[i + 1, 1] - corners[i, 1]
            length = math.hypot(a * dx + b * dy, c * dx + d * dy)
            u, v = -(c * dx + d * dy) / length, (a * dx + b * dy) / length
            normals[i, 0], normals[i, 1] = u, v
            if length >= LEAST_WALL:
                step_x, step_y = (d * u - b * v) / area, (a * v - c * u) / area
                pull = _pull(grey, corners[i], corners[i + 1], step_x, step_y, int(length / 2))
                shifts[i] = limit * pull
        moves, sound = np.empty((count, 2)), movable[ring]
        for i in range(count if sound else 0):
            cross = normals[i - 1, 0] * normals[i, 1] - normals[i - 1, 1] * normals[i, 0]
            sound = sound and abs(cross) > 0.7
            u = (shifts[i - 1] * normals[i, 1] - shifts[i] * normals[i - 1, 1]) / cross
            v = (shifts[i] * normals[i - 1, 0] - shifts[i - 1] * normals[i, 0]) / cross
            moves[i, 0], moves[i, 1] = (d * u - b * v) / area, (a * v - c * u) / area
        for i in range(count + 1 if sound else 0):
            corners[i, 0] += moves[i % count, 0]
            corners[i, 1] += moves[i % count, 1]


@kernel
def _pull(grey: Window, start: Floats, end: Floats, dx: float, dy: float, samples: int) -> float:
    """From -1 to 1: on which side of a wall, in steps of (`dx`, `dy`), the contrast lies."""
    behind, ahead = 0.0, 0.0
    for k in range(samples):
        x = start[0] + (end[0] - start[0]) * (k + 0.5) / samples
        y = start[1] + (end[1] - start[1]) * (k + 0.5) / samples
        here = interpolate(grey, x, y)
        behind += abs(here - interpolate(grey, x - 1.5 * dx, y - 1.5 * dy))
        ahead += abs(here - interpolate(grey, x + 1.5 * dx, y + 1.5 * dy))
    return (ahead - behind) / (ahead + behind + 1e-6)
