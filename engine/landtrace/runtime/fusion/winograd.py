"""3 by 3 convolutions on the CPU in float32, with a quarter of the multiplications.

This is Winograd's F(4x4, 3x3), after Lavin and Gray (2016). Each patch of 6 by 6 pixels becomes 36
terms, one matrix product a term mixes the channels, and the results become 4 by 4 pixels. A few
patches at a time go through all three steps, so that their terms stay in the cache.
"""

import math

import numpy as np
import torch
from numpy import uint64
from torch import Tensor, nn

from landtrace.core.jit import Floats, inlined, kernel
from landtrace.core.threads import in_shares
from landtrace.runtime.fusion import LANES
from landtrace.runtime.fusion.simd import Vector, at_least, broadcast, load, multiply_add, store

Four = tuple[Vector, Vector, Vector, Vector]
Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]

STEP, PATCH = 4, 6
TERMS = PATCH * PATCH
ROWS = 6
"""The sums of so many patches fill AVX2's registers."""
FEW_PATCHES, MANY_PATCHES = 2 * ROWS, 12 * ROWS
CACHED_BYTES = 4 * 2**20
"""Larger weights come from far away each time, so they serve many patches at once."""
KERNEL_TERMS = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)


class Winograd(nn.Module):
    """A 3 by 3 convolution that keeps the size, then "relu", "gelu" or "none".

    Each group's inputs and outputs are a multiple of `LANES`.
    """

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        one_axis = torch.tensor(KERNEL_TERMS)
        taps = conv.weight.detach().unflatten(0, (-1, LANES)).flatten(3)
        terms = torch.einsum("tk,vlik->tvil", torch.kron(one_axis, one_axis), taps)
        self._weights = terms.contiguous().numpy()  # (terms, vectors of outputs, inputs, lanes)
        self._bias = conv.get_parameter("bias").detach().numpy()
        self._floor = 0.0 if activation == "relu" else -math.inf
        self._gelu = activation == "gelu"
        self._at_once = MANY_PATCHES if terms.nbytes > CACHED_BYTES else FEW_PATCHES

    def forward(self, x: Tensor) -> Tensor:
        size, inputs, height, width = x.shape
        outputs = len(self._bias)
        pixels = x.permute(0, 2, 3, 1).contiguous().numpy()
        out = x.new_empty(size, height, width, outputs)

        def convolve(first: int, end: int) -> None:
            # A spare vector puts the terms into different cache sets.
            given = x.new_zeros(TERMS, self._at_once * inputs + LANES).numpy()
            mixed = x.new_empty(TERMS, self._at_once * outputs + LANES).numpy()
            layer = self._weights, self._bias, self._floor
            _convolve(pixels, (first, end, self._at_once), layer, given, mixed, out.numpy())

        patches = size * math.ceil(height / STEP) * math.ceil(width / STEP)
        in_shares(convolve, patches, torch.get_num_threads())
        if self._gelu:
            torch.ops.aten.gelu_(out)
        return out.permute(0, 3, 1, 2)


@kernel
def _convolve(
    pixels: Floats,
    patches: tuple[int, int, int],
    layer: tuple[Floats, Floats, float],
    given: Floats,
    mixed: Floats,
    out: Floats,
) -> None:
    """A range of the `patches` of `pixels` (N, H, W, C).

    `given` and `mixed` are room for the terms of one step of that range.
    """
    first, end, at_once = patches
    weights, bias, floor = layer
    channels = pixels.shape[3]
    half = np.empty(TERMS * LANES, np.float32)
    for start in range(first, end, at_once):
        count = min(at_once, end - start)
        _to_terms(pixels, start, count, half, given)
        _mix(given, count, channels, weights, mixed)
        _to_pixels(mixed, start, count, half, bias, floor, out)


@kernel
def _to_terms(pixels: Floats, first: int, count: int, half: Floats, terms: Floats) -> None:
    """`half` holds one patch between the transforms of its rows and of its columns."""
    _, height, width, channels = pixels.shape
    plane, zero = terms.shape[1], broadcast(0)
    for patch in range(count):
        image, top, left = _place(first + patch, height, width)
        for channel in range(0, channels, LANES):
            for row in range(PATCH):
                y = top + row - 1
                at = ((image * height + y) * width + left) * channels + channel
                room = width - left if 0 <= y < height else 0
                line = (
                    load(pixels, at - channels) if room and left else zero,
                    load(pixels, at) if room else zero,
                    load(pixels, at + channels) if room > 1 else zero,
                    load(pixels, at + 2 * channels) if room > 2 else zero,
                    load(pixels, at + 3 * channels) if room > 3 else zero,
                    load(pixels, at + 4 * channels) if room > 4 else zero,
                )
                _store_six(half, row * LANES, PATCH * LANES, _spread(line))
            for col in range(PATCH):
                line = _spread(_load_six(half, col * PATCH * LANES, LANES))
                _store_six(terms, col * plane + patch * channels + channel, PATCH * plane, line)


@kernel
def _mix(given: Floats, count: int, channels: int, weights: Floats, mixed: Floats) -> None:
    """The matrix products. Patches past `count` are mixed too, up to a whole number of `ROWS`."""
    _, vectors, inputs, _ = weights.shape
    outputs, vectors_a_group = vectors * LANES, vectors * inputs // channels
    source = given.reshape(-1)
    for term in range(TERMS):
        for vector in range(vectors):
            own = (term * vectors + vector) * inputs * LANES
            at = term * given.shape[1] + vector // vectors_a_group * inputs
            to = term * mixed.shape[1] + vector * LANES
            for patch in range(0, count, ROWS):
                sums = _products(source, at + patch * channels, channels, weights, own)
                _store_six(mixed, to + patch * outputs, outputs, sums)


@inlined
def _products(rows: Floats, at: int, step: int, weights: Floats, own: int) -> Six:
    """Six `rows` that are `step` apart, times the weights of one vector of outputs."""
    a = b = c = d = e = f = broadcast(0)
    for n in range(weights.shape[2]):
        weight = load(weights, own + n * LANES)
        a = multiply_add(broadcast(rows[uint64(at + n)]), weight, a)
        b = multiply_add(broadcast(rows[uint64(at + step + n)]), weight, b)
        c = multiply_add(broadcast(rows[uint64(at + 2 * step + n)]), weight, c)
        d = multiply_add(broadcast(rows[uint64(at + 3 * step + n)]), weight, d)
        e = multiply_add(broadcast(rows[uint64(at + 4 * step + n)]), weight, e)
        f = multiply_add(broadcast(rows[uint64(at + 5 * step + n)]), weight, f)
    return a, b, c, d, e, f


@kernel
def _to_pixels(
    terms: Floats, first: int, count: int, half: Floats, bias: Floats, floor: float, pixels: Floats
) -> None:
    _, height, width, channels = pixels.shape
    plane, lowest = terms.shape[1], broadcast(floor)
    for patch in range(count):
        image, top, left = _place(first + patch, height, width)
        for channel in range(0, channels, LANES):
            for col in range(PATCH):
                at = col * plane + patch * channels + channel
                line = _gather(_load_six(terms, at, PATCH * plane))
                for row in range(STEP):
                    store(half, (row * PATCH + col) * LANES, line[row])
            offset = load(bias, channel)
            for row in range(min(STEP, height - top)):
                line = _gather(_load_six(half, row * PATCH * LANES, LANES))
                to = ((image * height + top + row) * width + left) * channels + channel
                for col in range(STEP):
                    if left + col < width:
                        store(pixels, to + col * channels, at_least(line[col] + offset, lowest))


@inlined
def _place(patch: int, height: int, width: int) -> tuple[int, int, int]:
    """A patch's image, and the first row and column of its output."""
    rows, cols = (height + STEP - 1) // STEP, (width + STEP - 1) // STEP
    return patch // (rows * cols), patch // cols % rows * STEP, patch % cols * STEP


@inlined
def _spread(pixels: Six) -> Six:
    """Six pixels to six terms, along one axis.

    Equal pixels must give five exact zeros. Rounding would otherwise make a pattern of even ground,
    which MSNet's pooling would take for detail.
    """
    a, b, c, d, e, f = pixels
    two, four = broadcast(2), broadcast(4)
    even_at_1, odd_at_1, even_at_2, odd_at_2 = e - four * c, d - four * b, e - c, two * (d - b)
    return (
        four * (a - c) + even_at_2,
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        even_at_2 + odd_at_2,
        even_at_2 - odd_at_2,
        (f - d) - two * odd_at_2,
    )


@inlined
def _gather(terms: Six) -> Four:
    """Six terms to four pixels, along one axis."""
    a, b, c, d, e, f = terms
    even_at_1, odd_at_1, even_at_2, odd_at_2 = b + c, b - c, d + e, d - e
    return (
        a + even_at_1 + even_at_2,
        multiply_add(broadcast(2), odd_at_2, odd_at_1),
        multiply_add(broadcast(4), even_at_2, even_at_1),
        multiply_add(broadcast(8), odd_at_2, odd_at_1) + f,
    )


@inlined
def _load_six(array: Floats, at: int, step: int) -> Six:
    return (
        load(array, at),
        load(array, at + step),
        load(array, at + 2 * step),
        load(array, at + 3 * step),
        load(array, at + 4 * step),
        load(array, at + 5 * step),
    )


@inlined
def _store_six(array: Floats, at: int, step: int, vectors: Six) -> None:
    for n in range(PATCH):
        store(array, at + n * step, vectors[n])
