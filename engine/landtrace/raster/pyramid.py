"""Compressing a raster's tiles and those of its overviews, from blocks in any order."""

import math
import threading
import zlib
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.cog import Image
from landtrace.raster.grid import Box

COG_TILE = 512
CLASS_LEVEL = 7
"""From this level on, zlib finds a map's row in the one above about as well as GDAL does."""

Place = tuple[int, int]
"""An offset and a length in the scratch file."""


class Pyramid:
    """Any thread may `add`. Tiles, and the parts of unfinished ones, wait in the file `scratch`.

    `nodata` is one pixel: a byte, or a float32 a band. Overviews of floats average; those of bytes
    take every second pixel.
    """

    def __init__(self, shape: tuple[int, int], nodata: NDArray[Any], scratch: Path) -> None:
        self._nodata = nodata
        self._levels = [Box(0, 0, *shape)]
        while max(self._levels[-1].shape) > COG_TILE:
            self._levels.append(_halved(self._levels[-1]))
        self._file = scratch.open("w+b")
        self._lock = threading.Lock()
        self._end = 0
        self._parts: list[dict[Box, list[tuple[Box, Place]]]] = [{} for _ in self._levels]
        self._places = [
            np.zeros((*(math.ceil(side / COG_TILE) for side in level.shape), 2), np.int64)
            for level in self._levels
        ]

    def add(self, box: Box, values: NDArray[Any], level: int = 0) -> None:
        """Take the values (bands, H, W) of a box that overlaps no earlier one."""
        image = self._levels[level]
        touched = box.aligned(COG_TILE, COG_TILE)
        inner = Box(
            box.top + -box.top % COG_TILE,
            box.left + -box.left % COG_TILE,
            box.bottom if box.bottom == image.bottom else box.bottom - box.bottom % COG_TILE,
            box.right if box.right == image.right else box.right - box.right % COG_TILE,
        )
        if not inner.empty:
            self._add_tiles(level, inner, values[:, *inner.within(box)])
        for tile in touched.clipped(image).split(COG_TILE, COG_TILE) if inner != box else ():
            part = tile.clipped(box)
            if part != tile and self._park(level, tile, part, values[:, *part.within(box)]):
                self.complete(level, tile)

    def unfinished(self) -> Iterator[list[tuple[int, Box]]]:
        """After the last block: each level's tiles with gaps, to `complete` before the next's."""
        for level, parts in enumerate(self._parts):
            yield [(level, tile) for tile in parts]

    def complete(self, level: int, tile: Box) -> None:
        """Put a tile together from its parts, with nodata between them."""
        values = self._empty(tile.shape)
        for part, place in self._parts[level].pop(tile):
            stored = np.frombuffer(zlib.decompress(self._fetch(place)), values.dtype)
            values[:, *part.within(tile)] = stored.reshape(-1, *part.shape)
        self.add(tile, values, level)

    def contents(self) -> tuple[list[Image], Iterator[bytes]]:
        """What `write_cog` takes. Tiles that got no block are nodata."""
        empty = self._compressed(self._empty((1, 1)))
        images = []
        for level, places in zip(self._levels, self._places, strict=True):
            sizes = places[..., 1].ravel()
            images.append(Image(level.shape, np.where(sizes, sizes, len(empty))))
        rows = (row.tolist() for places in reversed(self._places) for row in places)
        return images, (self._fetch(place) if place[1] else empty for row in rows for place in row)

    def close(self) -> None:
        self._file.close()

    def _add_tiles(self, level: int, box: Box, values: NDArray[Any]) -> None:
        tops, lefts = (range(0, side, COG_TILE) for side in box.shape)
        tiles = [
            self._compressed(values[:, top : top + COG_TILE, left : left + COG_TILE])
            for top in tops
            for left in lefts
        ]
        sizes = [len(tile) for tile in tiles]
        start, _ = self._keep(b"".join(tiles))
        places = np.array([*zip(accumulate(sizes, initial=start), sizes, strict=False)])
        below = self._places[level][box.top // COG_TILE :, box.left // COG_TILE :]
        below[: len(tops), : len(lefts)] = places.reshape(len(tops), len(lefts), 2)
        if level + 1 < len(self._levels):
            self.add(_halved(box), _shrunk(values), level + 1)

    def _park(self, level: int, tile: Box, part: Box, values: NDArray[Any]) -> bool:
        """Keep a part of a tile, and tell whether it was the last."""
        place = self._keep(_deflated(values))
        with self._lock:
            parts = self._parts[level].setdefault(tile, [])
            parts.append((part, place))
            return sum(math.prod(box.shape) for box, _ in parts) == math.prod(tile.shape)

    def _empty(self, shape: tuple[int, ...]) -> NDArray[Any]:
        return np.broadcast_to(self._nodata[:, None, None], (len(self._nodata), *shape)).copy()

    def _compressed(self, values: NDArray[Any]) -> bytes:
        if values.shape[1:] != (COG_TILE, COG_TILE):
            padded = self._empty((COG_TILE, COG_TILE))
            padded[:, : values.shape[1], : values.shape[2]] = values
            values = padded
        if values.dtype.kind == "f":
            return _deflated(_predicted(values))
        return zlib.compress(np.ascontiguousarray(values).data, CLASS_LEVEL)

    def _keep(self, content: bytes) -> Place:
        with self._lock:
            self._file.seek(self._end)
            self._file.write(content)
            self._end += len(content)
            return self._end - len(content), len(content)

    def _fetch(self, place: Place) -> bytes:
        with self._lock:
            self._file.seek(place[0])
            return self._file.read(place[1])


def _deflated(values: NDArray[Any]) -> bytes:
    # Matching only runs is several times as quick as the usual search, and smaller on floats.
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    return deflate.compress(np.ascontiguousarray(values).data) + deflate.flush()


def _predicted(values: NDArray[Any]) -> NDArray[np.uint8]:
    """TIFF's predictor 3: each row's bytes in order of significance, less the previous pixel's."""
    bands, height, width = values.shape
    split = values.astype(">f4", order="C").view(np.uint8).reshape(bands, height, width, 4)
    rows = np.empty((height, 4, width, bands), np.uint8)
    for band in range(bands):
        rows[..., band] = split[band].transpose(0, 2, 1)
    flat = rows.reshape(height, -1)
    flat[:, bands:] -= flat[:, :-bands]
    return flat


def _halved(box: Box) -> Box:
    return Box(*(math.ceil(edge / 2) for edge in box))


def _shrunk(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "f":
        return values[:, ::2, ::2]
    sums = np.zeros_like(values[:, ::2, ::2])
    counts = np.zeros(sums.shape, np.uint8)
    for top, left in np.ndindex(2, 2):
        quarter = values[:, top::2, left::2]
        covered = np.s_[:, : quarter.shape[1], : quarter.shape[2]]
        sums[covered] += np.fmax(quarter, 0)  # probabilities: only NaN is changed
        counts[covered] += ~np.isnan(quarter)
    with np.errstate(invalid="ignore"):
        means: NDArray[Any] = sums / counts
    return means
