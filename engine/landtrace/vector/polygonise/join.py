"""Joining the pieces of regions across block edges, exactly, as the blocks arrive."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.core.jit import brief, kernel
from landtrace.legend import NODATA
from landtrace.raster.grid import Box
from landtrace.vector.outlines import Floats, Geometries, Ints, Outlines
from landtrace.vector.polygonise.trace import (
    Bytes,
    Pieces,
    in_standard_form,
    is_junction,
    point_key,
)
from landtrace.vector.table import Table

FEW_PIECES = 4


@dataclass(frozen=True)
class Regions(Table):
    """Whole regions. `keys` are their first pixels; `confidence` is summed over their `pixels`."""

    keys: Ints
    pixels: Ints
    confidence: Ints


@dataclass(frozen=True)
class Frontier:
    """What was still to come at some time: `unseen` boxes, and pieces of regions that may grow."""

    unseen: Ints
    open_pieces: Geometries

    def near_unseen(self, bounds: Floats) -> NDArray[np.bool_]:
        """Which of these bounds (x0, y0, x1, y1) touch a block that had not arrived."""
        return _touching(bounds, self.unseen)


@dataclass(eq=False)
class _Group:
    """The pieces of one region so far, and how many of their sides and corners await a block."""

    code: int
    pixels: int
    confidence: int
    pieces: list[shapely.Polygon]
    junctions: list[Ints]
    waiting: int = 0
    merged_into: "_Group | None" = field(default=None, repr=False)

    @property
    def root(self) -> "_Group":
        return self.merged_into.root if self.merged_into else self


@dataclass(frozen=True)
class _Side:
    """One block's line of pixels along a seam."""

    codes: Bytes
    pieces: Ints
    groups: dict[int, _Group]


@dataclass
class _Junction:
    """A corner of blocks: the four pixels round it, their groups, and the blocks yet to come."""

    missing: int
    codes: list[int] = field(default_factory=lambda: [NODATA] * 4)
    groups: list[_Group] = field(default_factory=list)


class Joiner:
    """Takes each of `blocks` once, in any order, and holds only the regions that are unfinished.

    The blocks lie on one regular grid; places with no block are nodata.
    """

    def __init__(self, blocks: Iterable[Box]) -> None:
        self._numbers = {block: number for number, block in enumerate(blocks)}
        self._boxes = np.array([*self._numbers]).reshape(-1, 4)
        self._unseen = np.ones(len(self._boxes), bool)
        self._remaining = len(self._boxes)
        seen_once: set[Box] = set()
        self._shared: dict[Box, _Side | None] = {}
        for seam in (seam for block in self._numbers for seam in _seams(block)):
            if seam in seen_once:
                self._shared[seam] = None
            seen_once.add(seam)
        self._sharing = Counter(corner for block in self._numbers for corner in _corners(block))
        self._junctions: dict[tuple[int, int], _Junction] = {}
        self._open: dict[_Group, None] = {}  # an ordered set, so that runs repeat

    @property
    def finished(self) -> bool:
        return not self._remaining

    def frontier(self) -> Frontier:
        pieces = [piece for group in self._open for piece in group.pieces]
        return Frontier(self._boxes[self._unseen], np.array(pieces, object))

    def add(self, block: Box, pieces: Pieces) -> tuple[Regions, list[Ints]]:
        """Take a block's pieces, and return the regions that are now whole.

        With them come junctions, among which are all of those on their outlines.
        """
        self._unseen[self._numbers[block]] = False
        self._remaining -= 1
        outlines, (height, width) = pieces.outlines(), block.shape
        on_rim, inner = _distinct(pieces.rim_pieces), np.ones(len(outlines), bool)
        inner[on_rim] = False
        groups = {
            i: _Group(
                int(pieces.codes[i]),
                int(pieces.pixels[i]),
                int(pieces.confidence[i]),
                [geometry],
                [pieces.junctions],
            )
            for i, geometry in zip(on_rim.tolist(), outlines[on_rim].geometries(), strict=True)
        }
        self._open.update(dict.fromkeys(groups.values()))
        touched = list(groups.values())
        cuts = pairwise(accumulate([0, width, width, height, height]))
        for seam, (start, end) in zip(_seams(block), cuts, strict=True):
            codes, ids = pieces.rim_codes[start:end], pieces.rim_pieces[start:end]
            side = _Side(codes, ids, {i: groups[i] for i in _distinct(ids).tolist()})
            touched += self._meet(seam, side)
        ends = (0, width - 1, width, 2 * width - 1)
        for place, (corner, end) in enumerate(zip(_corners(block), ends, strict=True)):
            group = groups.get(int(pieces.rim_pieces[end]))
            touched += self._meet_at(corner, 3 - place, int(pieces.rim_codes[end]), group)
        whole = [g for g in dict.fromkeys(group.root for group in touched) if not g.waiting]
        for group in whole:
            del self._open[group]
        outlines, keys = in_standard_form(
            Outlines.joined([outlines[inner], Outlines.of(_unions(whole))])
        )
        regions = Regions(
            outlines,
            np.concatenate([pieces.codes[inner], np.array([g.code for g in whole], np.uint8)]),
            keys,
            np.concatenate([pieces.pixels[inner], np.array([g.pixels for g in whole], int)]),
            np.concatenate(
                [pieces.confidence[inner], np.array([g.confidence for g in whole], int)]
            ),
        )
        return regions, [
            pieces.junctions,
            *{id(junctions): junctions for g in whole for junctions in g.junctions}.values(),
        ]

    def _meet(self, seam: Box, side: _Side) -> list[_Group]:
        """Join across a seam, or wait for its other side. Returns that side's groups."""
        if seam in self._shared and self._shared[seam] is None:
            self._shared[seam] = side
            for group in side.groups.values():
                group.root.waiting += 1
            return []
        other = self._shared.pop(seam, None) or _Side(
            np.full_like(side.codes, NODATA), np.full_like(side.pieces, -1), {}
        )
        places, pairs = _along_seam(side.codes, side.pieces, other.codes, other.pieces)
        step = point_key(1, 0) if seam.top == seam.bottom else point_key(0, 1)
        junctions = point_key(seam.left, seam.top) + step * places
        for group in other.groups.values():
            group.root.waiting -= 1
        for group in (*side.groups.values(), *other.groups.values()) if len(junctions) else ():
            group.root.junctions.append(junctions)
        for own, its in pairs.tolist():
            self._merge(side.groups[own].root, other.groups[its].root)
        return list(other.groups.values())

    def _meet_at(
        self, corner: tuple[int, int], place: int, code: int, group: _Group | None
    ) -> list[_Group]:
        """Note a pixel at a corner of blocks. Returns the groups there, once all four are known."""
        if corner not in self._junctions:
            self._junctions[corner] = _Junction(self._sharing.pop(corner))
        junction = self._junctions[corner]
        junction.codes[place] = code
        junction.missing -= 1
        if group:
            junction.groups.append(group)
            group.root.waiting += 1
        if junction.missing:
            return []
        del self._junctions[corner]
        for waiting in junction.groups:
            waiting.root.waiting -= 1
            if is_junction(*junction.codes):
                waiting.root.junctions.append(np.array([point_key(*corner)]))
        return junction.groups

    def _merge(self, one: _Group, other: _Group) -> None:
        if one is other:
            return
        small, large = sorted((one, other), key=lambda group: len(group.pieces))
        large.pixels += small.pixels
        large.confidence += small.confidence
        large.waiting += small.waiting
        large.pieces += small.pieces
        large.junctions += small.junctions
        small.merged_into, small.pieces, small.junctions = large, [], []
        del self._open[small]


def _corners(block: Box) -> list[tuple[int, int]]:
    """As (x, y): top left, top right, bottom left, bottom right."""
    return [(x, y) for y in (block.top, block.bottom) for x in (block.left, block.right)]


def _seams(block: Box) -> Iterator[Box]:
    """The lines along a block's top, bottom, left and right."""
    top, left, bottom, right = block
    yield from (Box(y, left, y, right) for y in (top, bottom))
    yield from (Box(top, x, bottom, x) for x in (left, right))


def _unions(groups: list[_Group]) -> Geometries:
    """Whole-number coordinates make these exact. Most have few pieces, and go in one call."""
    pieces = np.full((len(groups), FEW_PIECES), None, object)
    for row, group in zip(pieces, groups, strict=True):
        row[: len(group.pieces)] = group.pieces if len(group.pieces) <= FEW_PIECES else None
    holes = shapely.get_num_interior_rings(pieces).sum(1)
    simple = ~shapely.is_missing(pieces[:, 0]) & (holes <= FEW_PIECES)
    unions = np.empty(len(groups), object)
    unions[simple] = shapely.orient_polygons(shapely.union_all(pieces[simple], axis=1))
    unions[~simple] = [_large_union(groups[index]) for index in np.flatnonzero(~simple)]
    return unions


def _large_union(group: _Group) -> shapely.Polygon:
    # A piece's holes never reach a seam, so only the shells need the overlay.
    rings, owners = shapely.get_rings(group.pieces, return_index=True)
    is_shell = np.diff(owners, prepend=-1) > 0
    merged = shapely.orient_polygons(shapely.union_all(shapely.polygons(rings[is_shell])))
    shell, *holes = shapely.get_rings(merged)
    return shapely.polygons(shell, [*holes, *rings[~is_shell]] or None)


@brief
def _distinct(pieces: Ints) -> Ints:
    """The pieces along a line, in order of number."""
    present = np.zeros(pieces.max() + 2, np.bool_)
    for piece in pieces:
        present[piece + 1] = True
    return np.flatnonzero(present[1:])


@brief
def _along_seam(codes: Bytes, pieces: Ints, facing: Bytes, theirs: Ints) -> tuple[Ints, Ints]:
    """The junctions between a seam's ends, and the pairs of pieces that join across it."""
    pinned, pairs, count = np.zeros(len(codes), np.bool_), np.empty((len(codes), 2), np.int64), 0
    for i in range(len(codes)):
        pinned[i] = i > 0 and is_junction(codes[i - 1], codes[i], facing[i - 1], facing[i])
        known = i > 0 and codes[i - 1] == facing[i - 1] == codes[i]
        if codes[i] == facing[i] and pieces[i] >= 0 and not known:
            pairs[count, 0], pairs[count, 1], count = pieces[i], theirs[i], count + 1
    return np.flatnonzero(pinned), pairs[:count]


@kernel
def _touching(bounds: Floats, boxes: Ints) -> NDArray[np.bool_]:
    west, north, east, south = np.inf, np.inf, -np.inf, -np.inf
    for i in range(len(bounds)):
        west, north = min(west, bounds[i, 0]), min(north, bounds[i, 1])
        east, south = max(east, bounds[i, 2]), max(south, bounds[i, 3])
    near = np.zeros(len(bounds), np.bool_)
    for box in range(len(boxes)):
        top, left, bottom, right = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        if left <= east and right >= west and top <= south and bottom >= north:
            for i in range(len(bounds)):
                across = bounds[i, 0] <= right and bounds[i, 2] >= left
                near[i] |= across and bounds[i, 1] <= bottom and bounds[i, 3] >= top
    return near
