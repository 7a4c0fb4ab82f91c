"""3 by 3 convolutions on the CPU in float32, with a quarter of the multiplications.

This is Winograd's F(4x4, 3x3), after Lavin and Gray (2016). Each patch of 6 by 6 pixels becomes 36
terms, one matrix product a term mixes the channels, and the results become 4 by 4 pixels.

The loops run over flat arrays with unsigned indices, which lets the compiler vectorise them.
"""

import math

import numpy as np
import torch
from numpy import float32, uint64
from numpy.typing import NDArray
from torch import Tensor, nn

from landtrace.core.jit import inlined, kernel

Floats = NDArray[float32]
Run = tuple[int, int]
"""Where the first of several runs of values starts in a flat array, and how far apart they are."""

STEP, PATCH = 4, 6
PATCHES_AT_ONCE = 255
"""Few enough to stay in the cache, and odd, so that the terms fall into different cache sets."""
KERNEL_TERMS = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
TWO, FOUR, EIGHT = map(float32, (2, 4, 8))


class Winograd(nn.Module):
    """A 3 by 3 convolution that keeps the size, then "relu", "gelu" or "none"."""

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        one_axis = torch.tensor(KERNEL_TERMS)
        taps = conv.weight.detach().permute(2, 3, 1, 0)
        self._weights = torch.tensordot(torch.kron(one_axis, one_axis), taps.flatten(0, 1), 1)
        self._bias = conv.get_parameter("bias").detach().repeat(STEP).numpy()
        self._floor = float32(0 if activation == "relu" else -np.inf)
        self._gelu = activation == "gelu"

    def forward(self, x: Tensor) -> Tensor:
        size, _, height, width = x.shape
        terms, inputs, outputs = self._weights.shape
        pixels = x.permute(0, 2, 3, 1).contiguous().numpy()
        out = x.new_empty(size, height, width, outputs)
        patches = size * math.ceil(height / STEP) * math.ceil(width / STEP)
        rounds = math.ceil(patches / PATCHES_AT_ONCE)
        batch = math.ceil(patches / rounds) | 1
        given, mixed = x.new_zeros(terms, batch, inputs), x.new_empty(terms, batch, outputs)
        for first in range(0, patches, batch):
            count = min(batch, patches - first)
            _to_terms(pixels, first, count, given.numpy())
            torch.bmm(given, self._weights, out=mixed)
            _to_pixels(mixed.numpy(), first, count, self._bias, self._floor, out.numpy())
        if self._gelu:
            torch.ops.aten.gelu_(out)
        return out.permute(0, 3, 1, 2)


@kernel
def _to_terms(pixels: Floats, first: int, count: int, terms: Floats) -> None:
    """Patches of `pixels` (N, H, W, C), from the `first` on, to `terms` (36, patches, C)."""
    _, height, width, channels = pixels.shape
    source, target = pixels.reshape(-1), terms.reshape(-1)
    line, row_length, plane = PATCH * channels, width * channels, terms[0].size
    padded, half = np.empty(PATCH * line, float32), np.empty(PATCH * line, float32)
    for number in range(count):
        top, left, start = _place(pixels.shape, first + number, 1)
        if 0 <= top <= height - PATCH and 0 <= left <= width - PATCH:
            _spread(source, (start, row_length), half, (0, line), line)
        else:
            padded[:] = 0
            for row in range(max(0, -top), min(PATCH, height - top)):
                for at in range(max(0, -left) * channels, min(PATCH, width - left) * channels):
                    padded[uint64(row * line + at)] = source[uint64(start + row * row_length + at)]
            _spread(padded, (0, line), half, (0, line), line)
        for row in range(PATCH):
            to = row * PATCH * plane + number * channels
            _spread(half, (row * line, channels), target, (to, plane), channels)


@kernel
def _to_pixels(
    terms: Floats, first: int, count: int, bias: Floats, floor: float32, pixels: Floats
) -> None:
    """The way back, adding a `bias` for each value of a patch's row."""
    _, height, width, channels = pixels.shape
    source, target = terms.reshape(-1), pixels.reshape(-1)
    line, row_length, plane = STEP * channels, width * channels, terms[0].size
    half, patch = np.empty(PATCH * line, float32), np.empty(STEP * line, float32)
    for number in range(count):
        for row in range(PATCH):
            at = row * PATCH * plane + number * channels
            _gather(source, (at, plane), half, (row * line, channels), channels)
        _gather(half, (0, line), patch, (0, line), line)
        top, left, start = _place(pixels.shape, first + number, 0)
        for row in range(min(STEP, height - top)):
            for at in range(min(STEP, width - left) * channels):
                value = patch[uint64(row * line + at)] + bias[uint64(at)]
                target[uint64(start + row * row_length + at)] = floor if value < floor else value


@inlined
def _place(shape: tuple[int, ...], patch: int, margin: int) -> tuple[int, int, int]:
    """A patch's first row and column in its image, and its first index in the flat batch."""
    _, height, width, channels = shape
    rows, cols = (height + STEP - 1) // STEP, (width + STEP - 1) // STEP
    top, left = patch // cols % rows * STEP - margin, patch % cols * STEP - margin
    return top, left, ((patch // (rows * cols) * height + top) * width + left) * channels


@inlined
def _spread(source: Floats, given: Run, target: Floats, wanted: Run, length: int) -> None:
    """Six pixels to six terms, along one axis.

    Equal pixels must give five exact zeros. Rounding would otherwise make a pattern of even ground,
    which MSNet's pooling would take for detail.
    """
    for n in range(length):
        a, b, c = source[_at(given, 0, n)], source[_at(given, 1, n)], source[_at(given, 2, n)]
        d, e, f = source[_at(given, 3, n)], source[_at(given, 4, n)], source[_at(given, 5, n)]
        even_at_1, odd_at_1, even_at_2, odd_at_2 = e - FOUR * c, d - FOUR * b, e - c, TWO * (d - b)
        target[_at(wanted, 0, n)] = FOUR * (a - c) + even_at_2
        target[_at(wanted, 1, n)] = even_at_1 + odd_at_1
        target[_at(wanted, 2, n)] = even_at_1 - odd_at_1
        target[_at(wanted, 3, n)] = even_at_2 + odd_at_2
        target[_at(wanted, 4, n)] = even_at_2 - odd_at_2
        target[_at(wanted, 5, n)] = (f - d) - TWO * odd_at_2


@inlined
def _gather(source: Floats, given: Run, target: Floats, wanted: Run, length: int) -> None:
    """Six terms to four pixels, along one axis."""
    for n in range(length):
        a, b, c = source[_at(given, 0, n)], source[_at(given, 1, n)], source[_at(given, 2, n)]
        d, e, f = source[_at(given, 3, n)], source[_at(given, 4, n)], source[_at(given, 5, n)]
        even_at_1, odd_at_1, even_at_2, odd_at_2 = b + c, b - c, d + e, d - e
        target[_at(wanted, 0, n)] = a + even_at_1 + even_at_2
        target[_at(wanted, 1, n)] = odd_at_1 + TWO * odd_at_2
        target[_at(wanted, 2, n)] = even_at_1 + FOUR * even_at_2
        target[_at(wanted, 3, n)] = odd_at_1 + EIGHT * odd_at_2 + f


@inlined
def _at(runs: Run, run: int, offset: int) -> uint64:
    return uint64(runs[0] + run * runs[1] + offset)
