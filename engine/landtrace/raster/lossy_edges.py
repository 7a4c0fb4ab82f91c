"""Telling fill from flat ground where JPEG has softened its edge.

JPEG keeps flat blocks exact, so fill stays exact up to the blocks that hold its edge, and other
ground lies beyond these all round. Calm water, clipped roofs and shadows also have places where
they come and go. Steepness is judged on brightness, which JPEG keeps far better than colour.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.edges import REACH, RINGING, Floats, Mask
from landtrace.raster.fill_colours import Colour

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LEAD = RINGING + 4
"""How far past its flat cells an area's edge is looked for."""
LEAST_LINES = 32
LEAST_RISE = 24
OTHER_GROUND = 6
"""The least mean difference of the ground beyond an edge. Differences run from 0 to 255."""


class LossyEdge(NamedTuple):
    """What lines out of a flat area show of its edge. All is 0 if there are too few."""

    enclosure: float = 0.0
    """The share of the lines that end on other ground."""
    sharpness: float = 0.0
    """The median share of the rise that is made from one pixel to the next."""
    ringing: float = 0.0
    """The median noise before the rise, as a share of it."""


def lossy_edge(
    colour: Colour, pixels: NDArray[Any], valid: Mask | None, core: Mask, span: float
) -> LossyEdge:
    """The edge round `core`, which has exactly this colour. `span` counts as 255."""
    shown = np.ones_like(core) if valid is None else valid
    lines = np.concatenate(
        [_lines_out(*(np.rot90(a, k, (-2, -1)) for a in (pixels, shown, core))) for k in range(4)],
        axis=1,
    )
    differences = (lines - np.array(colour, np.float32)[:, None, None]) * np.float32(255 / span)
    differences = _from_first_change(differences)
    brightness = abs(np.average(differences[:3], 0, LUMA[: len(differences)]))
    rising = brightness[brightness.max(1, initial=0) >= LEAST_RISE]
    if len(rising) < LEAST_LINES:
        return LossyEdge()
    beyond = abs(differences[..., -6:]).max(0).mean(1)
    return LossyEdge(float(np.mean(beyond >= OTHER_GROUND)), *_steepness(rising))


def _lines_out(pixels: NDArray[Any], shown: Mask, core: Mask) -> Floats:
    """The pixels (bands, N, length) to the right of `core` on every other row, where all shown."""
    inside = core[::2, : max(0, core.shape[1] - LEAD - REACH + 1)]
    rows, cols = np.nonzero(inside[:, :-1] & ~inside[:, 1:])
    places = 2 * rows[:, None], cols[:, None] + np.arange(LEAD + REACH)
    lines: Floats = pixels[:, *places][:, shown[places].all(1)].astype(np.float32)
    return lines


def _from_first_change(differences: Floats) -> Floats:
    """Each line from its last exact pixel on. Lines that run along the edge are left out."""
    changed = differences[..., :LEAD].any(0)
    kept = np.flatnonzero(changed.any(1))
    starts = changed[kept].argmax(1) - 1
    return differences[:, kept[:, None], starts[:, None] + np.arange(REACH)]


def _steepness(lines: Floats) -> tuple[float, float]:
    """The `LossyEdge.sharpness` and `ringing` of lines of brightness."""
    feet = (lines[:, 1:-3] >= 0.4 * lines.max(1, keepdims=True)).argmax(1)[:, None]
    slopes = np.take_along_axis(lines, feet + np.arange(4), 1)
    rises = slopes.max(1).clip(min=1)
    steps = np.diff(slopes[:, :3]).max(1)
    noise = (lines * (np.arange(REACH) < feet - 1)).max(1)
    return float(np.median(steps / rises)), float(np.median(noise / rises))
