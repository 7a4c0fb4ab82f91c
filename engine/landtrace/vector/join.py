"""Joining the pieces of regions across block edges, exactly, as the blocks arrive."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.legend import NODATA
from landtrace.raster.grid import Box
from landtrace.vector.trace import Bytes, Geometries, Ints, Pieces, point_key, seam_pins


@dataclass(frozen=True)
class Regions:
    """Whole regions in pixel coordinates; `confidence` is summed over their pixels.

    `pins` holds, among others, all of the pins on their outlines.
    """

    geometries: Geometries
    codes: Bytes
    pixels: Ints
    confidence: Ints
    pins: list[Ints]


@dataclass(eq=False)
class _Group:
    """The pieces of one region so far, and the number of their sides that face unseen blocks."""

    code: int
    pixels: int
    confidence: int
    pieces: list[shapely.Polygon]
    pins: list[Ints]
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


class Joiner:
    """Takes each of `blocks` once, in any order, and holds only the regions that are unfinished.

    The blocks lie on one regular grid; places with no block are nodata.
    """

    def __init__(self, blocks: Iterable[Box]) -> None:
        self._numbers = {block: number for number, block in enumerate(blocks)}
        self._boxes = np.array([*self._numbers]).reshape(-1, 4)
        self._unseen = np.ones(len(self._boxes), bool)
        seen_once: set[Box] = set()
        self._shared: dict[Box, _Side | None] = {}
        for seam in (seam for block in self._numbers for seam in _seams(block)):
            if seam in seen_once:
                self._shared[seam] = None
            seen_once.add(seam)
        self._open: dict[_Group, None] = {}  # an ordered set, so that runs repeat

    @property
    def open_pieces(self) -> Geometries:
        """The pieces of regions that may yet grow."""
        return np.array([piece for group in self._open for piece in group.pieces], object)

    def near_unseen(self, bounds: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which of these bounds (x0, y0, x1, y1) touch a block that has not arrived."""
        top, left, bottom, right = self._boxes[self._unseen].T
        near = np.zeros(len(bounds), bool)
        if len(bounds):
            (x0, y0), (x1, y1) = bounds[:, :2].min(0), bounds[:, 2:].max(0)
            close = (left <= x1) & (right >= x0) & (top <= y1) & (bottom >= y0)
            tree = shapely.STRtree(
                shapely.box(left[close], top[close], right[close], bottom[close])
            )
            near[tree.query(shapely.box(*bounds.T))[0]] = True
        return near

    def add(self, block: Box, pieces: Pieces) -> Regions:
        """Take a block's pieces, and return the regions that are now whole."""
        self._unseen[self._numbers[block]] = False
        geometries, (height, width) = pieces.geometries(), block.shape
        on_rim = np.unique(pieces.rim_pieces[pieces.rim_pieces >= 0])
        groups = {
            i: _Group(
                int(pieces.codes[i]),
                int(pieces.pixels[i]),
                int(pieces.confidence[i]),
                [geometries[i]],
                [pieces.pins],
            )
            for i in on_rim.tolist()
        }
        self._open.update(dict.fromkeys(groups.values()))
        touched = list(groups.values())
        cuts = np.cumsum([width, width, height])
        rims = zip(np.split(pieces.rim_codes, cuts), np.split(pieces.rim_pieces, cuts), strict=True)
        for seam, (codes, ids) in zip(_seams(block), rims, strict=True):
            side = _Side(codes, ids, {i: groups[i] for i in np.unique(ids[ids >= 0]).tolist()})
            touched += self._meet(seam, side)
        whole = [g for g in dict.fromkeys(group.root for group in touched) if not g.waiting]
        for group in whole:
            del self._open[group]
        inner = np.ones(len(geometries), bool)
        inner[on_rim] = False
        return Regions(
            np.concatenate([geometries[inner], np.array([_union(g) for g in whole], object)]),
            np.concatenate([pieces.codes[inner], np.array([g.code for g in whole], np.uint8)]),
            np.concatenate([pieces.pixels[inner], np.array([g.pixels for g in whole], int)]),
            np.concatenate(
                [pieces.confidence[inner], np.array([g.confidence for g in whole], int)]
            ),
            [pieces.pins, *{id(pins): pins for g in whole for pins in g.pins}.values()],
        )

    def _meet(self, seam: Box, side: _Side) -> list[_Group]:
        """Join across a seam, or wait for its other side. Returns that side's groups."""
        if seam in self._shared and self._shared[seam] is None:
            self._shared[seam] = side
            for group in side.groups.values():
                group.root.waiting += 1
            return []
        outside = _Side(np.full_like(side.codes, NODATA), np.full_like(side.pieces, -1), {})
        other = self._shared.pop(seam, None) or outside
        step = point_key(1, 0) if seam.top == seam.bottom else point_key(0, 1)
        pins = point_key(seam.left, seam.top) + step * seam_pins(side.codes, other.codes)
        for group in other.groups.values():
            group.root.waiting -= 1
        for group in (*side.groups.values(), *other.groups.values()):
            group.root.pins.append(pins)
        same = (side.codes == other.codes) & (side.pieces >= 0)
        for pair in np.unique(side.pieces[same] << 32 | other.pieces[same]).tolist():
            self._merge(side.groups[pair >> 32].root, other.groups[pair & 0xFFFFFFFF].root)
        return list(other.groups.values())

    def _merge(self, one: _Group, other: _Group) -> None:
        if one is other:
            return
        small, large = sorted((one, other), key=lambda group: len(group.pieces))
        large.pixels += small.pixels
        large.confidence += small.confidence
        large.waiting += small.waiting
        large.pieces += small.pieces
        large.pins += small.pins
        small.merged_into, small.pieces, small.pins = large, [], []
        del self._open[small]


def _seams(block: Box) -> Iterator[Box]:
    """The lines along a block's top, bottom, left and right."""
    top, left, bottom, right = block
    yield from (Box(y, left, y, right) for y in (top, bottom))
    yield from (Box(top, x, bottom, x) for x in (left, right))


def _union(group: _Group) -> shapely.Polygon:
    """Whole-number coordinates make this exact."""
    if len(group.pieces) == 1:
        return group.pieces[0]
    # A piece's holes never reach a seam, so only the shells need the overlay.
    rings, owners = shapely.get_rings(group.pieces, return_index=True)
    is_shell = np.diff(owners, prepend=-1) > 0
    merged = shapely.union_all(shapely.polygons(rings[is_shell]))
    merged = shapely.orient_polygons(shapely.simplify(merged, 0, preserve_topology=False))
    if is_shell.all():
        return merged
    shell, *holes = shapely.get_rings(merged)
    return shapely.polygons(shell, [*holes, *rings[~is_shell]])
