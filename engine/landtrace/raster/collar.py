"""Finding an untagged black or white collar.

A collar is flat, large and joined to the file's edge, which a shadow or a white roof is not, and
its own edge is a step or a straight line, which that of snow or black water is not. Its place is
found once, on a coarse view. At full resolution, pixels near that place are collar if they have
its colour. Unlike other fill, it may be as thin as a line.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.edges import NOISE, RINGING, Mask, distance_from, flat_area
from landtrace.raster.fill_colours import PURE
from landtrace.raster.grid import Box
from landtrace.raster.sample import View

log = logging.getLogger(__name__)

Reader = Callable[[Sequence[View]], list[tuple[NDArray[Any], Mask | None]]]
"""Gives each view's pixels, and where the file's own mask shows them."""

HALO = 3
"""The context that `Collar.covers` needs around a box."""
LEAST_CONTACT = 16
LEAST_PIXELS = 4096
WINDOWS, WINDOW = 12, 96
"""How many places along a region's edge are looked at closely, and their side."""


@dataclass(frozen=True)
class Collar:
    """`core` cells of the coarse view are collar; `near` ones are where they have its `value`."""

    value: float
    tolerance: float
    shape: tuple[int, int]
    core: Mask
    near: Mask

    def covers(self, pixels: NDArray[Any], box: Box) -> Mask | None:
        """Which of the box's pixels (bands, H, W) are collar; None if none can be."""
        rows, cols = (
            (2 * np.arange(box[axis], box[axis + 2]) + 1) * cells // (2 * self.shape[axis])
            for axis, cells in enumerate(self.near.shape)
        )
        if not self.near[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1].any():
            return None
        near = self.near[rows][:, cols]
        covered: Mask = near & _matches(pixels, self.value, self.tolerance)
        if self.tolerance:
            from scipy import ndimage

            covered |= near & ndimage.minimum_filter(ndimage.maximum_filter(covered, 3), 3)
            covered |= self.core[rows][:, cols] & _matches(pixels, self.value, 2 * self.tolerance)
        return covered


def find_collars(read: Reader, coarse: View, black: float, white: float) -> list[Collar]:
    """The collars of a raster whose values run from `black` to `white`."""
    whole, (rows, cols) = coarse
    height, width = whole.shape
    span = white - black
    step = max(1, height // rows, width // cols)  # the edges' cells are the coarse view's
    across = [Box(top, 0, top + step, width).clipped(whole) for top in (0, height - step)]
    down = [Box(0, left, height, left + step).clipped(whole) for left in (0, width - step)]
    edges = read([(box, (1, cols)) for box in across] + [(box, (rows, 1)) for box in down])
    dtype = edges[0][0].dtype
    values = {0.0, black, white, float(np.iinfo(dtype).max) if dtype.kind in "ui" else white}

    def flat(view: tuple[NDArray[Any], Mask | None], value: float) -> Mask:
        matches = _matches(view[0], value, PURE * span)
        return matches if view[1] is None else matches & view[1]

    # The edges are cheap to read, and most files have no collar.
    suspects = [v for v in sorted(values) if any(_has_run(flat(e, v).ravel()) for e in edges)]
    if not suspects:
        return []
    from scipy import ndimage

    (view,) = read([coarse])
    level = (view[0] == np.roll(view[0], 1, axis=2)).all(axis=0)
    collars = []
    for value in suspects:
        was_cut = partial(_was_cut, read, whole, value, span)
        region = _large_edge_regions(flat(view, value), level, height * width, was_cut)
        if not region.any():
            continue
        cell = height / region.shape[0]
        core = ndimage.minimum_filter(region, 3)
        lossy = _is_noisy(view[0], region, value)
        reach = 2 + (int(RINGING / cell) if lossy else 0)
        near = ndimage.maximum_filter(region, 2 * reach + 1)
        collars.append(Collar(value, NOISE / 255 * span if lossy else 0, whole.shape, core, near))
        log.info(
            "Taking a collar of value %g, %.0f%% of the raster, as nodata. --nodata none keeps it.",
            value,
            100 * region.mean(),
        )
    return collars


def _matches(pixels: NDArray[Any], value: float, tolerance: float) -> Mask:
    low, high = np.float64(value - tolerance), np.float64(value + tolerance)
    matches: Mask = (pixels.min(axis=0) >= low) & (pixels.max(axis=0) <= high)
    return matches


def _has_run(line: Mask) -> bool:
    length = min(LEAST_CONTACT, len(line))
    return bool(np.lib.stride_tricks.sliding_window_view(line, length).all(axis=1).any())


def _large_edge_regions(
    flat: Mask, level: Mask, pixels: int, was_cut: Callable[[Mask], bool]
) -> Mask:
    """The connected parts of `flat` that are too large, along the edge, to be a roof or shadow.

    `level` cells equal their neighbour exactly, which those of dark water or snow rarely do.
    """
    from scipy import ndimage

    labels, count = ndimage.label(flat)

    def share(cells: NDArray[Any]) -> NDArray[np.float64]:
        return np.bincount(cells.ravel(), minlength=count + 1) / max(1, cells.size)

    area = share(labels)
    contact = np.max([share(s) for s in (labels[0], labels[-1], labels[:, 0], labels[:, -1])], 0)
    corner = share(labels[[0, 0, -1, -1], [0, -1, 0, -1]]) > 0
    large = (contact >= 0.5) | (corner & (contact >= 0.2)) | ((contact > 0) & (area >= 0.1))
    large &= (contact >= 0.9) | (area * pixels >= LEAST_PIXELS)  # a small file may be one roof
    large &= (contact >= 0.9) & (area < 0.1) | (share(labels[level]) * level.mean() >= 0.6 * area)
    large[0] = False
    for label in np.flatnonzero(large):
        large[label] = was_cut(labels == label)
    if large.any():  # a file with a collar often has smaller pieces of it in its other corners
        large[1:] |= corner[1:]
    region: Mask = large[labels]
    return region


def _was_cut(read: Reader, whole: Box, value: float, span: float, region: Mask) -> bool:
    """Whether a region of the coarse view ends as fill does, seen at full resolution."""
    from scipy import ndimage

    cell = np.divide(whole.shape, region.shape)
    edge = (np.argwhere(region & ndimage.maximum_filter(~region, 3)) + 0.5) * cell
    places = edge[:: max(1, len(edge) // WINDOWS)].astype(int).tolist()
    reach = WINDOW // 2 + int(cell.max())
    boxes = [Box(row, col, row, col).grown(reach).clipped(whole) for row, col in places]
    votes = []
    for pixels, shown in read([(box, box.shape) for box in boxes]):
        distance = distance_from(value, pixels, span)
        core = ndimage.minimum_filter(distance <= 255 * PURE, 5)
        if core.any():
            area = flat_area(distance, core, shown, blur=1)
            votes.append(area.cut or area.straight)
    return 3 * sum(votes) >= len(votes)


def _is_noisy(pixels: NDArray[Any], region: Mask, value: float) -> bool:
    """Whether the cells along the region's boundary are only nearly of its value."""
    from scipy import ndimage

    boundary = region & ndimage.maximum_filter(~region, 5)
    return bool(boundary.any() and np.mean(_matches(pixels[:, boundary], value, 0)) < 0.98)
