"""The eight ways to flip and turn a tile."""

from itertools import product
from typing import NamedTuple

from torch import Tensor

from landtrace.raster.grid import Grid


class Orientation(NamedTuple):
    """Swap rows and columns if `transposed`, then reverse these `flipped` dimensions."""

    transposed: bool = False
    flipped: tuple[int, ...] = ()

    def apply(self, tiles: Tensor) -> Tensor:
        return self._flip(tiles.mT if self.transposed else tiles)

    def undo(self, tiles: Tensor) -> Tensor:
        return self._flip(tiles).mT if self.transposed else self._flip(tiles)

    def _flip(self, tiles: Tensor) -> Tensor:
        return tiles.flip(self.flipped) if self.flipped else tiles


EVERY_WAY = tuple(Orientation(*way) for way in product((False, True), ((), (-1,), (-2,), (-2, -1))))


def upright(grid: Grid) -> Orientation:
    """What brings north nearest to the top, so that a south-up file is seen as the clean one."""
    if grid.transform.is_identity:
        return Orientation()
    a, b, _, d, e, _ = grid.transform[:6]
    transposed = abs(b) + abs(d) > abs(a) + abs(e)
    east_per_column, north_per_row = (b, d) if transposed else (a, e)
    backwards = {-2: north_per_row > 0, -1: east_per_column < 0}
    return Orientation(transposed, tuple(axis for axis in backwards if backwards[axis]))
