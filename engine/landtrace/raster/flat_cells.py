"""Finding the small squares of a raster that are all of one colour, which is where fill can be."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.edges import Mask
from landtrace.raster.fill_colours import Colour
from landtrace.raster.grid import Box

Reader = Callable[[Box], tuple[NDArray[Any], Mask | None]]
"""Gives a box's pixels (bands, H, W) and which are valid."""
Cells = dict[Colour, NDArray[np.int64]]
"""The rows and columns (N, 2) of the cells that are wholly of each colour."""

CELL = 16
CHUNK = 256
"""The side of the squares whose cells are remembered together."""
CHUNKS_REMEMBERED = 2**13


class FlatCells:
    """Searches each chunk of a raster once, when it is first asked about."""

    def __init__(self, read: Reader, whole: Box) -> None:
        self._read, self._whole = read, whole
        self._chunks: dict[Box, Cells] = {}

    def near(self, box: Box) -> Cells:
        """The flat cells of all chunks that the box touches."""
        chunks = {chunk: self._chunks.get(chunk) for chunk in self._whole.squares(box, CHUNK)}
        if missing := [chunk for chunk, cells in chunks.items() if cells is None]:
            around = Box.around(missing)
            searched = _search(*self._read(around), around)
            chunks |= {chunk: searched.get(chunk[:2], {}) for chunk in missing}
            remember(self._chunks, chunks, CHUNKS_REMEMBERED)
        listed: dict[Colour, list[NDArray[np.int64]]] = {}
        for found in chunks.values():
            for colour, cells in (found or {}).items():
                listed.setdefault(colour, []).append(cells)
        return {colour: np.concatenate(cells) for colour, cells in listed.items()}


def _search(pixels: NDArray[Any], valid: Mask | None, box: Box) -> dict[Any, Cells]:
    """The flat cells of a box of whole chunks, by their chunk's top and left."""
    height, width = (side // CELL for side in box.shape)

    def in_cells(plane: NDArray[Any]) -> NDArray[Any]:
        return plane[: height * CELL, : width * CELL].reshape(height, CELL, width, CELL)

    # Three pixels of one band rule out nearly all cells of a photograph.
    first = in_cells(pixels[0])
    corner = first[:, 0, :, 0]
    rows, cols = np.nonzero((corner == first[:, -1, :, -1]) & (corner == first[:, 5, :, 9]))
    for plane in (*pixels, *([] if valid is None else [valid])):
        cells = in_cells(plane)[rows, :, cols]
        flat = (cells == (True if plane is valid else cells[:, :1, :1])).all(axis=(1, 2))
        rows, cols = rows[flat], cols[flat]
    if not rows.size:
        return {}
    places = np.stack([rows, cols], axis=1) + np.array(box[:2]) // CELL
    keys = np.hstack([places * CELL // CHUNK * CHUNK, pixels[:, rows * CELL, cols * CELL].T])
    order = np.lexsort(keys.T)
    keys, places = keys[order], places[order]
    starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)])
    found: dict[Any, Cells] = {}
    for key, group in zip(keys[starts].tolist(), np.split(places, starts[1:]), strict=True):
        found.setdefault((key[0], key[1]), {})[tuple(key[2:])] = group.copy()
    return found


def connected(cells: NDArray[np.int64], least: int) -> list[NDArray[np.int64]]:
    """The groups of touching cells that have at `least` so many."""
    left = {(row, col) for row, col in cells.tolist()}  # SciPy would take longer to load
    groups = []
    while left:
        group = [left.pop()]
        for row, col in group:
            touching = left.intersection(product(range(row - 1, row + 2), range(col - 1, col + 2)))
            left -= touching
            group.extend(touching)
        if len(group) >= least:
            groups.append(np.array(group))
    return groups


def remember(memory: dict[Box, Any], entries: dict[Box, Any], limit: int) -> None:
    """Add to a cache of about `limit` entries that threads share."""
    if len(memory) >= limit:
        memory.clear()  # unlike dropping the oldest, this needs no lock
    memory.update(entries)
