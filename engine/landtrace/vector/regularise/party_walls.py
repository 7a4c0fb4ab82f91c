"""Finding the party walls in a block of buildings, from the network's outline output.

A party wall is a straight chord, square or parallel to the block's own walls. Each chord is
judged by its own evidence: the outline must run all along it, and must be weaker on both sides,
where there must be room for a building. Lengths are in tolerance pixels.
"""

import math

import numpy as np

from landtrace.core.jit import inlined, kernel
from landtrace.vector.outlines import Floats, Ints
from landtrace.vector.regularise.evidence import Window, region_mask

FLANK = 6
"""The room that a chord needs on either side."""
SPACING = 5
"""Parallel party walls are at least so far apart."""
LEAST_CHORD = 3
LEAST_FAMILY = 12
"""The length of wall that makes a direction worth trying."""
ROUNDS = 3
"""A chord may end on one that was found in an earlier round."""
LEAST_SCORE = 0.09
LEAST_ROOMY = 0.6
"""The share of a chord that must have room on both sides."""
OUTSIDE = -1.0


@kernel
def find_party_walls(
    traced: Floats,
    rings: Ints,
    shell: Floats,
    frame: Floats,
    outline: Window,
) -> Floats:
    """One polygon's party walls, best first: (N, 4), a point and a direction in pixels.

    `rings` has its rings' starts in `traced`, and `shell` is its fitted outline.
    """
    mask = region_mask(traced, rings, 1, 1)
    strengths = _strengths(mask, outline)
    directions = _directions(shell, frame)
    (a, b), (c, d) = frame[0], frame[1]
    area = a * d - b * c
    found = np.empty((0, 5))  # the middle and the half of each chord in the frame, and its score
    for _ in range(ROUNDS):
        offers = np.empty((0, 5))
        for angle in directions:
            grid, u, v = _turned(strengths, frame, angle, found)
            along = _chords(grid, u, v, angle)
            across = _chords(grid.T[::-1].copy(), v, 1 - u - grid.shape[1], angle + math.pi / 2)
            offers = np.concatenate((offers, along, across))
        before = len(found)
        for index in np.argsort(-offers[:, 4], kind="mergesort"):
            if _is_clear(offers[index], found, before):
                found = np.concatenate((found, offers[index : index + 1]))
        if len(found) == before:
            break
    walls = np.empty((len(found), 4))
    for i in range(len(found)):
        for k in (0, 2):
            x, y = found[i, k], found[i, k + 1]
            walls[i, k], walls[i, k + 1] = (d * x - b * y) / area, (a * y - c * x) / area
        walls[i, 0] += mask.left
        walls[i, 1] += mask.top
    return walls


@kernel
def _strengths(mask: Window, outline: Window) -> Floats:
    """The root of the outline's probability on the mask's pixels, and `OUTSIDE` on the others.

    By its root, a faint line throughout beats a strong patch.
    """
    strengths = np.full(mask.values.shape, OUTSIDE)
    values = outline.values[mask.top + 1 - outline.top :, mask.left + 1 - outline.left :]
    for y in range(1, len(strengths)):
        for x in range(1, strengths.shape[1]):
            if mask.values[y, x]:
                strengths[y, x] = math.sqrt(values[y - 1, x - 1] / 255)
    return strengths


@kernel
def _directions(shell: Floats, frame: Floats) -> list[float]:
    """The directions of the outline's longer families of walls, give or take right angles."""
    angles, lengths = np.empty(len(shell) - 1), np.empty(len(shell) - 1)
    for i in range(len(angles)):
        dx, dy = shell[i + 1, 0] - shell[i, 0], shell[i + 1, 1] - shell[i, 1]
        u, v = frame[0, 0] * dx + frame[0, 1] * dy, frame[1, 0] * dx + frame[1, 1] * dy
        angles[i], lengths[i] = math.atan2(v, u), math.hypot(u, v)
    directions = [0.0 for _ in range(0)]
    while not directions or lengths.max() >= LEAST_FAMILY:
        longest = angles[lengths.argmax()]
        directions.append(longest)
        for i in range(len(angles)):
            if math.cos(4 * (angles[i] - longest)) > 0.9:  # within 6 degrees
                lengths[i] = 0
    return directions


@kernel
def _turned(
    strengths: Floats, frame: Floats, angle: float, barriers: Floats
) -> tuple[Floats, int, int]:
    """The `strengths` on a grid whose rows run at `angle`, and that grid's first cell.

    It is `OUTSIDE` beyond the polygon and on the `barriers`, which are chords found before.
    """
    (a, b), (c, d) = frame[0], frame[1]
    cos, sin, area = math.cos(angle), math.sin(angle), a * d - b * c
    low_u, low_v, high_u, high_v = 0.0, 0.0, 0.0, 0.0
    height, width = strengths.shape
    for x in (0, width):
        for y in (0, height):
            u = (a * x + b * y) * cos + (c * x + d * y) * sin
            v = (c * x + d * y) * cos - (a * x + b * y) * sin
            low_u, low_v, high_u, high_v = (
                min(low_u, u),
                min(low_v, v),
                max(high_u, u),
                max(high_v, v),
            )
    first_u, first_v = int(low_u) - 2, int(low_v) - 2
    grid = np.full((int(high_v) + 3 - first_v, int(high_u) + 3 - first_u), OUTSIDE)
    for row in range(grid.shape[0]):
        for col in range(grid.shape[1]):
            east = (col + first_u) * cos - (row + first_v) * sin
            south = (col + first_u) * sin + (row + first_v) * cos
            px = (d * east - b * south) / area - 0.5
            py = (a * south - c * east) / area - 0.5
            if not (0 <= px < width - 1 and 0 <= py < height - 1):
                continue
            x, y = int(px), int(py)
            total, weights = 0.0, 0.0
            for k in range(4):  # bilinear, over the pixels that are inside
                value = strengths[y + k // 2, x + k % 2]
                weight = (1 - abs(px - x - k % 2)) * (1 - abs(py - y - k // 2)) * (value != OUTSIDE)
                total += weight * value
                weights += weight
            if weights >= 0.5:
                grid[row, col] = total / weights
    for chord in barriers:
        steps = int(2 * math.hypot(chord[2], chord[3])) + 1
        for step in range(-steps, steps + 1):
            east, south = chord[0] + chord[2] * step / steps, chord[1] + chord[3] * step / steps
            col = math.floor(east * cos + south * sin) - first_u
            row = math.floor(south * cos - east * sin) - first_v
            grid[max(row, 0) : row + 2, max(col, 0) : col + 2] = OUTSIDE
    return grid, first_u, first_v


@kernel
def _chords(grid: Floats, first_u: int, first_v: int, angle: float) -> Floats:
    """The runs along the grid's rows that look like party walls."""
    cos, sin = math.cos(angle), math.sin(angle)
    chords = np.empty((0, 5))
    for row in range(FLANK, len(grid) - FLANK):
        start = 0
        for col in range(grid.shape[1]):
            if grid[row, col] != OUTSIDE:
                continue
            score = 0.0
            if col - start >= LEAST_CHORD and _peak(grid, row, start, col) ** 2 > LEAST_SCORE:
                score = _score(grid, row, start, col)
            if score > LEAST_SCORE:
                u, v, half = first_u + (start + col - 1) / 2, first_v + row, (col - start) / 2
                chord = np.array(
                    (u * cos - v * sin, u * sin + v * cos, half * cos, half * sin, score)
                )
                chords = np.concatenate((chords, chord.reshape(1, 5)))
            start = col + 1
    return chords


@inlined
def _peak(grid: Floats, row: int, start: int, end: int) -> float:
    """The most that a run has between its ends, which rules most runs out at little cost."""
    trim = min(2, (end - start - 1) // 2)
    peak = 0.0
    for col in range(start + trim, end - trim):
        peak = max(peak, grid[row, col])
    return peak


@kernel
def _score(grid: Floats, row: int, start: int, end: int) -> float:
    """The outline's strength along a run, less that of the shallower valley beside it."""
    # Every run's ends lie on the block's own outline, and so say nothing.
    trim = min(2, (end - start - 1) // 2)
    count = 0
    for col in range(start + trim, end - trim):
        count += min(grid[row - FLANK, col], grid[row + FLANK, col]) != OUTSIDE
    if count < LEAST_ROOMY * (end - start - 2 * trim):
        return 0.0
    profile = np.zeros(2 * FLANK + 1)
    count = 0
    for col in range(start + trim, end - trim):
        weakest = 1.0
        for k in range(len(profile)):
            weakest = min(weakest, grid[row - FLANK + k, col])
        for k in range(len(profile) if weakest != OUTSIDE else 0):
            profile[k] += grid[row - FLANK + k, col]
        count += weakest != OUTSIDE
    if count < LEAST_ROOMY * (end - start - 2 * trim):
        return 0.0
    valley = max(profile[:FLANK].min(), profile[FLANK + 1 :].min())
    return float((profile[FLANK] / count) ** 2 - (valley / count) ** 2)


@kernel
def _is_clear(chord: Floats, others: Floats, earlier: int) -> bool:
    """Whether a chord repeats none of the `others`, and crosses none after the `earlier` ones."""
    length = math.hypot(chord[2], chord[3])
    for index, other in enumerate(others):
        its = math.hypot(other[2], other[3])
        dx, dy = chord[0] - other[0], chord[1] - other[1]
        aside = abs(dx * other[3] - dy * other[2]) / its
        along = abs(dx * other[2] + dy * other[3]) / its
        cross = abs(chord[2] * other[3] - chord[3] * other[2])
        if cross < 0.5 * length * its:
            if aside < SPACING and along < length + its:
                return False
        elif index >= earlier:
            its_aside = abs(dx * chord[3] - dy * chord[2]) / length
            if aside < cross / its + 1 and its_aside < cross / length + 1:
                return False
    return True
