"""MSNet's modules: as the paper has them, and in the compact form that the starter uses.

Section numbers are the paper's.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.networks.layers import ConvNorm, DilatedConv2d, UpConvNorm, resize
from landtrace.networks.unpooling import IndexPooling

VGG16_DEPTHS = (2, 2, 3, 3, 3)
GROUP_WIDTH = 16
PYRAMID_BINS = (1, 2, 4, 8)
EFA_WIDTH = 3
"""Four strip convolutions of this width have 108 weights, which is Table 2's size."""
EFA_STRIDE = 8
"""The stride of the positions that attend to each other, which gives Table 2's cost."""


class ShuffleUnit(nn.Module):
    """ShuffleNet's unit: convolve half of the channels, then interleave the halves."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.branch = nn.Sequential(
            ConvNorm(half, half, 1),
            ConvNorm(half, half, 3, nn.Identity, groups=half),
            ConvNorm(half, half, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, dim=1)
        halves = [half.permute(0, 2, 3, 1) for half in (kept, self.branch(changed))]
        return torch.stack(halves, dim=-1).flatten(3).permute(0, 3, 1, 2)  # stays channels-last


class SFR(nn.Module):
    """SFResidual (2.2): the output of two shuffle units and a PReLU feeds a residual block."""

    def __init__(self, inputs: int, width: int, stride: int, kernel: int) -> None:
        super().__init__()
        self.enter = nn.Sequential(
            nn.AvgPool2d(stride) if stride > 1 else nn.Identity(), ConvNorm(inputs, width, kernel)
        )
        self.units = nn.Sequential(ShuffleUnit(width), ShuffleUnit(width), nn.PReLU(width))
        self.residual = ConvNorm(width, width, 3, groups=2)

    def forward(self, x: Tensor) -> Tensor:
        shuffled = self.units(self.enter(x))
        out: Tensor = shuffled + self.residual(shuffled)
        return out


class CompactSFR(nn.Module):
    """SFResidual with the shuffle units and the PReLU inside the residual."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.enter = ConvNorm(inputs, width, 3, stride=stride)
        self.units = nn.Sequential(ShuffleUnit(width), ShuffleUnit(width), nn.PReLU(width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        out: Tensor = x + self.units(x)
        return out


class EFA(nn.Module):
    """Edge feature attention (2.4): strip convolutions, pyramid pooling and self-attention.

    It takes a map at `stride`, and gives `outputs` channels at `EFA_STRIDE`.
    """

    outputs = 2 * len(PYRAMID_BINS) * EFA_WIDTH

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.shrink = EFA_STRIDE // stride
        self.local = nn.Sequential(self._strip(1, 3, 1), nn.ReLU(), self._strip(3, 1, 1))
        self.dilated = nn.Sequential(self._strip(3, 1, 2), nn.ReLU(), self._strip(1, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        narrow = torch.stack([part.mean(1) for part in x.tensor_split(EFA_WIDTH, dim=1)], dim=1)
        finest = functional.avg_pool2d(self.local(narrow) + self.dilated(narrow), self.shrink)
        coarser = [functional.adaptive_avg_pool2d(finest, bins) for bins in PYRAMID_BINS[:-1]]
        pyramid = torch.cat([finest, *(resize(level, finest) for level in coarser)], dim=1)
        positions = pyramid.flatten(2).mT[:, None].contiguous()  # (N, 1, HW, C1)
        attended = functional.scaled_dot_product_attention(positions, positions, positions)
        return torch.cat([pyramid, attended[:, 0].mT.reshape(pyramid.shape)], dim=1)

    @staticmethod
    def _strip(rows: int, cols: int, dilation: int) -> nn.Conv2d:
        padding = (rows // 2 * dilation, cols // 2 * dilation)
        kind = DilatedConv2d if dilation > 1 else nn.Conv2d
        return kind(EFA_WIDTH, EFA_WIDTH, (rows, cols), 1, padding, dilation, bias=False)


class CompactEFA(nn.Module):
    """Edge feature attention at full width, with learnt keys and values: C channels to 2C."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(ConvNorm(width, width, (1, 3)), ConvNorm(width, width, (3, 1)))
        self.dilated = nn.Sequential(
            ConvNorm(width, width, (3, 1), dilation=2), ConvNorm(width, width, (1, 3), dilation=2)
        )
        self.outputs = 2 * width
        self.key_value = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor) -> Tensor:
        strips = self.local(x) + self.dilated(x)
        # Positions attend to the pyramid's 85 cells, not to each other: cost is linear in area.
        finest = functional.adaptive_avg_pool2d(strips, PYRAMID_BINS[-1])
        levels = [functional.adaptive_avg_pool2d(finest, bins).flatten(2) for bins in PYRAMID_BINS]
        key, value = self.key_value(torch.cat(levels, dim=2).mT)[:, None].chunk(2, dim=-1)
        query = strips.flatten(2).mT[:, None]  # (N, 1, HW, C)
        attended = functional.scaled_dot_product_attention(query, key, value)[:, 0]
        context = attended.unflatten(1, strips.shape[-2:]).permute(0, 3, 1, 2)
        return torch.cat([strips, context], dim=1)


class LIU(nn.Module):
    """Linear index upsampling (2.3, Table 1): VGG-16 down, then up by the pooling indices.

    The paper's last two steps up are transposed convolutions. The `compact` form unpools all the
    way, and adds each level's encoder features as it goes.
    """

    def __init__(
        self, bands: int, widths: Sequence[int], guide_width: int, outputs: int, compact: bool
    ) -> None:
        super().__init__()
        self.skips = compact
        self.pooling = IndexPooling()
        self.down = nn.ModuleList(
            nn.Sequential(*(ConvNorm(width if i else inputs, width, 3) for i in range(depth)))
            for (inputs, width), depth in zip(pairwise([bands, *widths]), VGG16_DEPTHS, strict=True)
        )
        self.fuse = ConvNorm(widths[-1] + guide_width, widths[-1], 3)
        steps = list(pairwise([*reversed(widths), outputs]))
        unpoolings = len(steps) if compact else len(steps) - 2
        self.up = nn.ModuleList(
            nn.Sequential(
                ConvNorm(width, width, 3, groups=width // math.gcd(width, GROUP_WIDTH)),
                ConvNorm(width, narrower, 1),
            )
            for width, narrower in steps[:unpoolings]
        )
        self.transposed = nn.Sequential(*(UpConvNorm(*step) for step in steps[unpoolings:]))

    def forward(self, x: Tensor, guides: Sequence[Tensor]) -> Tensor:
        """`guides` are EFA's outputs, which join the deepest features."""
        levels = []
        for stage in self.down:
            level = stage(x)
            x, winners = self.pooling.pool(level)
            levels.append((level, winners))
        pooled = [functional.avg_pool2d(guide, guide.shape[2] // x.shape[2]) for guide in guides]
        x = self.fuse(torch.cat([x, *pooled], dim=1))
        for stage in self.up:
            level, winners = levels.pop()
            base = level if self.skips else torch.zeros_like(level)
            x = stage(self.pooling.unpool_onto(base, x, winners))
        out: Tensor = self.transposed(x)
        return out
