"""A Swin block for prediction, with two copies where timm's makes some ten."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.runtime.fusion.kernels import linear

MAX_HEADS = 2**16 - 1
"""The most that CUDA's attention kernels take."""


class _Layout(NamedTuple):
    """Which token each place in the windows holds and the reverse, and each window's bias."""

    size: tuple[int, int]
    tokens: Tensor
    empty: Tensor
    places: Tensor
    bias: Tensor


class WindowBlock(nn.Module):
    """Gives what timm's `block` gives.

    One gather shifts, pads and cuts the map into windows. It orders tokens by their place in the
    window first, so that all windows' heads form one axis, along which the bias needs no copies.
    """

    def __init__(self, block: Any, int8: bool) -> None:
        super().__init__()
        self.block: Any = block
        qkv, proj, mlp = block.attn.qkv, block.attn.proj, block.mlp
        layer = partial(linear, int8=int8)
        self._qkv = nn.ModuleList(map(layer, qkv.weight.chunk(3), qkv.bias.chunk(3)))
        self._project = layer(proj.weight, proj.bias)
        self._mlp = nn.Sequential(
            layer(mlp.fc1.weight, mlp.fc1.bias, gelu=True), layer(mlp.fc2.weight, mlp.fc2.bias)
        )
        self._layout: _Layout | None = None

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        layout = self._layout
        size, height, width, channels = x.shape
        if layout is None or layout.size != (height, width):
            layout = self._layout = self._lay_out(x)
        heads, area = layout.bias.shape[1:3]
        if heads > MAX_HEADS:
            plain: Tensor = block(x)
            return plain
        x = x.flatten(1, 2)
        windows = _rows(block.norm1(x), layout.tokens).index_fill_(1, layout.empty, 0)
        query, key, value = (
            layer(windows).reshape(size, area, heads, -1).transpose(1, 2) for layer in self._qkv
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, layout.bias[..., :area])
        mixed = _rows(mixed.transpose(1, 2).reshape(size, -1, channels), layout.places)
        x = x + self._project(mixed)
        out: Tensor = x + self._mlp(block.norm2(x))
        return out.view(size, height, width, channels)

    def _lay_out(self, x: Tensor) -> _Layout:
        block = self.block
        height, width = x.shape[1:3]
        rows, cols = block.window_size
        grid = torch.arange(height * width, device=x.device).view(height, width)
        grid = grid.roll([-shift for shift in block.shift_size], (0, 1))
        grid = functional.pad(grid, (0, -width % cols, 0, -height % rows), value=-1)
        tokens = grid.view(-1, rows, grid.shape[1] // cols, cols).permute(1, 3, 0, 2).flatten()
        order = tokens.argsort()
        spare = len(tokens) - height * width
        bias = block.attn._get_rel_pos_bias().expand(len(tokens) // (rows * cols), -1, -1, -1)
        if (mask := block.get_attn_mask(x.new_empty(1, *grid.shape, 0))) is not None:
            bias = bias + mask[:, None]
        bias = functional.pad(bias.flatten(0, 1)[None], (0, -rows * cols % 16))  # aligned rows
        return _Layout((height, width), tokens.clamp(min=0), order[:spare], order[spare:], bias)


def _rows(x: Tensor, indices: Tensor) -> Tensor:
    """`x[:, indices]`, as a gather of whole rows, which has the quickest kernels."""
    starts = torch.arange(len(x), device=x.device)[:, None] * x.shape[1]
    return (
        x.flatten(0, 1).index_select(0, (starts + indices).flatten()).view(len(x), -1, x.shape[2])
    )
