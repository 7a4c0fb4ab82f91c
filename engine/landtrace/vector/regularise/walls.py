"""Fitting straight walls to a building's traced outline.

The evidence is the middle of every pixel edge. That sequence is cut into walls, and the walls are
turned into corners, at ever lower prices for a wall until the outline stays near the trace.
Lengths here are on the ground, in tolerance pixels.
"""

import math

import numpy as np

from landtrace.core.jit import inlined, kernel
from landtrace.vector.outlines import Floats, Ints
from landtrace.vector.regularise.corners import (
    CIRCLE_VERTICES,
    circle_of,
    corners_of,
    distance,
    rectangle,
    wall_lines,
)
from landtrace.vector.regularise.segments import (
    cut,
    main_direction,
    running_sums,
    tightest_direction,
    without_steps,
)
from landtrace.vector.regularise.smooth import corners_along

WALL_PENALTY = 1.6
SLANT_PENALTY = 1.6
"""What a wall in a direction of its own costs on top."""
MAX_SHIFT = 3.2
"""How far a point may lie from the fitted outline; pixel corners add up to 0.7."""
LOOSE_SCALES = (6.0, 3.5, 2.0, 1.0)
CLOSE_SCALES = (1.0, 0.5, 0.3, 0.15)
"""The factors on a wall's penalty to try in turn, until the outline stays near the trace."""
FINE_SCALES = (0.3, 0.2, 0.1, 0.05)
"""For input coarser than the model, where a house is a few pixels and each one counts."""


@kernel
def fit_rings(
    points: Floats, ring_starts: Ints, frames: Floats, blur: float
) -> tuple[Floats, Ints, Ints]:
    """Fit closed rings. `frames` (rings, 2, 2) turn pixel steps into tolerance pixels.

    If a network drew them, with rounded corners and wavering walls, `blur` is its pixel's size, at
    most 1. Otherwise it is 0, and rings are fitted closely unless they prove to be of that kind.

    Returns the new rings, and 1 for each that was fitted; the others come back unchanged.
    """
    rings, starts = [points[:0]][:0], np.zeros_like(ring_starts)
    fitted = np.zeros(len(ring_starts) - 1, np.int64)
    for index in range(len(fitted)):
        ring = points[ring_starts[index] : ring_starts[index + 1]]
        corners = corners_along(ring)
        (a, b), (c, d) = frames[index, 0], frames[index, 1]
        evidence = _edge_midpoints(corners, a, b, c, d)
        crisp = evidence[:0] if blur else _fit(evidence, 1.0)
        close = FINE_SCALES if blur else CLOSE_SCALES
        for penalty_scale in LOOSE_SCALES if blur > 0.8 or _wavers(crisp) else close:
            outline = crisp if penalty_scale == 1 and len(crisp) else _fit(evidence, penalty_scale)
            if len(outline) >= 3 and _stays_close(evidence, outline):
                ring, fitted[index] = np.empty((len(outline) + 1, 2)), 1
                for i in range(len(ring)):
                    x, y = outline[i % len(outline), 0], outline[i % len(outline), 1]
                    ring[i, 0] = corners[0, 0] + (d * x - b * y) / (a * d - b * c)
                    ring[i, 1] = corners[0, 1] + (a * y - c * x) / (a * d - b * c)
                break
        rings.append(ring)
        starts[index + 1] = starts[index] + len(ring)
    joined = np.empty((starts[-1], 2))
    for index, ring in enumerate(rings):
        for i in range(len(ring)):
            joined[starts[index] + i, 0], joined[starts[index] + i, 1] = ring[i, 0], ring[i, 1]
    return joined, starts, fitted


@kernel
def _edge_midpoints(corners: Ints, a: float, b: float, c: float, d: float) -> Floats:
    """The edges' middles, about one a tolerance pixel, starting at what is surely a corner."""
    size = len(corners)
    count = max(min(size, 12), min(size, round(size * math.sqrt(abs(a * d - b * c)))))
    middles, mean_x, mean_y = np.empty((count, 2)), 0.0, 0.0
    for i in range(count):
        first, last, x, y = i * size // count, (i + 1) * size // count, 0.0, 0.0
        for k in range(first, last):
            x += (corners[k, 0] + corners[k + 1 - size, 0]) / 2 - corners[0, 0]
            y += (corners[k, 1] + corners[k + 1 - size, 1]) / 2 - corners[0, 1]
        middles[i, 0], middles[i, 1] = (
            (a * x + b * y) / (last - first),
            (c * x + d * y) / (last - first),
        )
        mean_x, mean_y = mean_x + middles[i, 0] / count, mean_y + middles[i, 1] / count
    start, farthest = 0, 0.0
    for i in range(count):
        distance = (middles[i - 1, 0] + middles[i, 0] - 2 * mean_x) ** 2
        distance += (middles[i - 1, 1] + middles[i, 1] - 2 * mean_y) ** 2
        if distance > farthest + 1e-6:
            start, farthest = i, distance
    turned = np.empty_like(middles)
    for i in range(count):
        turned[i, 0], turned[i, 1] = middles[i + start - count, 0], middles[i + start - count, 1]
    return turned


@kernel
def _fit(points: Floats, penalty_scale: float) -> Floats:
    """The corners of the best outline. `penalty_scale` scales the penalty of a wall."""
    sums = running_sums(points)
    penalty, slant = (
        penalty_scale * WALL_PENALTY,
        penalty_scale * SLANT_PENALTY * (2 if penalty_scale > 1 else 1),
    )
    cuts, _ = cut(sums, math.nan, penalty, 0.0)
    main = main_direction(sums, cuts) if len(cuts) > 4 else tightest_direction(points)
    cuts, cost = cut(sums, main, penalty, slant)
    circle = circle_of(
        points, cost - 3 * penalty, 5 if penalty_scale == 1 else 12
    )  # blur rounds small houses
    if len(circle):
        return circle
    if len(cuts) < 5 and (len(cuts) < 4 or len(points) < 40 or penalty_scale > 1):
        return rectangle(points, main)
    cuts = without_steps(points, sums, cuts)
    return corners_of(points, cuts, wall_lines(points, sums, cuts, main, slant), penalty_scale > 1)


@kernel
def _wavers(outline: Floats) -> bool:
    """Whether an outline has many short walls at shallow angles, as no builder makes them."""
    count, shallow, length = len(outline), 0, 0.0
    for i in range(count):
        ax, ay = outline[i - 1, 0] - outline[i - 2, 0], outline[i - 1, 1] - outline[i - 2, 1]
        bx, by = outline[i, 0] - outline[i - 1, 0], outline[i, 1] - outline[i - 1, 1]
        shallow += ax * bx + ay * by > 0.5 * math.hypot(ax, ay) * math.hypot(bx, by)
        length += math.hypot(bx, by)
    return (
        count >= 8 and count != CIRCLE_VERTICES and shallow >= 0.4 * count and length < 11 * count
    )


@kernel
def _stays_close(points: Floats, outline: Floats) -> bool:
    """Whether the outline is near all of the points, and the points near all of the outline."""
    side = 0
    for i in range(len(points)):
        side = _near_side(points[i, 0], points[i, 1], outline, side)
        if side < 0:
            return False
    for i in range(len(outline)):
        dx, dy = outline[i, 0] - outline[i - 1, 0], outline[i, 1] - outline[i - 1, 1]
        steps = int(math.hypot(dx, dy)) + 1
        for step in range(steps):
            x, y = outline[i - 1, 0] + dx * step / steps, outline[i - 1, 1] + dy * step / steps
            side = _near_side(x, y, points, side)
            if side < 0:
                return False
    return True


@inlined
def _near_side(x: float, y: float, ring: Floats, start: int) -> int:
    """The first side of a ring, from `start` on, that is within `MAX_SHIFT`; -1 if none is."""
    for side in range(start - len(ring), start):
        if distance(x, y, ring, side - 1 if side > -len(ring) else -1, side) <= MAX_SHIFT**2:
            return side if side >= 0 else side + len(ring)
    return -1
