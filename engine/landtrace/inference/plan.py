"""The plan of a job: one scene-wide grid of tiles, and the independent blocks that use them."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.models.card import Card
from landtrace.options import SegmentOptions
from landtrace.raster.grid import Box
from landtrace.raster.pyramid import COG_TILE
from landtrace.raster.scene import Scene
from landtrace.vector.io.area import outline_of, pixels_of

SMALLEST_TILE = 128
BLOCK_BYTES = 160 * 2**20
"""The most that a default block's probabilities take, on either grid."""
CARRIED_BYTES = 128 * 2**20
"""The most that is spent on keeping a row of tiles for the row of blocks below it."""
MAX_BLOCKS = 2_000_000

_PREPARED = threading.Lock()
"""A prepared geometry is not safe in several threads, and each device has one."""


def default_overlap(card: Card, tile: int) -> int:
    """The card's, in pixels. docs/speed.md has the measurements behind the starters'."""
    return int(tile * card.overlap)


def tile_origins(length: int, tile: int, overlap: int) -> NDArray[np.int64]:
    """The fewest tiles that span `length`, spread evenly and the same from either end."""
    if length <= tile:
        return np.zeros(1, np.int64)
    count = math.ceil((length - tile) / (tile - overlap)) + 1
    origins = np.rint(np.linspace(0, length - tile, count)).astype(np.int64)
    origins[count - count // 2 :] = length - tile - origins[: count // 2][::-1]
    return origins


class Plan:
    """`blocks` and `window`, the part that is written, are in input pixels; tiles in the model's.

    `area` is where there is anything to map; None is everywhere.
    """

    def __init__(
        self, scene: Scene, card: Card, options: SegmentOptions, aoi: shapely.Geometry | None
    ) -> None:
        size = options.tile_size or card.tile_size
        overlap = default_overlap(card, size) if options.overlap is None else options.overlap
        if overlap > size * 3 // 4:
            raise InputError(
                f"--overlap is {overlap}; expected at most {size * 3 // 4} for tiles of {size}."
            )
        height, width = (
            size if card.fixed_tile else min(size, max(SMALLEST_TILE, math.ceil(side / 32) * 32))
            for side in scene.box.shape
        )
        self.tile_shape = (height, width)
        self.overlap = min(overlap, min(self.tile_shape) * 3 // 4)  # tiles shrink to a small scene
        self._origins = [
            tile_origins(length, tile, overlap)
            for length, tile in zip(scene.box.shape, self.tile_shape, strict=True)
        ]
        self._to_input = scene.to_input
        self.window = scene.grid.box if aoi is None else pixels_of(aoi)
        limits = [area for area in (aoi, scene.footprint) if area is not None]
        self.area = shapely.intersection_all(limits) if limits else None
        if self.area is not None and not self.area.area:
            raise InputError("The area of interest lies between the sheets, on none of them.")
        shapely.prepare(self.area)
        classes = len(card.classes)
        self.block_size = options.block_size or _default_block_size(scene.scale, classes)
        carried = CARRIED_BYTES / (4 * classes * height * width) * (size - overlap)
        self._panel = max(1, int(carried * scene.scale / self.block_size))
        self.blocks = [block for run in self.runs(self._blocks()) for block in run]

    def runs(self, blocks: Sequence[Box], side: int | None = None) -> list[list[Box]]:
        """Groups of neighbouring blocks, in an order in which they can share their tiles.

        They are squares of `side` blocks, or else panels as tall as the scene.
        """
        grouped = defaultdict(list)
        for block in sorted(blocks):
            row, col = (edge // self.block_size for edge in block.relative_to(self.window)[:2])
            panel, within = divmod(col, self._panel)
            grouped[(panel, row // side, within // side) if side else (panel,)].append(block)
        return [grouped[key] for key in sorted(grouped)]

    def tiles(self, block: Box) -> list[Box]:
        """The tiles that a block's pixels draw on, in the order in which they are blended."""
        needed = self._to_input.needs(block)
        tops, lefts = (
            origins[(origins < needed[axis + 2]) & (origins + side > needed[axis])].tolist()
            for axis, (origins, side) in enumerate(zip(self._origins, self.tile_shape, strict=True))
        )
        height, width = self.tile_shape
        tiles = [Box(top, left, top + height, left + width) for top in tops for left in lefts]
        if self.area is None:
            return tiles
        reach = 0 if self._to_input.identity else 1
        scale = np.tile(np.divide(self._to_input.target, self._to_input.source), 2)
        top, left, bottom, right = (np.array([tile.grown(reach) for tile in tiles]) * scale).T
        seen = shapely.intersection(shapely.box(left, top, right, bottom), outline_of(block))
        return [t for t, hit in zip(tiles, self._reaches(seen), strict=True) if hit]

    def _blocks(self) -> list[Box]:
        count = math.prod(math.ceil(side / self.block_size) for side in self.window.shape)
        if count > MAX_BLOCKS:
            raise InputError(
                f"The job has {count:,} blocks of {self.block_size} pixels; the limit is"
                f" {MAX_BLOCKS:,}. Raise --block-size, or map a smaller area."
            )
        blocks = list(self.window.split(self.block_size, self.block_size))
        if self.area is None:
            return blocks
        top, left, bottom, right = np.array(blocks).T
        hits = self._reaches(shapely.box(left, top, right, bottom))
        return [block for block, hit in zip(blocks, hits, strict=True) if hit]

    def _reaches(self, boxes: NDArray[np.object_]) -> NDArray[np.bool_]:
        """Which boxes overlap the area by more than an edge."""
        inner = shapely.buffer(boxes, -0.01, join_style="mitre")
        with _PREPARED:
            hits: NDArray[np.bool_] = shapely.intersects(self.area, inner)
        return hits


def _default_block_size(scale: float, classes: int) -> int:
    """About 2,048 model pixels, in whole tiles of the output."""
    affordable = math.sqrt(BLOCK_BYTES / (4 * classes)) * min(1, scale)
    return max(1, int(min(2048 * scale * 1.01, affordable) / COG_TILE)) * COG_TILE


def run_side(blocks: int, workers: int) -> int:
    """The side of a run, in blocks.

    Large runs share more tiles; several runs a worker keep all of them busy to the end.
    """
    return max(1, min(8, math.isqrt(blocks // (4 * workers))))
