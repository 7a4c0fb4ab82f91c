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
from landtrace.runtime.fusion import WINOGRAD_CHUNK

Floats = NDArray[float32]
Run = tuple[int, int]
"""Where the first of several runs of values starts in a flat array, and how far apart they are."""

STEP, PATCH = 4, 6
PATCHES_AT_ONCE = 255
"""Few enough to stay in the cache, and odd, so that the terms fall into different cache sets."""
RUN = 256
"""About so many values of each term are transformed at once. Short loops are not vectorised."""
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
    """A 3 by 3 convolution that keeps the size, then "relu", "gelu" or "none".

    Each group's inputs and outputs are a multiple of `WINOGRAD_CHUNK`.
    """

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        one_axis = torch.tensor(KERNEL_TERMS)
        taps = conv.weight.detach().unflatten(0, (conv.groups, -1)).flatten(3).permute(0, 3, 2, 1)
        self._weights = torch.einsum("tk,gkio->gtio", torch.kron(one_axis, one_axis), taps)
        self._weights = self._weights.contiguous()  # (groups, terms, inputs, outputs)
        bias = conv.get_parameter("bias").detach().view(conv.groups, -1)
        self._bias = bias.repeat(1, _together(bias.shape[1])).numpy()
        self._floor = float32(0 if activation == "relu" else -np.inf)
        self._gelu = activation == "gelu"

    def forward(self, x: Tensor) -> Tensor:
        size, _, height, width = x.shape
        groups, terms, inputs, outputs = self._weights.shape
        pixels = x.permute(0, 2, 3, 1).contiguous().numpy()
        out = x.new_empty(size, height, width, groups * outputs)
        patches = size * math.ceil(height / STEP) * math.ceil(width / STEP)
        rounds = math.ceil(patches / PATCHES_AT_ONCE)
        batch = math.ceil(patches / rounds) | 1
        given = x.new_zeros(groups, terms, batch, inputs)
        mixed = x.new_empty(groups, terms, batch, outputs)
        for first in range(0, patches, batch):
            count = min(batch, patches - first)
            _to_terms(pixels, first, count, given.numpy())
            torch.bmm(given.flatten(0, 1), self._weights.flatten(0, 1), out=mixed.flatten(0, 1))
            _to_pixels(mixed.numpy(), first, count, self._bias, self._floor, out.numpy())
        if self._gelu:
            torch.ops.aten.gelu_(out)
        return out.permute(0, 3, 1, 2)


@kernel
def _to_terms(pixels: Floats, first: int, count: int, terms: Floats) -> None:
    """Patches of `pixels` (N, H, W, C), from the `first` on, to (groups, 36, patches, channels)."""
    groups, _, _, channels = terms.shape
    together, plane = _together(channels), terms[0, 0].size
    run = together * channels
    line = PATCH * run
    cut = np.zeros((groups, PATCH, PATCH, together, channels), float32)
    source, half, target = cut.reshape(-1), np.empty(PATCH * line, float32), terms.reshape(-1)
    for done in range(0, count, together):
        some = min(together, count - done)
        _copy_patches(pixels, cut, first + done, some, False)
        for group in range(groups):
            _spread(source, (group * PATCH * line, line), half, (0, line), line)
            for row in range(PATCH):
                to = (group * PATCH + row) * PATCH * plane + done * channels
                _spread(half, (row * line, run), target, (to, plane), some * channels)


@kernel
def _to_pixels(
    terms: Floats, first: int, count: int, bias: Floats, floor: float32, pixels: Floats
) -> None:
    """The way back, adding each group's `bias`, which is repeated to the length of a run."""
    groups, _, _, channels = terms.shape
    together, plane = _together(channels), terms[0, 0].size
    run = together * channels
    line = STEP * run
    cut = np.empty((groups, STEP, STEP, together, channels), float32)
    source, half, target = terms.reshape(-1), np.zeros(PATCH * line, float32), cut.reshape(-1)
    for done in range(0, count, together):
        some = min(together, count - done)
        for group in range(groups):
            for row in range(PATCH):
                at = (group * PATCH + row) * PATCH * plane + done * channels
                _gather(source, (at, plane), half, (row * line, run), some * channels)
            _gather(half, (0, line), target, (group * STEP * line, line), line)
            for pixel in range(group * STEP * STEP, (group + 1) * STEP * STEP):
                for n in range(run):
                    value = target[uint64(pixel * run + n)] + bias[group, uint64(n)]
                    target[uint64(pixel * run + n)] = floor if value < floor else value
        _copy_patches(pixels, cut, first + done, some, True)


@kernel
def _copy_patches(pixels: Floats, cut: Floats, first: int, count: int, back: bool) -> None:
    """Copy patches of `pixels` to `cut` (groups, side, side, patches, channels), or `back`."""
    _, height, width, _ = pixels.shape
    groups, side, _, together, channels = cut.shape
    image, patches = pixels.reshape(-1).view(np.complex128), cut.reshape(-1).view(np.complex128)
    chunks, margin = channels // WINOGRAD_CHUNK, (side - STEP) // 2
    rows, cols = (height + STEP - 1) // STEP, (width + STEP - 1) // STEP
    for number in range(count):
        patch = first + number
        top, left = patch // cols % rows * STEP - margin, patch % cols * STEP - margin
        corner = (patch // (rows * cols) * height + top) * width + left
        for group in range(groups):
            for row in range(side):
                for col in range(side):
                    at = uint64(((corner + row * width + col) * groups + group) * chunks)
                    to = uint64((((group * side + row) * side + col) * together + number) * chunks)
                    inside = 0 <= top + row < height and 0 <= left + col < width
                    for n in range(uint64(chunks)):
                        if not back:
                            patches[to + n] = image[at + n] if inside else 0
                        elif inside:
                            image[at + n] = patches[to + n]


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
def _together(channels: int) -> int:
    """The patches in one run."""
    return RUN // channels + 1


@inlined
def _at(runs: Run, run: int, offset: int) -> uint64:
    return uint64(runs[0] + run * runs[1] + offset)
