"""Fitting straight walls to a building's traced outline.

The evidence is the middle of every pixel edge. Dynamic programming cuts that sequence into walls
at the least total of squared residuals and a price for each wall; a wall square to the building's
main direction is cheaper. Each wall is then a least-squares line through all of its points,
which places it to a fraction of a pixel. Lengths here are on the ground, in tolerance pixels.
"""

import math

import numpy as np

from landtrace.vector.kernel import kernel
from landtrace.vector.smooth import Floats, corners_along
from landtrace.vector.trace import Ints

WALL_PRICE = 1.6
SLANT_PRICE = 1.6
"""What a wall in a direction of its own costs on top."""
PIXEL_NOISE = 1 / 12
"""The variance that the grid alone gives a straight wall's points."""
CORNER_REACH = 2.6
"""How far a corner may lie from the trace."""
MAX_SHIFT = 3.2
"""How far a point may lie from the fitted outline; pixel corners add up to 0.7."""
ROUNDED_CORNER = 1.6
"""A cut across a right angle is taken for blur unless it is deeper than this."""
BAND = 0.9999
"""A straight wall's points lie in a band less than a pixel wide."""
LOOSE_PRICES = (6.0, 3.5, 2.0, 1.0)
CLOSE_PRICES = (1.0, 0.5, 0.3, 0.15)
"""The factors on a wall's price to try in turn, until the outline stays near the trace."""
FINE_PRICES = (0.3, 0.2, 0.1, 0.05)
"""For input coarser than the model, where a house is a few pixels and each one counts."""
CIRCLE_VERTICES = 32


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
        evidence = _evidence(corners, a, b, c, d)
        crisp = evidence[:0] if blur else _fit(evidence, 1.0)
        close = FINE_PRICES if blur else CLOSE_PRICES
        for thrift in LOOSE_PRICES if blur > 0.8 or _wavers(crisp) else close:
            outline = crisp if thrift == 1 and len(crisp) else _fit(evidence, thrift)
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
def _evidence(corners: Ints, a: float, b: float, c: float, d: float) -> Floats:
    """The edges' middles, about one a tolerance pixel, starting at what is surely a corner."""
    size = len(corners)
    count = max(min(size, 12), min(size, round(size * math.sqrt(abs(a * d - b * c)))))
    middles, mean_x, mean_y = np.empty((count, 2)), 0.0, 0.0
    for i in range(count):
        first, last, x, y = i * size // count, (i + 1) * size // count, 0.0, 0.0
        for k in range(first, last):
            x += (corners[k, 0] + corners[(k + 1) % size, 0]) / 2 - corners[0, 0]
            y += (corners[k, 1] + corners[(k + 1) % size, 1]) / 2 - corners[0, 1]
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
        turned[i, 0], turned[i, 1] = (
            middles[(i + start) % count, 0],
            middles[(i + start) % count, 1],
        )
    return turned


@kernel
def _fit(points: Floats, thrift: float) -> Floats:
    """The corners of the best outline. `thrift` scales the price of a wall."""
    sums = np.zeros((len(points) + 1, 5))
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        for k, term in enumerate((x, y, x * x, x * y, y * y)):
            sums[i + 1, k] = sums[i, k] + term
    price, slant = thrift * WALL_PRICE, thrift * SLANT_PRICE * (2 if thrift > 1 else 1)
    cuts, _ = _cut(sums, math.nan, price, 0.0)
    main = _main_direction(sums, cuts) if len(cuts) > 4 else _tightest_direction(points)
    cuts, cost = _cut(sums, main, price, slant)
    circle = _circle(points, cost - 3 * price, 5 if thrift == 1 else 12)  # blur rounds small houses
    if len(circle):
        return circle
    if len(cuts) < 5 and (len(cuts) < 4 or len(points) < 40 or thrift > 1):
        return _rectangle(points, main)
    cuts = _without_steps(points, sums, cuts)
    return _corners(points, cuts, _lines(points, sums, cuts, main, slant), thrift > 1)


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
def _scatter(sums: Floats, first: int, last: int) -> tuple[float, float, float]:
    """The spread of points `first` to `last`. Across direction t, their squared residuals are
    total - u cos 2t - v sin 2t; this returns (total, u, v)."""
    x, y, share = sums[last, 0] - sums[first, 0], sums[last, 1] - sums[first, 1], 1 / (last - first)
    xx = sums[last, 2] - sums[first, 2] - x * x * share
    yy = sums[last, 4] - sums[first, 4] - y * y * share
    return (xx + yy) / 2, (xx - yy) / 2, sums[last, 3] - sums[first, 3] - x * y * share


@kernel
def _misfit(residual: float, count: int, price: float) -> float:
    """Fitting closer than the grid's own noise earns little, or a long wall would get steps."""
    noise = count * PIXEL_NOISE
    return (
        residual
        if residual >= noise
        else noise - (noise - residual) * min(0.5, 0.5 * price / noise)
    )


@kernel
def _cut(sums: Floats, main: float, price: float, slant: float) -> tuple[list[int], float]:
    """Where walls begin and end, and their cost. `main` is the main direction, or NaN."""
    count, cos, sin = len(sums) - 1, math.cos(2 * main), math.sin(2 * main)
    costs, previous = np.full(count + 1, np.inf), np.zeros(count + 1, np.int64)
    costs[0] = 0
    for last in range(2, count + 1):
        for first in range(last - 2, -1, -1):
            total, u, v = _scatter(sums, first, last)
            free = total - math.sqrt(u * u + v * v)
            if free > 1.5 * PIXEL_NOISE * (last - first) + 2 * (price + slant):
                break  # a longer wall would fit worse than two
            cost = _misfit(free, last - first, price) + slant
            square = _misfit(total - abs(u * cos + v * sin), last - first, price)
            cost = costs[first] + price + (square if square < cost else cost)
            if cost < costs[last]:
                costs[last], previous[last] = cost, first
    cuts = [count]
    while cuts[-1]:
        cuts.append(previous[cuts[-1]])
    return cuts[::-1], costs[count]


@kernel
def _without_steps(points: Floats, sums: Floats, cuts: list[int]) -> list[int]:
    """Join neighbouring walls that one straight line explains as well as the grid allows."""
    kept = cuts[:1]
    for i in range(1, len(cuts) - 1):
        trim = 2 * (cuts[i + 1] - kept[-1] > 40)  # a long wall's ends may belong to its corners
        total, u, v = _scatter(sums, kept[-1] + trim, cuts[i + 1] - trim)
        joined = points[kept[-1] + trim : cuts[i + 1] - trim]
        noisiness = (total - math.hypot(u, v)) / (PIXEL_NOISE * len(joined))
        straight = noisiness <= 1.02
        if 1.02 < noisiness < 2:  # a wall with two or three steps: look for the band itself
            for tilt in range(-30, 31):
                across = math.atan2(v, u) / 2 + math.pi / 2 + tilt / (40 * len(joined))
                low, high = _extent(joined, across)
                straight |= high - low < 1.05 * BAND
        if not straight or len(kept) + len(cuts) - i <= 5:
            kept.append(cuts[i])
    kept.append(cuts[-1])
    return kept


@kernel
def _main_direction(sums: Floats, cuts: list[int]) -> float:
    """The direction, give or take right angles, that most of the walls' length shares."""
    best, most = 0.0, -1.0
    for wall in range(len(cuts) - 1):
        _, u, v = _scatter(sums, cuts[wall], cuts[wall + 1])
        norm, sum_u, sum_v, length = math.hypot(u, v), 0.0, 0.0, 0.0
        for other in range(len(cuts) - 1):
            _, p, q = _scatter(sums, cuts[other], cuts[other + 1])
            agreement = (u * p + v * q) / (norm * math.sqrt(p * p + q * q))
            if abs(agreement) > 0.97:  # within 7 degrees
                sum_u, sum_v = sum_u + np.sign(agreement) * p, sum_v + np.sign(agreement) * q
                length += math.sqrt(p * p + q * q) ** 0.5
        if length > most:
            best, most = math.atan2(sum_v, sum_u) / 2, length
    return best


@kernel
def _extent(points: Floats, angle: float) -> tuple[float, float]:
    cos, sin, low, high = math.cos(angle), math.sin(angle), np.inf, -np.inf
    for i in range(len(points)):
        along = points[i, 0] * cos + points[i, 1] * sin
        low, high = min(low, along), max(high, along)
    return low, high


@kernel
def _tightest_direction(points: Floats) -> float:
    """For a building too small to show its walls: the direction of the smallest box round it."""
    best, least = 0.0, np.inf
    for step in range(18):
        angle = step * math.pi / 36
        (a, b), (c, d) = _extent(points, angle), _extent(points, angle + math.pi / 2)
        if (b - a) * (d - c) < least:
            best, least = angle, (b - a) * (d - c)
    return best


@kernel
def _area_and_centre(points: Floats) -> tuple[float, float, float]:
    area, x, y = 0.0, 0.0, 0.0
    for i in range(len(points)):
        cross = points[i - 1, 0] * points[i, 1] - points[i, 0] * points[i - 1, 1]
        area += cross / 2
        x += (points[i - 1, 0] + points[i, 0]) * cross / 6
        y += (points[i - 1, 1] + points[i, 1]) * cross / 6
    return area, x / area, y / area


@kernel
def _rectangle(points: Floats, angle: float) -> Floats:
    """The rectangle with the outline's area, centre and proportions."""
    area, x, y = _area_and_centre(points)
    (a, b), (c, d) = _extent(points, angle), _extent(points, angle + math.pi / 2)
    scale = math.sqrt((abs(area) + 0.5) / ((b - a) * (d - c))) / 2  # the middles cut off 0.5
    outline = np.empty((4, 2))
    for i, (u, v) in enumerate(((-1, -1), (1, -1), (1, 1), (-1, 1))):
        along, across = u * (b - a) * scale, v * (d - c) * scale
        outline[i, 0] = x + along * math.cos(angle) - across * math.sin(angle)
        outline[i, 1] = y + along * math.sin(angle) + across * math.cos(angle)
    return outline


@kernel
def _circle(points: Floats, to_beat: float, least_radius: float) -> Floats:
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
def _lines(points: Floats, sums: Floats, cuts: list[int], main: float, slant: float) -> Floats:
    """Each wall's centre and unit direction. Walls that may be square to each other are made so."""
    count = len(cuts) - 1
    lines, settled = np.empty((count, 4)), np.zeros(count, np.bool_)
    cos, sin, seed = math.cos(2 * main), math.sin(2 * main), -1
    while True:
        family, sum_u, sum_v, longest, following = [0][:0], 0.0, 0.0, -1.0, -1
        for wall in range(count):
            if settled[wall]:
                continue
            _, u, v = _scatter(sums, cuts[wall], cuts[wall + 1])
            spread, agreement = math.hypot(u, v), u * cos + v * sin
            across = math.atan2(sin, cos) / 2 + (math.pi / 2 if agreement >= 0 else 0)
            low, high = _extent(points[cuts[wall] : cuts[wall + 1]], across)
            fits = spread - abs(agreement) < (slant if seed < 0 else slant / 2) or high - low < BAND
            if wall == seed or fits:
                family.append(wall)
                sum_u, sum_v = sum_u + np.sign(agreement) * u, sum_v + np.sign(agreement) * v
            elif spread > longest:
                longest, following = spread, wall
        angle = math.atan2(sum_v, sum_u) / 2
        for wall in family:
            first, last = cuts[wall], cuts[wall + 1]
            _, u, v = _scatter(sums, first, last)
            own = angle if u * sum_u + v * sum_v >= 0 else angle + math.pi / 2
            lines[wall, 0] = (sums[last, 0] - sums[first, 0]) / (last - first)
            lines[wall, 1] = (sums[last, 1] - sums[first, 1]) / (last - first)
            lines[wall, 2], lines[wall, 3], settled[wall] = math.cos(own), math.sin(own), True
        if following < 0:
            return lines
        seed = following
        _, u, v = _scatter(sums, cuts[seed], cuts[seed + 1])
        cos, sin = u / longest, v / longest


@kernel
def _crossing(one: Floats, other: Floats) -> tuple[float, float]:
    """Where two lines meet; not finite if they are parallel."""
    along = ((other[0] - one[0]) * other[3] - (other[1] - one[1]) * other[2]) / (
        one[2] * other[3] - one[3] * other[2]
    )
    return one[0] + along * one[2], one[1] + along * one[3]


@kernel
def _distance(x: float, y: float, start: Floats, end: Floats) -> float:
    """From a point to a segment, squared."""
    dx, dy, px, py = end[0] - start[0], end[1] - start[1], x - start[0], y - start[1]
    along = min(1.0, max(0.0, (px * dx + py * dy) / (dx * dx + dy * dy + 1e-12)))
    return float((px - along * dx) ** 2 + (py - along * dy) ** 2)


@kernel
def _corners(points: Floats, cuts: list[int], lines: Floats, loose: bool) -> Floats:
    """Where neighbouring walls meet, or a short step between them where they do not."""
    count = len(lines)
    sharpened = np.zeros(count, np.bool_)
    for wall in range(count):
        before, after = lines[wall - 1], lines[(wall + 1) % count]
        right_angle = abs(before[2] * after[2] + before[3] * after[3]) < 0.3
        if count > 4 and right_angle and not (sharpened[wall - 1] or sharpened[(wall + 1) % count]):
            x, y = _crossing(before, after)
            reach = _distance(x, y, points[cuts[wall]], points[cuts[wall + 1] - 1])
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
        if sharpened[wall - 1] or math.hypot(x - mx, y - my) <= CORNER_REACH:
            outline[used, 0], outline[used, 1], used = x, y, used + 1
        elif math.hypot(feet[0, 0] - feet[1, 0], feet[0, 1] - feet[1, 1]) < 0.5 + loose:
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


@kernel
def _near_side(x: float, y: float, ring: Floats, start: int) -> int:
    """The first side of a ring, from `start` on, that is within `MAX_SHIFT`; -1 if none is."""
    for step in range(len(ring)):
        side = (start + step) % len(ring)
        if _distance(x, y, ring[side - 1], ring[side]) <= MAX_SHIFT**2:
            return side
    return -1
