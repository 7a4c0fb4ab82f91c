"""From a building's walls to its corners.

Each wall is a least-squares line through all of its points, which places it to a fraction of a
pixel. Lengths are in tolerance pixels.
"""

import math

import numpy as np

from landtrace.core.jit import inlined, kernel
from landtrace.vector.outlines import Floats
from landtrace.vector.regularise.segments import BAND, PIXEL_NOISE, extent, scatter

CORNER_REACH = 2.6
"""How far a corner may lie from the trace."""
ROUNDED_CORNER = 1.6
"""A cut across a right angle is taken for blur unless it is deeper than this."""
CIRCLE_VERTICES = 32


@kernel
def wall_lines(
    points: Floats, sums: Floats, cuts: list[int], main: float, slant: float, prior: float
) -> Floats:
    """Each wall's centre and unit direction. Walls that may be square to each other are made so.

    The `main` direction itself weighs in as a wall whose points have the spread `prior`.
    """
    count = len(cuts) - 1
    lines, settled = np.empty((count, 4)), np.zeros(count, np.bool_)
    cos, sin, seed = math.cos(2 * main), math.sin(2 * main), -1
    while True:
        family = [0 for _ in range(0)]
        sum_u, sum_v = (prior * cos, prior * sin) if seed < 0 else (0.0, 0.0)
        longest, following = -1.0, -1
        for wall in range(count):
            if settled[wall]:
                continue
            _, u, v = scatter(sums, cuts[wall], cuts[wall + 1])
            spread, agreement = math.hypot(u, v), u * cos + v * sin
            across = math.atan2(sin, cos) / 2 + (math.pi / 2 if agreement >= 0 else 0)
            low, high = extent(points[cuts[wall] : cuts[wall + 1]], across)
            fits = spread - abs(agreement) < (slant if seed < 0 else slant / 2) or high - low < BAND
            if wall == seed or fits:
                family.append(wall)
                sum_u, sum_v = sum_u + np.sign(agreement) * u, sum_v + np.sign(agreement) * v
            elif spread > longest:
                longest, following = spread, wall
        angle = math.atan2(sum_v, sum_u) / 2
        for wall in family:
            first, last = cuts[wall], cuts[wall + 1]
            _, u, v = scatter(sums, first, last)
            own = angle if u * sum_u + v * sum_v >= 0 else angle + math.pi / 2
            lines[wall, 0] = (sums[0, last] - sums[0, first]) / (last - first)
            lines[wall, 1] = (sums[1, last] - sums[1, first]) / (last - first)
            lines[wall, 2], lines[wall, 3], settled[wall] = math.cos(own), math.sin(own), True
        if following < 0:
            return lines
        seed = following
        _, u, v = scatter(sums, cuts[seed], cuts[seed + 1])
        cos, sin = u / longest, v / longest


@kernel
def corners_of(points: Floats, cuts: list[int], lines: Floats, loose: bool, square: bool) -> Floats:
    """Where neighbouring walls meet, or a short step between them where they do not."""
    count = len(lines)
    sharpened = np.zeros(count, np.bool_)
    for wall in range(count):
        before, after = lines[wall - 1], lines[(wall + 1) % count]
        right_angle = abs(before[2] * after[2] + before[3] * after[3]) < 0.3
        if (
            count > 4
            and right_angle
            and not square
            and not (sharpened[wall - 1] or sharpened[(wall + 1) % count])
        ):
            x, y = _crossing(before, after)
            reach = distance(x, y, points, cuts[wall], cuts[wall + 1] - 1)
            short = cuts[wall + 1] - cuts[wall] < 12
            sharpened[wall] = short and reach < (CORNER_REACH if loose else ROUNDED_CORNER) ** 2
    outline, used = np.empty((2 * count, 2)), 0
    for wall in range(count):
        if sharpened[wall]:
            continue
        one, other = lines[wall - 1 - sharpened[wall - 1]], lines[wall]
        x, y = _crossing(one, other)
        end, start = points[cuts[wall] - 1], points[cuts[wall]]
        mx, my = (end[0] + start[0]) / 2, (end[1] + start[1]) / 2
        feet = np.empty((2, 2))
        for i, line in enumerate((one, other)):
            along = (mx - line[0]) * line[2] + (my - line[1]) * line[3]
            feet[i, 0], feet[i, 1] = line[0] + along * line[2], line[1] + along * line[3]
        at_right_angles = abs(one[2] * other[2] + one[3] * other[3]) < 1e-6
        step = math.hypot(feet[0, 0] - feet[1, 0], feet[0, 1] - feet[1, 1])
        near = math.hypot(x - mx, y - my) <= CORNER_REACH
        if near or sharpened[wall - 1] or (at_right_angles and (square or loose)):
            outline[used, 0], outline[used, 1], used = x, y, used + 1
        elif step < 0.5 + loose and not square:
            outline[used, 0], outline[used, 1] = (
                (feet[0, 0] + feet[1, 0]) / 2,
                (feet[0, 1] + feet[1, 1]) / 2,
            )
            used += 1
        else:
            for i in range(2):
                outline[used, 0], outline[used, 1], used = feet[i, 0], feet[i, 1], used + 1
    return outline[:used]


@kernel
def _crossing(one: Floats, other: Floats) -> tuple[float, float]:
    """Where two lines meet; not finite if they are parallel."""
    along = ((other[0] - one[0]) * other[3] - (other[1] - one[1]) * other[2]) / (
        one[2] * other[3] - one[3] * other[2]
    )
    return one[0] + along * one[2], one[1] + along * one[3]


@inlined
def distance(x: float, y: float, points: Floats, start: int, end: int) -> float:
    """From a point to the segment between two of `points`, squared."""
    dx, dy = points[end, 0] - points[start, 0], points[end, 1] - points[start, 1]
    px, py = x - points[start, 0], y - points[start, 1]
    along = min(1.0, max(0.0, (px * dx + py * dy) / (dx * dx + dy * dy + 1e-12)))
    return float((px - along * dx) ** 2 + (py - along * dy) ** 2)


@kernel
def rectangle(points: Floats, angle: float) -> Floats:
    """The rectangle with the outline's area, centre and proportions."""
    area, x, y = _area_and_centre(points)
    (a, b), (c, d) = extent(points, angle), extent(points, angle + math.pi / 2)
    scale = math.sqrt((abs(area) + 0.5) / ((b - a) * (d - c))) / 2  # the middles cut off 0.5
    outline = np.empty((4, 2))
    for i, (u, v) in enumerate(((-1, -1), (1, -1), (1, 1), (-1, 1))):
        along, across = u * (b - a) * scale, v * (d - c) * scale
        outline[i, 0] = x + along * math.cos(angle) - across * math.sin(angle)
        outline[i, 1] = y + along * math.sin(angle) + across * math.cos(angle)
    return outline


@kernel
def circle_of(points: Floats, to_beat: float, least_radius: float) -> Floats:
    """The circle of the outline's area and centre, if it is round and costs less than walls."""
    area, x, y = _area_and_centre(points)
    radius, residual = math.sqrt((abs(area) + 0.5) / math.pi), 0.0
    for i in range(len(points)):
        residual += (math.sqrt((points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2) - radius) ** 2
    is_round = radius >= least_radius and max(residual, len(points) * PIXEL_NOISE) < to_beat
    outline = np.empty((CIRCLE_VERTICES if is_round else 0, 2))
    for i in range(len(outline)):
        angle = 2 * math.pi * i / CIRCLE_VERTICES
        outline[i, 0] = x + 1.0032 * radius * math.cos(angle)  # the chords lie inside
        outline[i, 1] = y + 1.0032 * radius * math.sin(angle)
    return outline


@kernel
def _area_and_centre(points: Floats) -> tuple[float, float, float]:
    area, x, y = 0.0, 0.0, 0.0
    for i in range(len(points)):
        cross = points[i - 1, 0] * points[i, 1] - points[i, 0] * points[i - 1, 1]
        area += cross / 2
        x += (points[i - 1, 0] + points[i, 0]) * cross / 6
        y += (points[i - 1, 1] + points[i, 1]) * cross / 6
    return area, x / area, y / area
