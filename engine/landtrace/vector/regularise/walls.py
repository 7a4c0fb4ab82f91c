"""Fitting straight walls to a building's traced outline.

The points to fit are the middles of its pixel edges. That sequence is cut into walls, and the walls
are turned into corners, at ever lower penalties for a wall until the outline stays near the trace.
Lengths here are on the ground, in tolerance pixels.
"""

import cmath
import math
from typing import NamedTuple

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
from landtrace.vector.regularise.evidence import Window, value_at
from landtrace.vector.regularise.photo import Bearings
from landtrace.vector.regularise.segments import (
    cut,
    main_direction,
    running_sums,
    tightest_direction,
    without_steps,
)
from landtrace.vector.regularise.smooth import corners_along

UNFITTED, FITTED, MOVABLE = range(3)
WALL_PENALTY = 1.6
SLANT_PENALTY = 1.6
"""What a wall in a direction of its own costs on top."""
BLURRED_SCALE = 10.0
"""The factor on both penalties for a network's outlines, with their wavering walls. It is less
for input that is coarser than the model, where a house is a few pixels and each one counts."""
BLURRED_SLANT = 4.0
"""A further factor on slanting, which in a network's outlines is mostly a rounded corner."""
BEARING_TRUST = 10.0
"""By how many walls' penalties the outline's own direction must beat the photo's."""
BEARING_SPREAD = 3000.0
"""The photo's direction weighs as much as a wall of about 40 pixels."""
ANGULAR = 0.18
"""A building whose edges in the photo agree so well on a direction is not round."""


class Style(NamedTuple):
    """How to fit."""

    blur: float
    """If a network drew the regions, with rounded corners and wavering walls, its pixel's size, at
    most 1. Otherwise 0, and rings are fitted closely unless they prove to be of that kind."""
    max_shift: float
    """How far the middle of a pixel edge may lie from the fitted outline."""
    margin: float
    """How much nearer than that an outline must be for its walls to move afterwards."""
    square: bool
    """Whether every corner must be a right angle."""


@kernel
def fit_rings(
    points: Floats,
    ring_starts: Ints,
    frames: Floats,
    bearings: Bearings,
    confidence: Window,
    style: Style,
) -> tuple[Floats, Ints, Ints]:
    """Fit closed rings. `frames` (rings, 2, 2) turn pixel steps into tolerance pixels.

    `bearings` are the rings' directions by the photo. The network's `confidence` places
    each pixel edge to a fraction of a pixel.

    Returns the new rings, and for each whether it is `UNFITTED` and unchanged, `FITTED`, or
    `MOVABLE` too.
    """
    rings = [points for _ in range(0)]
    starts = np.zeros_like(ring_starts)
    fitted = np.zeros(len(ring_starts) - 1, np.int64)
    unknown = Window(confidence.values[:0], 0, 0, 1)
    for index in range(len(fitted)):
        ring = points[ring_starts[index] : ring_starts[index + 1]]
        corners = corners_along(ring)
        trace = _edge_midpoints(corners, frames[index], unknown)
        contour = trace
        if confidence.values.size:
            contour = _edge_midpoints(corners, frames[index], confidence)
        outline = _best_fit(trace, contour, bearings[index], style)
        if len(outline):
            (a, b), (c, d) = frames[index, 0], frames[index, 1]
            ring = np.empty((len(outline) + 1, 2))
            movable = style.margin and _stays_close(trace, outline, style.max_shift - style.margin)
            fitted[index] = MOVABLE if movable else FITTED
            for i in range(len(ring)):
                x, y = outline[i % len(outline), 0], outline[i % len(outline), 1]
                ring[i, 0] = corners[0, 0] + (d * x - b * y) / (a * d - b * c)
                ring[i, 1] = corners[0, 1] + (a * y - c * x) / (a * d - b * c)
        rings.append(ring)
        starts[index + 1] = starts[index] + len(ring)
    joined = np.empty((starts[-1], 2))
    for index, ring in enumerate(rings):
        for i in range(len(ring)):
            joined[starts[index] + i, 0], joined[starts[index] + i, 1] = ring[i, 0], ring[i, 1]
    return joined, starts, fitted


@kernel
def _best_fit(trace: Floats, contour: Floats, bearing: complex, style: Style) -> Floats:
    """The simplest fit to the `contour` that stays near the `trace`; empty if none does."""
    scale, blurred = 1.0, style.blur > 0
    if blurred:
        scale = BLURRED_SCALE * style.blur
    else:
        crisp = _fit(contour, bearing, scale, False, style)
        blurred = _wavers(crisp)
        if blurred:
            scale = BLURRED_SCALE
        elif len(crisp) >= 3 and _stays_close(trace, crisp, style.max_shift):
            return crisp
        else:
            scale = 0.5
    while scale > 0.02:
        outline = _fit(contour, bearing, scale, blurred, style)
        if len(outline) >= 3 and _stays_close(trace, outline, style.max_shift):
            return outline
        scale *= 0.55
    return trace[:0]


@kernel
def _edge_midpoints(corners: Ints, frame: Floats, confidence: Window) -> Floats:
    """The edges' middles, about one a tolerance pixel, starting at what is surely a corner."""
    (a, b), (c, d) = frame[0], frame[1]
    size = len(corners)
    count = max(min(size, 12), min(size, round(size * math.sqrt(abs(a * d - b * c)))))
    middles, mean_x, mean_y = np.empty((count, 2)), 0.0, 0.0
    for i in range(count):
        first, last, x, y = i * size // count, (i + 1) * size // count, 0.0, 0.0
        for k in range(first, last):
            x0, y0 = corners[k, 0], corners[k, 1]
            x1, y1 = corners[k + 1 - size, 0], corners[k + 1 - size, 1]
            shift = _crossing_shift(confidence, min(x0, x1), min(y0, y1), x0 == x1)
            x += (x0 + x1) / 2 - corners[0, 0] + (shift if x0 == x1 else 0.0)
            y += (y0 + y1) / 2 - corners[0, 1] + (0.0 if x0 == x1 else shift)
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


@inlined
def _crossing_shift(confidence: Window, x: int, y: int, vertical: bool) -> float:
    """From the edge before a pixel to where the two pixels' classes are equally likely."""
    after = value_at(confidence, x, y)
    before = value_at(confidence, x - 1, y) if vertical else value_at(confidence, x, y - 1)
    if not (before and after):
        return 0.0
    before, after = max(before - 127, 1.0), max(after - 127, 1.0)
    return before / (before + after) - 0.5


@kernel
def _fit(points: Floats, bearing: complex, scale: float, blurred: bool, style: Style) -> Floats:
    """The corners of the best outline. `scale` multiplies the penalty of a wall."""
    sums = running_sums(points)
    penalty = scale * WALL_PENALTY
    slant = scale * SLANT_PENALTY * (BLURRED_SLANT if blurred else 1)
    main, cuts, cost, prior = _direction(points, sums, bearing, penalty, slant, style.square)
    if not style.square and abs(bearing) < ANGULAR:
        least_radius = 5 if scale == 1 and not blurred else 12  # blur rounds small houses
        circle = circle_of(points, cost - 3 * penalty, least_radius)
        if len(circle):
            return circle
    if len(cuts) < 5 and (len(cuts) < 4 or len(points) < 40 or blurred or style.square):
        return rectangle(points, main)
    if not style.square:
        cuts = without_steps(points, sums, cuts)
    lines = wall_lines(points, sums, cuts, main, math.inf if style.square else slant, prior)
    return corners_of(points, cuts, lines, blurred and scale > 1, style.square)


@kernel
def _direction(
    points: Floats, sums: Floats, bearing: complex, penalty: float, slant: float, square: bool
) -> tuple[float, list[int], float, float]:
    """The main direction, the cuts and their cost along it, and its weight as a prior.

    It is the photo's `bearing`, unless the outline's own fits far better.
    """
    angle = cmath.phase(bearing) / 4
    its_cuts, its_cost = [0], math.inf
    if bearing != 0:
        its_cuts, its_cost = cut(sums, angle, penalty, slant, square)
        unbeatable = its_cost < (BEARING_TRUST + len(its_cuts) - 1) * penalty
        if unbeatable and not len(circle_of(points, its_cost - 3 * penalty, 5)):
            return angle, its_cuts, its_cost, BEARING_SPREAD
    cuts, _ = cut(sums, math.nan, penalty, 0.0, False)
    main = main_direction(sums, cuts) if len(cuts) > 4 else tightest_direction(points)
    cuts, cost = cut(sums, main, penalty, slant, square)
    if its_cost < cost + BEARING_TRUST * penalty:
        return angle, its_cuts, cost, BEARING_SPREAD
    return main, cuts, cost, 0.0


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
def _stays_close(points: Floats, outline: Floats, limit: float) -> bool:
    """Whether the outline is near all of the points, and the points near all of the outline."""
    side = 0
    for i in range(len(points)):
        side = _near_side(points[i, 0], points[i, 1], outline, side, limit)
        if side < 0:
            return False
    for i in range(len(outline)):
        dx, dy = outline[i, 0] - outline[i - 1, 0], outline[i, 1] - outline[i - 1, 1]
        steps = int(math.hypot(dx, dy)) + 1
        for step in range(steps):
            x, y = outline[i - 1, 0] + dx * step / steps, outline[i - 1, 1] + dy * step / steps
            side = _near_side(x, y, points, side, limit)
            if side < 0:
                return False
    return True


@inlined
def _near_side(x: float, y: float, ring: Floats, start: int, limit: float) -> int:
    """The first side of a ring, from `start` on, that is within `limit`; -1 if none is."""
    for side in range(start - len(ring), start):
        if distance(x, y, ring, side - 1 if side > -len(ring) else -1, side) <= limit**2:
            return side if side >= 0 else side + len(ring)
    return -1
