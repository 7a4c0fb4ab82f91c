"""MSNet's pooling and unpooling on the CPU in float32, with no array of indices."""

from numpy import float32, uint64
from torch import Tensor

from landtrace.core.jit import Floats, inlined, kernel
from landtrace.networks.unpooling import IndexPooling


class ComparingPooling(IndexPooling):
    """A level is its own record of the winners: unpooling compares its cells again.

    So it must unpool onto the very level that it pooled.
    """

    def pool(self, level: Tensor) -> tuple[Tensor, Tensor]:
        size, channels, height, width = level.shape
        maxima = level.new_empty(size, height // 2, width // 2, channels)
        _maxima(_rows(level), maxima.flatten(0, 1).numpy())
        return maxima.permute(0, 3, 1, 2), level

    def unpool_onto(self, level: Tensor, x: Tensor, winners: Tensor) -> Tensor:
        summed = level.permute(0, 2, 3, 1).contiguous()
        _add_to_winners(summed.flatten(0, 1).numpy(), _rows(x))
        return summed.permute(0, 3, 1, 2)


def _rows(maps: Tensor) -> Floats:
    """(N, C, H, W) as (NH, W, C), which takes no copy if the maps are channels-last."""
    return maps.permute(0, 2, 3, 1).contiguous().flatten(0, 1).numpy()


@kernel
def _maxima(level: Floats, maxima: Floats) -> None:
    rows, cols, channels = maxima.shape
    source, target = level.reshape(-1), maxima.reshape(-1)
    for cell in range(rows * cols):
        one, two, three, four = _corners(cell, cols, channels)
        for n in range(uint64(channels)):
            a, b, c, d = source[one + n], source[two + n], source[three + n], source[four + n]
            target[uint64(cell * channels) + n] = max(max(a, b), max(c, d))


@kernel
def _add_to_winners(level: Floats, x: Floats) -> None:
    """Of equal pixels the first wins, as in torch."""
    rows, cols, channels = x.shape
    source, target = x.reshape(-1), level.reshape(-1)
    for cell in range(rows * cols):
        one, two, three, four = _corners(cell, cols, channels)
        for n in range(uint64(channels)):
            a, b, c, d = target[one + n], target[two + n], target[three + n], target[four + n]
            value, above = source[uint64(cell * channels) + n], max(a, b) >= max(c, d)
            upper, lower = value * float32(above), value * float32(not above)
            left, bottom_left = upper * float32(a >= b), lower * float32(c >= d)
            target[one + n], target[two + n] = a + left, b + (upper - left)
            target[three + n], target[four + n] = c + bottom_left, d + (lower - bottom_left)


@inlined
def _corners(cell: int, cols: int, channels: int) -> tuple[uint64, uint64, uint64, uint64]:
    """Where a cell's four pixels start in the flat level."""
    upper = 2 * (cell + cell // cols * cols) * channels
    lower = upper + 2 * cols * channels
    return uint64(upper), uint64(upper + channels), uint64(lower), uint64(lower + channels)
