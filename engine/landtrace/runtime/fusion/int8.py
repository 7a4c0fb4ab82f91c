"""Layers in 8-bit integers, which a CPU multiplies twice as fast as float32.

This is dynamic quantisation with a scale for each token or map, and one for each output's weights.
"""

import numpy as np
import torch
from numpy import float32
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from landtrace.core.jit import Floats, kernel

WEIGHT_LIMIT = 127
"""Of a weight, and of the sum of two: AVX2 adds neighbouring channels' products in 16 bits."""
FLOAT_OUTPUT: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")
"""oneDNN's arguments for an output that is neither quantised nor activated."""


class Int8Linear(nn.Module):
    """A linear layer on float32 tokens (..., C), optionally followed by a GELU."""

    def __init__(self, weight: Tensor, bias: Tensor, *, gelu: bool = False) -> None:
        super().__init__()
        whole, self._scales = _whole_weights(weight)
        self._packed = torch.ops.onednn.qlinear_prepack(whole, None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self._sums = (whole.sum(1) * self._scales).numpy()
        self._bias = bias.detach().numpy()
        self._gelu = gelu

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2).contiguous().numpy()
        codes, lows, steps = _quantise(rows)
        weights = (self._packed, self._scales, self._zero_points)
        out: Tensor = torch.ops.onednn.qlinear_pointwise(
            torch.from_numpy(codes), 1.0, 0, *weights, None, *FLOAT_OUTPUT
        )
        _dequantise(out.numpy(), lows, steps, self._sums, self._bias)
        if self._gelu:
            torch.ops.aten.gelu_(out)
        return torch.unflatten(out, 0, tokens.shape[:-1])


class Int8Conv(nn.Module):
    """A convolution that keeps the size, on channels-last float32 maps, and then a GELU."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        whole, self._scales = _whole_weights(conv.weight)
        self._geometry = ([1, 1], [0, 0], [1, 1], 1)
        self._packed = torch.ops.onednn.qconv_prepack(whole, self._scales, 1.0, 0, *self._geometry)
        self._zero_points = torch.zeros(len(whole), dtype=torch.int64)
        self._sums = whole.sum((1, 2, 3)) * self._scales
        self._bias = conv.get_parameter("bias").detach()
        self._margin = conv.kernel_size[0] // 2

    def forward(self, x: Tensor) -> Tensor:
        outputs = [self._convolved(tile) for tile in x.permute(0, 2, 3, 1).contiguous()]
        out: Tensor = torch.ops.aten.gelu_(torch.cat(outputs) if outputs[1:] else outputs[0])
        return out

    def _convolved(self, tile: Tensor) -> Tensor:
        """Each tile (H, W, C) has its own scale, so that none depends on its batch."""
        codes, lows, steps = _quantise(tile.numpy().reshape(1, -1))
        low, step = lows.item(), steps.item()
        sides = (0, 0) + (self._margin,) * 4
        padded = functional.pad(
            torch.from_numpy(codes).view(tile.shape), sides, value=round(-low / step)
        )
        weights = (self._packed, self._scales, self._zero_points, self._bias + low * self._sums)
        out: Tensor = torch.ops.onednn.qconv_pointwise(
            padded[None].permute(0, 3, 1, 2), step, 0, *weights, *self._geometry, *FLOAT_OUTPUT
        )
        return out


def _whole_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (outputs, inputs, ...) as integers, and each output's scale."""
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    largest = torch.cat([weight, pairs], dim=1).flatten(1).abs().amax(1)
    scales = largest.clamp(min=1e-30) / WEIGHT_LIMIT
    whole = (weight.flatten(1) / scales[:, None]).round().to(torch.int8)
    return whole.reshape(weight.shape).contiguous(), scales


@kernel
def _quantise(rows: Floats) -> tuple[NDArray[np.uint8], Floats, Floats]:
    """Bytes, and each row's low and step, such that a value is about `low + step * byte`."""
    codes = np.empty(rows.shape, np.uint8)
    lows = np.empty(len(rows), float32)
    steps = np.empty(len(rows), float32)
    # Read as signed integers, the most positive float is the largest; unsigned, the most negative.
    # The compiler vectorises a search among integers, but not among floats.
    signed, unsigned = rows.view(np.int32), rows.view(np.uint32)
    for row in range(len(rows)):
        top, bottom = np.int32(0), np.uint32(2**31)
        for col in range(rows.shape[1]):
            top = max(top, signed[row, col])
            bottom = max(bottom, unsigned[row, col])
        low = np.uint32(bottom).view(float32)
        step = max((np.int32(top).view(float32) - low) / float32(255), float32(1e-30))
        per_step = float32(1) / step
        for col in range(rows.shape[1]):
            codes[row, col] = np.int32((rows[row, col] - low) * per_step + float32(0.5))
        lows[row], steps[row] = low, step
    return codes, lows, steps


@kernel
def _dequantise(products: Floats, lows: Floats, steps: Floats, sums: Floats, bias: Floats) -> None:
    """Turn products with the bytes into the layer's outputs, in place."""
    for row in range(len(products)):
        low, step, values = lows[row], steps[row], products[row]
        for col in range(len(values)):
            values[col] = values[col] * step + low * sums[col] + bias[col]
