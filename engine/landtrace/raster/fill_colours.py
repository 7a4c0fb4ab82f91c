"""Which values and colours of a raster can be fill, judged from its sample."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.edges import NOISE, distance_from

log = logging.getLogger(__name__)

Colour = tuple[float, ...]

PURE = 3 / 255
"""How far lossy compression moves flat black or white, as a share of the value range."""
DRAWN_SHARE = 0.3
"""Three exact colours hold at least this share of a drawing, and far less of a photograph."""
VIVID = 0.45
SAMPLED = 2**14


class FillColours:
    """`sample` gives the raster's sampled pixels (bands, N), from `black` to `white`."""

    def __init__(self, sample: Callable[[], NDArray[Any]], black: float, white: float) -> None:
        self.span = white - black
        self._sample, self._black, self._white = sample, black, white
        self._pixels: NDArray[Any] | None = None
        self._allowed: dict[Colour, bool] = {}

    def is_pure(self, colour: Colour) -> bool:
        """Whether each band is at or beyond black or white, as in magenta."""
        margin = PURE * self.span
        return not any(self._black + margin < value < self._white - margin for value in colour)

    def is_white(self, colour: Colour) -> bool:
        return min(colour) >= self._white - PURE * self.span

    def is_vivid(self, colour: Colour) -> bool:
        """Whether it is more colourful than any even ground."""
        return max(colour) - min(colour) > VIVID * self.span

    def is_mid_grey(self, colour: Colour) -> bool:
        """Whether it is exactly neutral, and neither as dark as water nor as light as a roof."""
        share = (colour[0] - self._black) / self.span
        return len(colour) >= 3 and len(set(colour)) == 1 and 0.25 < share < 0.8

    def allows(self, colour: Colour) -> bool:
        """Any colour can be fill in a photograph. In a drawing, flat colours are the picture."""
        if colour not in self._allowed:
            self._allowed[colour] = self.is_pure(colour) or self._is_photograph_around(colour)
        return self._allowed[colour]

    def _is_photograph_around(self, colour: Colour) -> bool:
        if self._pixels is None:
            pixels = self._sample()
            self._pixels = pixels[:, :: 1 + pixels.shape[1] // SAMPLED].copy()
        rest = self._pixels[:, distance_from(colour, self._pixels, self.span) > NOISE]
        ordered = rest[:, np.lexsort(rest)]
        changes = np.flatnonzero((ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
        counts = np.diff([-1, *changes, rest.shape[1] - 1])
        return bool(np.sort(counts)[-3:].sum() < DRAWN_SHARE * rest.shape[1])


def stray_values(name: str, pixels: NDArray[Any]) -> list[float]:
    """Untagged nodata values, such as -9999, among sampled `pixels` (bands, N).

    Such a value is in all bands at once, and lies far outside all others.
    """
    found: list[float] = []
    for lowest in (True, False) if pixels.size else ():
        value = pixels.min() if lowest else pixels.max()
        rest = pixels[:, (pixels != value).all(axis=0)]
        if not rest.size or not (pixels == value).all(axis=0).any():
            continue
        low, high = float(rest.min()), float(rest.max())
        if lowest:
            far = value < 0 and low - float(value) > 0.1 * (high - low)
        else:  # white may be far above the rest, if they are dark
            far = value > 255 and float(value) > 8 * high > 0
        if far and low < high:
            log.info("Taking %g in %s as nodata. --nodata none keeps it.", value, name)
            found.append(float(value))
            pixels = rest
    return found
