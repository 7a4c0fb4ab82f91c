"""TracedBlock one block's 4-connected regions along pixel edges, in whole pixel coordinates.

The tracer sees codes, not class values: 0 gets no polygons, `NODATA` is outside the map, and
the rest are the classes to export. A ring runs with its region on the right, rows running down.
"""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from landtrace.core.jit import brief, kernel
from landtrace.legend import NODATA
from landtrace.raster.grid import Box
from landtrace.vector.outlines import Floats, Ints, Outlines

Bytes = NDArray[np.uint8]

STEPS = ((0, -1), (1, 0), (0, 1), (-1, 0))  # (x, y): up, right, down, left
AHEAD_RIGHT = ((1, 0), (1, 1), (0, 1), (0, 0))  # from a corner, in the padded block


@dataclass(frozen=True)
class Pieces:
    """A block's regions, some of them cut by its edges.

    `rim_codes` and `rim_pieces` (-1 for none) run along the top, bottom, left and right sides.
    `junctions` are the corners inside the block that smoothing must not move, as `point_key`s.
    """

    points: NDArray[np.int32]
    ring_starts: Ints
    piece_starts: Ints
    codes: Bytes
    pixels: Ints
    confidence: Ints
    rim_codes: Bytes
    rim_pieces: Ints
    junctions: Ints

    def outlines(self) -> Outlines:
        return Outlines(self.points.astype(np.float64), self.ring_starts, self.piece_starts)


def in_standard_form(outlines: Outlines) -> tuple[Outlines, Ints]:
    """Traced polygons, the same however blocks cut them, and the `point_key` of each one's start.

    Rings have only corners and start at the top left one; holes come in the order of those.
    """
    points, rings, keys = _standard_form(outlines.points, outlines.rings, outlines.polygons)
    return Outlines(points, rings, outlines.polygons), keys


def trace_block(values: Bytes, codebook: Bytes, box: Box, confidence: Bytes | None) -> Pieces:
    """Trace the block at `box`. `codebook` has the code of each of the 256 values."""
    weights = np.empty((0, 0), np.uint8) if confidence is None else np.ascontiguousarray(confidence)
    return Pieces(*_trace(np.ascontiguousarray(values), codebook, weights, box.top, box.left))


@brief
def point_key(x: int, y: int) -> int:
    """One sortable number for a pixel corner."""
    return (y << 32) + x


@brief
def is_junction(north_west: int, north_east: int, south_west: int, south_east: int) -> bool:
    """Whether three outlines or more meet between these pixels, or the map's edge turns."""
    across = (north_west != north_east) + (south_west != south_east)
    down = (north_west != south_west) + (north_east != south_east)
    outside = max(north_west, north_east, south_west, south_east) == NODATA
    return across + down > 2 or (outside and across == down == 1)


@kernel
def _standard_form(points: Floats, rings: Ints, polygons: Ints) -> tuple[Floats, Ints, Ints]:
    firsts, keys = np.empty(len(rings) - 1, np.int64), np.full(len(rings) - 1, 2**62)
    for ring in range(len(keys)):
        for i in range(rings[ring], rings[ring + 1] - 1):
            key = point_key(int(points[i, 0]), int(points[i, 1]))
            if key < keys[ring]:
                firsts[ring], keys[ring] = i, key
    corners, starts, used = np.empty_like(points), np.zeros_like(rings), 0
    for row in range(len(polygons) - 1):
        # The shell's key is the least.
        order = [(keys[ring], ring) for ring in range(polygons[row], polygons[row + 1])]
        heapq.heapify(order)
        for place in range(polygons[row], polygons[row + 1]):
            ring = heapq.heappop(order)[1]
            i = firsts[ring]
            for step in range(rings[ring + 1] - rings[ring]):
                x, y = points[i, 0], points[i, 1]
                if step > 1 and (x == corners[used - 2, 0] or y == corners[used - 2, 1]):
                    used -= 1
                corners[used, 0], corners[used, 1], used = x, y, used + 1
                i = i + 1 if i + 2 < rings[ring + 1] else rings[ring]
            starts[place + 1] = used
    shell_keys = np.empty(len(polygons) - 1, np.int64)
    for row in range(len(shell_keys)):
        shell_keys[row] = keys[polygons[row]]
    return corners[:used], starts, shell_keys


@kernel
def _encode(values: Bytes, codebook: Bytes) -> tuple[Bytes, Ints, Ints, Ints]:
    """The codes with a border of nodata, and the runs of exported codes in each row."""
    height, width = values.shape
    padded = np.full((height + 2, width + 2), NODATA, np.uint8)
    row_starts = np.zeros(height + 1, np.int64)
    starts, ends = [0][:0], [0][:0]
    for y in range(height):
        row, x = values[y], 0
        words = row[: width // 8 * 8].view(np.uint64)
        while x < width:
            first, code = x, codebook[row[x]]
            while x < width and codebook[row[np.uint64(x)]] == code:
                same = np.uint64(row[np.uint64(x)]) * np.uint64(0x0101010101010101)
                x += 1
                while x % 8 == 0 and x + 8 <= width and words[np.uint64(x // 8)] == same:
                    x += 8
            padded[y + 1, first + 1 : x + 1] = code
            if code != 0 and code != NODATA:
                starts.append(first)
                ends.append(x)
        row_starts[y + 1] = len(starts)
    return padded, row_starts, np.array(starts), np.array(ends)


@kernel
def _root(parents: Ints, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _label(padded: Bytes, row_starts: Ints, starts: Ints, ends: Ints) -> tuple[Ints, int]:
    """Each run's piece, numbered in the order of their first pixels, and the count of pieces."""
    parents = np.arange(len(starts))
    for y in range(1, len(row_starts) - 1):
        above, run = row_starts[y - 1], row_starts[y]
        while above < row_starts[y] and run < row_starts[y + 1]:
            x = max(starts[above], starts[run])
            if x < min(ends[above], ends[run]) and padded[y, x + 1] == padded[y + 1, x + 1]:
                one, other = _root(parents, above), _root(parents, run)
                parents[max(one, other)] = min(one, other)
            if ends[above] < ends[run]:
                above += 1
            else:
                run += 1
    pieces, count = np.empty_like(parents), 0
    for run in range(len(parents)):
        if parents[run] == run:
            pieces[run] = count
            count += 1
        else:
            pieces[run] = pieces[parents[run]]
    return pieces, count


@kernel
def _run_at(row_starts: Ints, ends: Ints, x: int, y: int) -> int:
    low, high = row_starts[y], row_starts[y + 1]
    while low < high:
        middle = (low + high) // 2
        if ends[middle] <= x:
            low = middle + 1
        else:
            high = middle
    return int(low)


@kernel
def _trace(values: Bytes, codebook: Bytes, confidence: Bytes, top: int, left: int) -> tuple[
    NDArray[np.int32], Ints, Ints, Bytes, Ints, Ints, Bytes, Ints, Ints
]:  # fmt: skip
    height, width = values.shape
    padded, row_starts, starts, ends = _encode(values, codebook)
    pieces, count = _label(padded, row_starts, starts, ends)
    rows = np.empty_like(starts)
    codes, pixels, sums = (
        np.zeros(count, np.uint8),
        np.zeros(count, np.int64),
        np.zeros(count, np.int64),
    )
    slots = np.zeros(count + 1, np.int64)
    for y in range(height):
        for run in range(row_starts[y], row_starts[y + 1]):
            piece, rows[run] = pieces[run], y
            codes[piece] = padded[y + 1, starts[run] + 1]
            pixels[piece] += ends[run] - starts[run]
            slots[piece + 1] += 1
            if confidence.size:
                for x in range(starts[run], ends[run]):
                    sums[piece] += confidence[y, x]
    by_piece = np.empty_like(starts)
    for piece in range(count):
        slots[piece + 1] += slots[piece]
    for run in range(len(starts)):
        by_piece[slots[pieces[run]]] = run
        slots[pieces[run]] += 1

    # Every ring passes up the left end of some run, and a piece's first run lies on its shell.
    points = np.empty((6 * len(starts), 2), np.int32)
    ring_starts, piece_starts = np.zeros(len(starts) + 1, np.int64), np.zeros(count + 1, np.int64)
    passed, junctions, used, rings = np.zeros(len(starts), np.bool_), [0][:0], 0, 0
    for first in by_piece:
        if passed[first]:
            continue
        piece, code = pieces[first], codes[pieces[first]]
        x, y, heading = starts[first], rows[first] + 1, 0
        while True:
            if heading == 0:
                run = _run_at(row_starts, ends, x, y - 1)
                if passed[run]:
                    break
                passed[run] = True
            x, y = x + STEPS[heading][0], y + STEPS[heading][1]
            if (
                0 < x < width
                and 0 < y < height
                and is_junction(
                    padded[y, x], padded[y, x + 1], padded[y + 1, x], padded[y + 1, x + 1]
                )
            ):
                junctions.append(point_key(x + left, y + top))
            right_x, right_y = AHEAD_RIGHT[heading]
            left_x, left_y = AHEAD_RIGHT[(heading + 3) % 4]
            on_right = padded[y + right_y, x + right_x] == code
            on_left = padded[y + left_y, x + left_x] == code
            if on_left and not on_right:
                # Crossing to a diagonal pixel of the same piece keeps every ring simple.
                on_left = pieces[_run_at(row_starts, ends, x + left_x - 1, y + left_y - 1)] == piece
            if on_left or not on_right:
                heading = (heading + (3 if on_left else 1)) % 4
                points[used, 0], points[used, 1] = x + left, y + top
                used += 1
        points[used, 0], points[used, 1] = (
            points[ring_starts[rings], 0],
            points[ring_starts[rings], 1],
        )
        used, rings = used + 1, rings + 1
        ring_starts[rings], piece_starts[piece + 1] = used, rings

    rim_codes = np.empty(2 * (width + height), np.uint8)
    rim_pieces = np.full(len(rim_codes), -1, np.int64)
    for i in range(len(rim_codes)):
        if i < 2 * width:
            x, y = i % width, i // width * (height - 1)
        else:
            x, y = (i - 2 * width) // height * (width - 1), (i - 2 * width) % height
        rim_codes[i] = padded[y + 1, x + 1]
        if rim_codes[i] != 0 and rim_codes[i] != NODATA:
            rim_pieces[i] = pieces[_run_at(row_starts, ends, x, y)]
    return (
        points[:used],
        ring_starts[: rings + 1],
        piece_starts,
        codes,
        pixels,
        sums,
        rim_codes,
        rim_pieces,
        np.array(junctions),
    )
