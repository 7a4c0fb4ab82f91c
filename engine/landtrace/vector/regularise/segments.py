"""Cutting the points along a building's outline into straight walls.

Dynamic programming finds the least total of squared residuals and a penalty for each wall; a wall
square to the building's main direction is cheaper. Lengths are in tolerance pixels.
"""

import math

import numpy as np

from landtrace.core.jit import inlined, kernel
from landtrace.vector.outlines import Floats

Moments = tuple[float, float, float, float, float]

LANES = 16
COARSE_PENALTY, COARSE_POINTS = 4.0, 64
"""From these on, walls come out long, so it is enough to cut at every other point."""
UNREACHED = 2**63 - 1
PIXEL_NOISE = 1 / 12
"""The variance that the grid alone gives a straight wall's points."""
BAND = 0.9999
"""A straight wall's points lie in a band less than a pixel wide."""


@kernel
def running_sums(points: Floats) -> Floats:
    """The sums of x, y, xx, xy and yy over the points before each index: (5, points + 1)."""
    sums = np.zeros((5, len(points) + 1))
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        for k, term in enumerate((x, y, x * x, x * y, y * y)):
            sums[k, i + 1] = sums[k, i] + term
    return sums


@inlined
def scatter(sums: Floats, first: int, last: int) -> tuple[float, float, float]:
    """The spread of points `first` to `last`. Across direction t, their squared residuals are
    total - u cos 2t - v sin 2t; this returns (total, u, v)."""
    return _spread(_between(sums, first, last), 1 / (last - first))


@inlined
def _between(sums: Floats, first: int, last: int) -> Moments:
    i, k = np.uint64(first), np.uint64(last)  # unsigned, or Numba would check for wrapping
    return (
        sums[0, k] - sums[0, i],
        sums[1, k] - sums[1, i],
        sums[2, k] - sums[2, i],
        sums[3, k] - sums[3, i],
        sums[4, k] - sums[4, i],
    )


@kernel
def _spread(moments: Moments, share: float) -> tuple[float, float, float]:
    x, y, xx, xy, yy = moments
    xx, yy = xx - x * x * share, yy - y * y * share
    return (xx + yy) / 2, (xx - yy) / 2, xy - x * y * share


@kernel
def _misfit(residual: float, noise: float, credit: float) -> float:
    """Fitting closer than the grid's own noise earns little, or a long wall would get steps."""
    return residual if residual >= noise else noise - (noise - residual) * credit


@kernel
def cut(
    sums: Floats, main: float, penalty: float, slant: float, only_square: bool
) -> tuple[list[int], float]:
    """Where walls begin and end, and their cost. `main` is the main direction, or NaN."""
    slanting = 1e9 if only_square else slant
    points = sums.shape[1] - 1
    stride = 2 if penalty >= COARSE_PENALTY and points >= COARSE_POINTS and points % 2 == 0 else 1
    sums = np.ascontiguousarray(sums[:, ::stride])
    count, cos, sin = sums.shape[1] - 1, math.cos(2 * main), math.sin(2 * main)
    costs, previous = np.full(count + 1, np.inf), np.zeros(count + 1, np.int64)
    costs[0] = 0
    # What depends on a wall's length alone, the longest first.
    shares, noises, credits, limits = np.empty((4, count))
    for row in range(count):
        length = (count - row) * stride
        shares[row], noises[row] = 1 / length, length * PIXEL_NOISE
        credits[row] = min(0.5, 0.5 * penalty / noises[row])
        limits[row] = 1.5 * PIXEL_NOISE * length + 2 * (penalty + slant)
    # Positive floats sort as their bits do, and only loops over integers find a minimum as SIMD.
    offers, reach = np.empty(count), LANES
    ranks, totals = offers.view(np.int64), costs.view(np.int64)
    for last in range(2, count + 1):
        start, crooked = last - 1, -1
        while start > 0 and crooked < 0:
            start, end = max(0, start - reach), start
            for first in range(start, end):
                i, k = np.uint64(first), np.uint64(count - last + first)
                total, u, v = _spread(_between(sums, first, last), shares[k])
                free = total - math.sqrt(u * u + v * v)
                cost = _misfit(free, noises[k], credits[k]) + slanting
                square = _misfit(total - abs(u * cos + v * sin), noises[k], credits[k])
                offers[i] = costs[i] + penalty + (square if square < cost else cost)
                # From there on, one wall would fit worse than two.
                crooked = max(crooked, first if free > limits[k] else -1)
        least, best = totals[last], 0
        for first in range(start, last - 1):
            least = min(least, ranks[np.uint64(first)] if first > crooked else UNREACHED)
        for first in range(start, last - 1):
            best = max(best, first if ranks[np.uint64(first)] == least else 0)
        totals[last], previous[last] = least, best
        reach = ((last - crooked) // LANES + 1) * LANES
    cuts = [count]
    while cuts[-1]:
        cuts.append(previous[cuts[-1]])
    return [place * stride for place in cuts[::-1]], costs[count]


@kernel
def without_steps(points: Floats, sums: Floats, cuts: list[int]) -> list[int]:
    """Join neighbouring walls that one straight line explains as well as the grid allows."""
    kept = cuts[:1]
    for i in range(1, len(cuts) - 1):
        trim = 2 * (cuts[i + 1] - kept[-1] > 40)  # a long wall's ends may belong to its corners
        total, u, v = scatter(sums, kept[-1] + trim, cuts[i + 1] - trim)
        joined = points[kept[-1] + trim : cuts[i + 1] - trim]
        noisiness = (total - math.hypot(u, v)) / (PIXEL_NOISE * len(joined))
        straight = noisiness <= 1.02
        if 1.02 < noisiness < 2:  # a wall with two or three steps: look for the band itself
            for tilt in range(-30, 31):
                across = math.atan2(v, u) / 2 + math.pi / 2 + tilt / (40 * len(joined))
                low, high = extent(joined, across)
                straight |= high - low < 1.05 * BAND
        if not straight or len(kept) + len(cuts) - i <= 5:
            kept.append(cuts[i])
    kept.append(cuts[-1])
    return kept


@kernel
def main_direction(sums: Floats, cuts: list[int]) -> float:
    """The direction, give or take right angles, that most of the walls' length shares."""
    best, most = 0.0, -1.0
    for wall in range(len(cuts) - 1):
        _, u, v = scatter(sums, cuts[wall], cuts[wall + 1])
        norm, sum_u, sum_v, length = math.hypot(u, v), 0.0, 0.0, 0.0
        for other in range(len(cuts) - 1):
            _, p, q = scatter(sums, cuts[other], cuts[other + 1])
            agreement = (u * p + v * q) / (norm * math.sqrt(p * p + q * q))
            if abs(agreement) > 0.97:  # within 7 degrees
                sum_u, sum_v = sum_u + np.sign(agreement) * p, sum_v + np.sign(agreement) * q
                length += math.sqrt(p * p + q * q) ** 0.5
        if length > most:
            best, most = math.atan2(sum_v, sum_u) / 2, length
    return best


@kernel
def extent(points: Floats, angle: float) -> tuple[float, float]:
    cos, sin, low, high = math.cos(angle), math.sin(angle), np.inf, -np.inf
    for i in range(len(points)):
        along = points[i, 0] * cos + points[i, 1] * sin
        low, high = min(low, along), max(high, along)
    return low, high


@kernel
def tightest_direction(points: Floats) -> float:
    """For a building too small to show its walls: the direction of the smallest box round it."""
    best, least = 0.0, np.inf
    for step in range(18):
        angle = step * math.pi / 36
        (a, b), (c, d) = extent(points, angle), extent(points, angle + math.pi / 2)
        if (b - a) * (d - c) < least:
            best, least = angle, (b - a) * (d - c)
    return best
