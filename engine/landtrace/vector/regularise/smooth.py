"""Smoothing traced outlines without ever crossing a pixel's centre.

Each pixel edge of an outline is a gate between two pixel centres, and the smooth line passes
through the same gates in the same order. So it cannot cross itself or a neighbour, break a river
or lose an island. Outlines are smoothed arc by arc between junctions, always in the same direction,
so two neighbours get the very same line without knowing of each other.
"""

import math

import numpy as np

from landtrace.core.jit import kernel
from landtrace.vector.outlines import Floats, Ints
from landtrace.vector.polygonise.trace import point_key

GATE = 0.47
"""How far from a gate's middle the line may pass, in pixels."""
SLACK = 0.3
"""How far the line may stray from the smoothed points to save vertices, in pixels."""
# Savitzky-Golay weights: they flatten a staircase but, unlike a mean, do not shrink a curve.
WEIGHTS = np.array([-11, 0, 9, 16, 21, 24, 25, 24, 21, 16, 9, 0, -11]) / 143


@kernel
def corners_along(ring: Floats) -> Ints:
    """Every pixel corner on a closed ring, once, starting with the top left one."""
    count = 0
    for i in range(len(ring) - 1):
        count += int(abs(ring[i + 1, 0] - ring[i, 0]) + abs(ring[i + 1, 1] - ring[i, 1]))
    first = 0
    for i in range(len(ring) - 1):
        if (ring[i, 1], ring[i, 0]) < (ring[first, 1], ring[first, 0]):
            first = i
    corners, x, y, target = np.empty((count, 2), np.int64), ring[first, 0], ring[first, 1], first
    for i in range(count):
        corners[i, 0], corners[i, 1] = x, y
        while x == ring[target, 0] and y == ring[target, 1]:
            target = (target + 1) % (len(ring) - 1)
        x, y = x + np.sign(ring[target, 0] - x), y + np.sign(ring[target, 1] - y)
    return corners


@kernel
def smooth_rings(points: Floats, ring_starts: Ints, junctions: Ints) -> tuple[Floats, Ints]:
    """Smooth closed rings; `junctions` are sorted keys of the corners that stay."""
    xs, ys, starts = [0.0][:0], [0.0][:0], np.zeros_like(ring_starts)
    for ring in range(len(ring_starts) - 1):
        corners = corners_along(points[ring_starts[ring] : ring_starts[ring + 1]])
        count, ends = len(corners), [0][:0]
        found = 0
        for i in range(count):
            key = point_key(corners[i, 0], corners[i, 1])
            if (found and junctions[found - 1] >= key) or (
                found < len(junctions) and junctions[found] < key
            ):
                found = int(np.searchsorted(junctions, key))
            if found < len(junctions) and junctions[found] == key:
                ends.append(i)
        loop = len(ends) == 0
        if loop:
            ends.append(0)
        ends.append(ends[0] + count)
        for arc in range(len(ends) - 1):
            line = _smooth_arc(corners, ends[arc], ends[arc + 1], loop)
            for i in range(len(line) - 1):
                xs.append(line[i, 0])
                ys.append(line[i, 1])
        xs.append(xs[starts[ring]])
        ys.append(ys[starts[ring]])
        starts[ring + 1] = len(xs)
    smoothed = np.empty((len(xs), 2))
    for i in range(len(xs)):
        smoothed[i, 0], smoothed[i, 1] = xs[i], ys[i]
    return smoothed, starts


@kernel
def _smooth_arc(corners: Ints, first: int, last: int, loop: bool) -> Floats:
    """The line from corner `first` to corner `last`, or round a `loop` with no junctions."""
    size, count = len(corners), last - first
    a, b = corners[first % size], corners[last % size]
    after, before = corners[(first + 1) % size], corners[(last - 1) % size]
    backwards = (a[1], a[0], after[1], after[0]) > (b[1], b[0], before[1], before[0])
    # Rows 1 to count are the gates: their middle, and the axis along which they open.
    gates, axes = np.empty((count + 2, 2)), np.zeros(count + 2, np.int64)
    for i in range(count):
        edge = last - 1 - i if backwards else first + i
        start = edge - size if edge >= size else edge
        end = start + 1 - size
        for axis in range(2):
            gates[i + 1, axis] = (corners[start, axis] + corners[end, axis]) / 2
        axes[i + 1] = corners[start, 1] == corners[end, 1]
    for axis in range(2):
        gates[0, axis], gates[-1, axis] = (b[axis], a[axis]) if backwards else (a[axis], b[axis])
    line, reach = gates.copy(), len(WEIGHTS) // 2
    for i in range(1, count + 1):
        if (count > len(WEIGHTS)) if loop else (reach < i <= count - reach):
            shift, opening = 0.0, np.uint64(axes[i])
            for k in range(len(WEIGHTS)):
                other = i + k - reach
                other += count if other < 1 else -count if other > count else 0
                shift += WEIGHTS[k] * (gates[np.uint64(other), opening] - gates[i, opening])
            line[i, axes[i]] += min(max(shift, -0.4), 0.4)
    if loop:
        line[-1, 0], line[-1, 1] = line[1, 0], line[1, 1]
    kept = _thin(line, gates, axes, 1 if loop else 0)
    thinned = np.empty((len(kept), 2))
    for i in range(len(kept)):
        source = kept[len(kept) - 1 - i if backwards else i]
        thinned[i, 0], thinned[i, 1] = line[source, 0], line[source, 1]
    return thinned


@kernel
def _thin(line: Floats, gates: Floats, axes: Ints, start: int) -> list[int]:
    """Douglas-Peucker, where a chord must also pass through every gate that it skips."""
    kept, pending = [start], [len(line) - 1]
    while pending:
        first, last = kept[-1], pending[-1]
        dx, dy = line[last, 0] - line[first, 0], line[last, 1] - line[first, 1]
        length, passes, worst, farthest = math.hypot(dx, dy), True, -1.0, first
        for i in range(first + 1, last):
            px, py = line[i, 0] - line[first, 0], line[i, 1] - line[first, 1]
            distance = abs(px * dy - py * dx) / length if length else math.hypot(px, py)
            if distance > worst:
                worst, farthest = distance, i
            gx, gy = gates[i, 0] - line[first, 0], gates[i, 1] - line[first, 1]
            along, run = (gx, dx) if axes[i] else (gy, dy)
            passes &= 0 < along / run < 1 and abs(gx * dy - gy * dx) <= GATE * abs(run)
        if passes and worst <= SLACK:
            kept.append(pending.pop())
        elif worst <= SLACK or last - first > 4096:  # halving keeps long arcs from going quadratic
            pending.append((first + last) // 2)
        else:
            pending.append(farthest)
    return kept
