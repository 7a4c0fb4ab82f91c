"""Finding the party walls in a block of buildings, from the network's outline output.

A party wall is a straight chord, square or parallel to the block's own walls. Each chord is
judged by its own evidence: the outline must run all along it, and must be weaker on both sides,
where there must be room for a building. Lengths are in tolerance pixels.
"""

import math

import numpy as np
from numpy.typing import NDArray

from landtrace.core.jit import kernel
from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines
from landtrace.vector.regularise.evidence import Window, region_mask
from landtrace.vector.regularise.strengths import (
    OUTSIDE,
    STRONGEST,
    Plane,
    quarter_turned,
    strengths_within,
    turned_grid,
)

FLANK = 6
"""The room that a chord needs on either side."""
SPACING = 5
"""Parallel party walls are at least so far apart."""
LEAST_CHORD = 3
LEAST_FAMILY = 12
"""The length of wall that makes a direction worth trying."""
FAMILY_TURN, FAMILY_DRIFT = math.radians(6), 3
"""A wall has another's direction if it turns from it, and over its length drifts, by less."""
ROUNDS = 3
"""A chord may end on one of an earlier round, if that round found any in its direction."""
LEAST_SCORE = 0.085
LEAST_ROOMY = 0.6
"""The share of a chord that must have room on both sides."""
RIM = 2
"""How far a polygon's own outline reaches into it."""


def find_party_walls(
    traced: Outlines, fitted: Outlines, frames: Floats, outline: Window
) -> Geometries:
    """Each block's party walls or None: (N, 4), a middle and a half in pixels, best first."""
    shells = fitted.with_rings(fitted.shells)
    walls, counts = _of_blocks(
        traced.points, traced.rings, traced.polygons, shells.points, shells.rings, frames, outline
    )
    found = np.full(len(traced), None, object)
    ends = counts.cumsum()
    for row in np.flatnonzero(counts):
        found[row] = walls[ends[row] - counts[row] : ends[row]]
    return found


@kernel
def _of_blocks(
    traced: Floats,
    rings: Ints,
    polygons: Ints,
    shells: Floats,
    shell_starts: Ints,
    frames: Floats,
    outline: Window,
) -> tuple[Floats, Ints]:
    """All blocks' party walls, and how many each has."""
    walls, counts = np.empty((0, 4)), np.zeros(len(frames), np.int64)
    for row in range(len(frames)):
        own = rings[polygons[row] : polygons[row + 1] + 1]
        shell = shells[shell_starts[row] : shell_starts[row + 1]]
        found = _of_block(traced, own, shell, frames[row], outline)
        counts[row] = len(found)
        if len(found):
            walls = np.concatenate((walls, found))
    return walls, counts


@kernel
def _of_block(traced: Floats, rings: Ints, shell: Floats, frame: Floats, outline: Window) -> Floats:
    """`rings` has the block's rings' starts in `traced`, and `shell` is its fitted outline."""
    mask = region_mask(traced, rings, 1, 1)
    strengths = strengths_within(mask, outline)
    corners = traced[rings[0] : rings[1]] - np.array((mask.left, mask.top))
    (a, b), (c, d) = frame[0], frame[1]
    area = a * d - b * c
    found = np.empty((0, 5))  # the middle and the half of each chord in the frame, and its score
    directions = _directions(shell, frame)
    for _ in range(ROUNDS):
        offers = np.empty((0, 5))
        for angle in directions:
            grid, u, v = turned_grid(strengths, corners, frame, angle)
            _bar(grid, u, v, angle, found)
            along = _chords(grid, u, v, angle)
            across = _chords(quarter_turned(grid), v, 1 - u - grid.shape[1], angle + math.pi / 2)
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
            turn = math.acos(math.cos(4 * (angles[i] - longest))) / 4
            if turn < FAMILY_TURN and turn * lengths[i] < FAMILY_DRIFT:
                lengths[i] = 0
    return directions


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
    rows, cols = grid.shape
    chords = np.empty((0, 5))
    sums = np.zeros((rows, cols + 1), np.int32)  # of each row's cells before a column
    depths = np.zeros(cols, np.int32)  # how many cells are inside, from the last row upwards
    profile = np.empty(2 * FLANK + 1, np.int64)
    for last in range(rows):
        total = 0
        for col in range(cols):
            total += int(grid[last, col])
            sums[last, col + 1] = total
        for col in range(cols):
            depths[col] = depths[col] + 1 if grid[last, col] != OUTSIDE else 0
        row = last - FLANK
        end = 0 if row >= FLANK else cols
        while end < cols:
            while end < cols and grid[np.uint64(row), np.uint64(end)] == OUTSIDE:
                end += 1
            start = end
            while end < cols and grid[np.uint64(row), np.uint64(end)] != OUTSIDE:
                end += 1
            if end - start < LEAST_CHORD:
                continue
            score = _score(sums, depths, profile, row, start, end)
            if score > LEAST_SCORE:
                score *= _squatness(grid, row, start, end)
            if score > LEAST_SCORE:
                u, v, half = first_u + (start + end - 1) / 2, first_v + row, (end - start) / 2
                chord = np.array(
                    (u * cos - v * sin, u * sin + v * cos, half * cos, half * sin, score)
                )
                chords = np.concatenate((chords, chord.reshape(1, 5)))
    return chords


@kernel
def _score(
    sums: NDArray[np.int32],
    depths: NDArray[np.int32],
    profile: Ints,
    row: int,
    start: int,
    end: int,
) -> float:
    """The outline's strength along a run, less that of the shallower valley beside it.

    Only the columns with room on both sides count. `profile` is space to work in.
    """
    # Every run's ends lie on the block's own outline, and so say nothing.
    trim = min(RIM, (end - start - 1) // 2)
    start, end = start + trim, end - trim
    for k in range(len(profile)):
        profile[k] = 0
    count, col = 0, start
    while col < end:
        first = col
        while col < end and depths[np.uint64(col)] >= len(profile):
            col += 1
        for k in range(len(profile) if col > first else 0):
            line = np.uint64(row - FLANK + k)
            profile[k] += sums[line, np.uint64(col)] - sums[line, np.uint64(first)]
        count += col - first
        col += 1
    above, below = profile[0], profile[-1]
    for k in range(1, FLANK):
        above, below = min(above, profile[k]), min(below, profile[FLANK + k])
    contrast = (profile[FLANK] ** 2 - max(above, below) ** 2) / (STRONGEST * count) ** 2
    return contrast if count >= LEAST_ROOMY * (end - start) else 0.0


@kernel
def _squatness(grid: Plane, row: int, start: int, end: int) -> float:
    """The narrower side's depth over the run's length, up to 1. Half a roof is narrow."""
    column = grid[:, (start + end) // 2]
    depth = 1
    while depth < end - start and min(column[row - depth], column[row + depth]) != OUTSIDE:
        depth += 1
    return depth / (end - start)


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
