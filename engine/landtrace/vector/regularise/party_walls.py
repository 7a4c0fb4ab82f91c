"""Finding the party walls in a block of buildings, from the network's outline output.

A party wall is a straight chord, square or parallel to the block's own walls. Each chord is
judged by its own evidence: the outline must run all along it, and must be weaker on both sides,
where there must be room for a building. Lengths are in tolerance pixels.
"""

import math

import numpy as np

from landtrace.core.jit import kernel
from landtrace.vector.outlines import Floats, Ints
from landtrace.vector.regularise.evidence import Window, interpolate, region_mask, value_at

FLANK = 4
"""How far to either side of a chord the inside of a building is looked for."""
SPACING = 5
"""Parallel party walls are at least so far apart."""
LEAST_CHORD = 3
LEAST_FAMILY = 12
"""The length of wall that makes a direction worth trying."""
ROUNDS = 3
"""A chord may end on one that was found in an earlier round."""
LEAST_SCORE = 0.2
OUTSIDE = -1.0


@kernel
def find_party_walls(
    traced: Floats,
    rings: Ints,
    shell: Floats,
    frame: Floats,
    outline: Window,
    least_score: float,
) -> Floats:
    """One polygon's party walls, best first: (N, 4), a point and a direction in pixels.

    `rings` has its rings' starts in `traced`, and `shell` is its fitted outline.
    """
    mask = region_mask(traced, rings, 1, 0)
    directions = _directions(shell, frame)
    (a, b), (c, d) = frame[0], frame[1]
    area = a * d - b * c
    found = np.empty((0, 5))  # the middle and the half of each chord in the frame, and its score
    for _ in range(ROUNDS):
        offers = np.empty((0, 5))
        for angle in directions:
            strengths, u, v = _turned(mask, outline, frame, angle, found)
            offers = np.concatenate((offers, _chords(strengths, u, v, angle, least_score)))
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
def _directions(shell: Floats, frame: Floats) -> list[float]:
    """The directions of the outline's longer families of walls, each with its normal."""
    angles, lengths = np.empty(len(shell) - 1), np.empty(len(shell) - 1)
    for i in range(len(angles)):
        dx, dy = shell[i + 1, 0] - shell[i, 0], shell[i + 1, 1] - shell[i, 1]
        u, v = frame[0, 0] * dx + frame[0, 1] * dy, frame[1, 0] * dx + frame[1, 1] * dy
        angles[i], lengths[i] = math.atan2(v, u), math.hypot(u, v)
    directions = [0.0 for _ in range(0)]
    while not directions or lengths.max() >= LEAST_FAMILY:
        longest = angles[lengths.argmax()]
        directions += [longest, longest + math.pi / 2]
        for i in range(len(angles)):
            if math.cos(4 * (angles[i] - longest)) > 0.9:  # within 6 degrees
                lengths[i] = 0
    return directions


@kernel
def _turned(
    mask: Window, outline: Window, frame: Floats, angle: float, barriers: Floats
) -> tuple[Floats, int, int]:
    """The outline's strength on a grid whose rows run at `angle`, and that grid's first cell.

    It is `OUTSIDE` beyond the polygon and on the `barriers`, which are chords found before.
    """
    (a, b), (c, d) = frame[0], frame[1]
    cos, sin, area = math.cos(angle), math.sin(angle), a * d - b * c
    low_u, low_v, high_u, high_v = 0.0, 0.0, 0.0, 0.0
    for x in (0, mask.values.shape[1]):
        for y in (0, mask.values.shape[0]):
            u = (a * x + b * y) * cos + (c * x + d * y) * sin
            v = (c * x + d * y) * cos - (a * x + b * y) * sin
            low_u, low_v, high_u, high_v = (
                min(low_u, u),
                min(low_v, v),
                max(high_u, u),
                max(high_v, v),
            )
    first_u, first_v = int(low_u) - 2, int(low_v) - FLANK - 2
    grid = np.full((int(high_v) + FLANK + 3 - first_v, int(high_u) + 3 - first_u), OUTSIDE)
    for row in range(grid.shape[0]):
        for col in range(grid.shape[1]):
            east = (col + first_u) * cos - (row + first_v) * sin
            south = (col + first_u) * sin + (row + first_v) * cos
            px = (d * east - b * south) / area + mask.left
            py = (a * south - c * east) / area + mask.top
            if value_at(mask, math.floor(px), math.floor(py)):
                grid[row, col] = interpolate(outline, px, py) / 255
    for chord in barriers:
        steps = int(2 * math.hypot(chord[2], chord[3])) + 1
        for step in range(-steps, steps + 1):
            east, south = chord[0] + chord[2] * step / steps, chord[1] + chord[3] * step / steps
            col = math.floor(east * cos + south * sin) - first_u
            row = math.floor(south * cos - east * sin) - first_v
            grid[max(row, 0) : row + 2, max(col, 0) : col + 2] = OUTSIDE
    return grid, first_u, first_v


@kernel
def _chords(grid: Floats, first_u: int, first_v: int, angle: float, least_score: float) -> Floats:
    """The runs along the grid's rows that look like party walls."""
    cos, sin = math.cos(angle), math.sin(angle)
    chords = np.empty((0, 5))
    for row in range(FLANK, len(grid) - FLANK):
        start = 0
        for col in range(grid.shape[1]):
            if grid[row, col] != OUTSIDE:
                continue
            score = _score(grid, row, start, col) if col - start >= LEAST_CHORD else 0.0
            if score > least_score:
                u, v, half = first_u + (start + col - 1) / 2, first_v + row, (col - start) / 2
                chord = np.array(
                    (u * cos - v * sin, u * sin + v * cos, half * cos, half * sin, score)
                )
                chords = np.concatenate((chords, chord.reshape(1, 5)))
            start = col + 1
    return chords


@kernel
def _score(grid: Floats, row: int, start: int, end: int) -> float:
    """The outline's strength along a run, less its strength on the stronger side."""
    # Every run's ends lie on the block's own outline, and so say nothing.
    trim = min(2, (end - start - 1) // 2)
    along, before, after, count = 0.0, 0.0, 0.0, 0
    for col in range(start + trim, end - trim):
        if grid[row - FLANK, col] != OUTSIDE and grid[row + FLANK, col] != OUTSIDE:
            along += math.sqrt(grid[row, col])  # a faint line throughout beats a strong patch
            before += grid[row - FLANK, col]
            after += grid[row + FLANK, col]
            count += 1
    if 2 * count < min(end - start - 2 * trim, 12):
        return 0.0
    return (along / count) ** 2 - 0.5 * max(before, after) / count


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
