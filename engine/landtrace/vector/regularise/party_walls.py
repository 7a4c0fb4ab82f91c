"""Finding the party walls in a block of buildings, from the network's outline output.

A party wall is a straight chord, square or parallel to the block's own walls. Each chord is
judged by its own evidence: the outline must run all along it, and must be weaker on both sides,
where there must be room for a building. Lengths are in tolerance pixels.
"""

import math

import numpy as np
from numpy.typing import NDArray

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
"""A chord may end on one of an earlier round, if that round found any in its direction."""
LEAST_SCORE = 0.11
LEAST_ROOMY = 0.6
"""The share of a chord that must have room on both sides."""
RIM = 2
"""How far a polygon's own outline reaches into it."""
OUTSIDE = -1.0
ROOTS = np.sqrt(np.arange(256, dtype=np.float32) / 255)

Plane = NDArray[np.float32]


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
    if not _has_inner_outline(strengths):
        return np.empty((0, 4))
    directions = _directions(shell, frame)
    corners = traced[rings[0] : rings[1]] - np.array((mask.left, mask.top))
    (a, b), (c, d) = frame[0], frame[1]
    area = a * d - b * c
    found = np.empty((0, 5))  # the middle and the half of each chord in the frame, and its score
    for _ in range(ROUNDS):
        offers = np.empty((0, 5))
        for angle in directions:
            grid, u, v = _turned(strengths, corners, frame, angle)
            _bar(grid, u, v, angle, found)
            along = _chords(grid, u, v, angle)
            across = _chords(grid.T[::-1], v, 1 - u - grid.shape[1], angle + math.pi / 2)
            offers = np.concatenate((offers, along, across))
        before = len(found)
        for index in np.argsort(-offers[:, 4], kind="mergesort"):
            if _is_clear(offers[index], found, before):
                found = np.concatenate((found, offers[index : index + 1]))
        directions = [angle for angle in directions if _has_chord(found[before:], angle)]
    walls = np.empty((len(found), 4))
    for i in range(len(found)):
        for k in (0, 2):
            x, y = found[i, k], found[i, k + 1]
            walls[i, k], walls[i, k + 1] = (d * x - b * y) / area, (a * y - c * x) / area
        walls[i, 0] += mask.left
        walls[i, 1] += mask.top
    return walls


@kernel
def _strengths(mask: Window, outline: Window) -> Plane:
    """The root of the outline's probability on the mask's pixels, and `OUTSIDE` on the others.

    By its root, a faint line throughout beats a strong patch.
    """
    strengths = np.full(mask.values.shape, OUTSIDE, np.float32)
    values = outline.values[mask.top + 1 - outline.top :, mask.left + 1 - outline.left :]
    for y in range(1, len(strengths)):
        for x in range(1, strengths.shape[1]):
            if mask.values[y, x]:
                strengths[y, x] = ROOTS[values[y - 1, x - 1]]
    return strengths


@kernel
def _has_inner_outline(strengths: Plane) -> bool:
    """Whether any is strong enough, away from the polygon's own. Most buildings have none."""
    for y in range(RIM, strengths.shape[0] - RIM):
        for x in range(RIM, strengths.shape[1] - RIM):
            if strengths[y, x] ** 2 > LEAST_SCORE:
                down = min(strengths[y - RIM, x], strengths[y + RIM, x])
                if min(down, strengths[y, x - RIM], strengths[y, x + RIM]) != OUTSIDE:
                    return True
    return False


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
    strengths: Plane, corners: Floats, frame: Floats, angle: float
) -> tuple[Plane, int, int]:
    """The `strengths` on a grid whose rows run at `angle`, and that grid's first cell.

    It spans the polygon's `corners`, and is `OUTSIDE` beyond the polygon.
    """
    cos, sin = math.cos(angle), math.sin(angle)
    a, b = frame[0, 0] * cos + frame[1, 0] * sin, frame[0, 1] * cos + frame[1, 1] * sin
    c, d = frame[1, 0] * cos - frame[0, 0] * sin, frame[1, 1] * cos - frame[0, 1] * sin
    area = a * d - b * c
    us, vs = a * corners[:, 0] + b * corners[:, 1], c * corners[:, 0] + d * corners[:, 1]
    first_u, first_v = math.floor(us.min()) - 1, math.floor(vs.min()) - 1
    rows, cols = math.ceil(vs.max()) + 2 - first_v, math.ceil(us.max()) + 2 - first_u
    # Between its first and last corner, give or take a cell, a row may be inside.
    starts, ends = np.full(rows, cols), np.zeros(rows, np.int64)
    for i in range(len(us) - 1):
        left, right = min(us[i], us[i + 1]) - first_u, max(us[i], us[i + 1]) - first_u
        top, bottom = min(vs[i], vs[i + 1]) - first_v, max(vs[i], vs[i + 1]) - first_v
        for row in range(int(top), int(bottom) + 2):
            starts[row], ends[row] = min(starts[row], int(left)), max(ends[row], int(right) + 2)
    grid = np.full((rows, cols), OUTSIDE, np.float32)
    x_step, y_step = d / area, -c / area
    for row in range(rows):
        x = (d * first_u - b * (row + first_v)) / area - 0.5
        y = (a * (row + first_v) - c * first_u) / area - 0.5
        for col in range(starts[row], ends[row]):
            grid[row, np.uint64(col)] = _strength_at(strengths, x + col * x_step, y + col * y_step)
    return grid, first_u, first_v


@inlined
def _strength_at(strengths: Plane, x: float, y: float) -> float:
    """Bilinear, over the pixels that are inside; `OUTSIDE` if those weigh less than half."""
    if not (0 <= x < strengths.shape[1] - 1 and 0 <= y < strengths.shape[0] - 1):
        return OUTSIDE
    left, top = int(x), int(y)
    total, weights = 0.0, 0.0
    for row, row_weight in ((top, 1 + top - y), (top + 1, y - top)):
        for col, col_weight in ((left, 1 + left - x), (left + 1, x - left)):
            value = strengths[np.uint64(row), np.uint64(col)]
            if value != OUTSIDE:
                total += row_weight * col_weight * value
                weights += row_weight * col_weight
    return total / weights if weights >= 0.5 else OUTSIDE


@kernel
def _bar(grid: Plane, first_u: int, first_v: int, angle: float, chords: Floats) -> None:
    """Make a turned grid `OUTSIDE` on the `chords`, so that others end there."""
    cos, sin = math.cos(angle), math.sin(angle)
    for chord in chords:
        steps = int(2 * math.hypot(chord[2], chord[3])) + 1
        for step in range(-steps, steps + 1):
            east, south = chord[0] + chord[2] * step / steps, chord[1] + chord[3] * step / steps
            col = math.floor(east * cos + south * sin) - first_u
            row = math.floor(south * cos - east * sin) - first_v
            grid[max(row, 0) : max(row + 2, 0), max(col, 0) : max(col + 2, 0)] = OUTSIDE


@kernel
def _chords(grid: Plane, first_u: int, first_v: int, angle: float) -> Floats:
    """The runs along the grid's rows that look like party walls."""
    cos, sin = math.cos(angle), math.sin(angle)
    chords = np.empty((0, 5))
    for row in range(FLANK, len(grid) - FLANK):
        line = grid[row]
        end = 0
        while end < len(line):
            start = end
            while end < len(line) and line[np.uint64(end)] == OUTSIDE:
                start = end = end + 1
            while end < len(line) and line[np.uint64(end)] != OUTSIDE:
                end += 1
            if end - start < LEAST_CHORD or not _is_strong(line, start, end):
                continue
            score = _score(grid, row, start, end)
            if score > LEAST_SCORE:
                u, v, half = first_u + (start + end - 1) / 2, first_v + row, (end - start) / 2
                chord = np.array(
                    (u * cos - v * sin, u * sin + v * cos, half * cos, half * sin, score)
                )
                chords = np.concatenate((chords, chord.reshape(1, 5)))
    return chords


@inlined
def _is_strong(line: Plane, start: int, end: int) -> bool:
    """Whether a run could score enough, which rules most runs out at little cost."""
    trim = min(RIM, (end - start - 1) // 2)
    total = 0.0
    for col in range(start + trim, end - trim):
        total += line[np.uint64(col)]
    return total > LEAST_ROOMY * (end - start - 2 * trim) * math.sqrt(LEAST_SCORE)


@kernel
def _score(grid: Plane, row: int, start: int, end: int) -> float:
    """The outline's strength along a run, less that of the shallower valley beside it."""
    # Every run's ends lie on the block's own outline, and so say nothing.
    trim = min(RIM, (end - start - 1) // 2)
    count = 0
    for col in range(start + trim, end - trim):
        count += min(grid[row - FLANK, col], grid[row + FLANK, col]) != OUTSIDE
    if count < LEAST_ROOMY * (end - start - 2 * trim):
        return 0.0
    profile = np.zeros(2 * FLANK + 1)
    band = grid[row - FLANK : row + FLANK + 1]
    count = 0
    for col in range(start + trim, end - trim):
        roomy = True
        for k in range(2 * FLANK + 1):
            roomy &= band[k, np.uint64(col)] != OUTSIDE
        if roomy:
            for k in range(2 * FLANK + 1):
                profile[k] += band[k, np.uint64(col)]
            count += 1
    if count < LEAST_ROOMY * (end - start - 2 * trim):
        return 0.0
    valley = max(profile[:FLANK].min(), profile[FLANK + 1 :].min())
    return float((profile[FLANK] / count) ** 2 - (valley / count) ** 2)


@kernel
def _has_chord(chords: Floats, angle: float) -> bool:
    """Whether one of the `chords` runs at this angle, give or take right angles."""
    return bool((np.cos(4 * (np.arctan2(chords[:, 3], chords[:, 2]) - angle)) > 0.999).any())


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
