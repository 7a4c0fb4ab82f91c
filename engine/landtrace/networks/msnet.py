"""MSNet: Multifunctional Feature-Sharing Network for Land-Cover Segmentation.

Section numbers are the paper's. docs/networks.md lists the choices made where it is silent.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.networks.base import Network
from landtrace.networks.layers import ConvNorm, UpConvNorm, resize

VGG16_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # (width, convolutions)
SFR_WIDTHS = (16, 28, 40, 56)
SFR_STRIDES = (2, 2, 1, 1)
OUTPUT_WIDTH = 32
GROUP_WIDTH = 16
PYRAMID_BINS = (1, 2, 4, 8)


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
    """SFResidual (2.2): two shuffle units and a PReLU inside a residual."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.enter = ConvNorm(inputs, width, 3, stride=stride)
        self.units = nn.Sequential(ShuffleUnit(width), ShuffleUnit(width), nn.PReLU(width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        out: Tensor = x + self.units(x)
        return out


class EFA(nn.Module):
    """Edge feature attention (2.4): (N, C, H, W) to (N, 2C, H, W)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(ConvNorm(width, width, (1, 3)), ConvNorm(width, width, (3, 1)))
        self.dilated = nn.Sequential(
            ConvNorm(width, width, (3, 1), dilation=2), ConvNorm(width, width, (1, 3), dilation=2)
        )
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


def pool(level: Tensor) -> tuple[Tensor, Tensor]:
    """The maxima of 2 by 2 cells, and which cell won: the first, if several are equal.

    A compiler does best with a code of one byte, and eager kernels with torch's indices.
    """
    if not (level.is_cuda and torch.compiler.is_compiling()):
        return functional.max_pool2d_with_indices(level, (2, 2))
    return pool_coded(level)


def pool_coded(level: Tensor) -> tuple[Tensor, Tensor]:
    best = level[..., ::2, ::2]
    code = torch.zeros_like(best, dtype=torch.uint8)
    for cell in (1, 2, 3):
        rival = level[..., cell // 2 :: 2, cell % 2 :: 2]
        best, code = torch.maximum(best, rival), code.masked_fill(rival > best, cell)
    return best, code


def unpool_onto(level: Tensor, x: Tensor, winners: Tensor) -> Tensor:
    """`level + max_unpool2d(x, winners)`, without building the sparse map."""
    if winners.dtype == torch.uint8:
        own = torch.arange(4, device=x.device).view(2, 1, 2, 1)
        value, code = (t.permute(0, 2, 3, 1)[:, :, None, :, None] for t in (x, winners))
        return level + (value * (code == own)).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)

    def cells(t: Tensor) -> Tensor:
        return t.flatten(2).mT  # (N, HW, C): a view of channels-last memory

    scatter = Tensor.scatter_add if torch.is_grad_enabled() else Tensor.scatter_add_
    summed = scatter(cells(level), 1, cells(winners), cells(x))
    return summed.reshape(len(level), *level.shape[2:], -1).permute(0, 3, 1, 2)


def box_mean(x: Tensor) -> Tensor:
    """The mean of 5 by 5 pixels. Sums of shifted views are several times quicker than pooling."""
    x = functional.pad(x.float().contiguous(), (2, 2, 2, 2), "replicate")
    for axis in (2, 3):
        length = x.shape[axis] - 4
        pairs = x.narrow(axis, 0, length + 2) + x.narrow(axis, 1, length + 2)
        x = (
            pairs.narrow(axis, 0, length)
            + pairs.narrow(axis, 2, length)
            + x.narrow(axis, 4, length)
        )
    return x / 25


class LIU(nn.Module):
    """Linear index upsampling (2.3): VGG-16 down, then up by the pooling indices."""

    def __init__(self, bands: int, widths: Sequence[int], guide_width: int, outputs: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(*(ConvNorm(width if i else inputs, width, 3) for i in range(depth)))
            for (inputs, width), (_, depth) in zip(
                pairwise([bands, *widths]), VGG16_STAGES, strict=True
            )
        )
        self.fuse = ConvNorm(widths[-1] + guide_width, widths[-1], 3)
        self.up = nn.ModuleList(
            nn.Sequential(
                ConvNorm(width, width, 3, groups=width // math.gcd(width, GROUP_WIDTH)),
                ConvNorm(width, narrower, 1),
            )
            for width, narrower in pairwise([*reversed(widths), outputs])
        )

    def forward(self, x: Tensor, guides: Sequence[Tensor]) -> Tensor:
        """`guides` are EFA's outputs, at stride 4."""
        levels = []
        for stage in self.down:
            level = stage(x)
            x, winners = pool(level)
            levels.append((level, winners))
        x = self.fuse(torch.cat([x, *(functional.avg_pool2d(g, 8) for g in guides)], dim=1))
        for stage in self.up:
            level, winners = levels.pop()
            x = stage(unpool_onto(level, x, winners))
        out: Tensor = x
        return out


class MSNet(Network):
    """MSNet (2.1). `width` scales every layer; the switches give Table 2's ablations.

    `smoothing` averages the logits over 5 by 5 pixels, which removes the speckle of unpooling.
    """

    def __init__(
        self,
        bands: int,
        classes: int,
        *,
        width: float = 1.0,
        sfr: bool = True,
        liu: bool = True,
        efa: bool = True,
        smoothing: bool = False,
    ) -> None:
        super().__init__(bands, classes)
        if not (sfr or liu or efa):
            raise ValueError("MSNet needs at least one of sfr, liu and efa")

        self.smoothing = smoothing

        def scaled(channels: int) -> int:
            return max(2, 2 * round(channels * width / 2))

        widths, outputs = [scaled(w) for w in SFR_WIDTHS], scaled(OUTPUT_WIDTH)
        stages = list(zip([bands, *widths], widths, SFR_STRIDES, strict=False))
        self.stages = nn.ModuleList()
        if sfr:
            self.stages.extend(SFR(*stage) for stage in stages)
        elif efa:  # EFA still needs features to work on.
            self.stages.extend(ConvNorm(i, o, 3, stride=s) for i, o, s in stages[:3])
        self.efa = nn.ModuleList(EFA(w) for w in widths[1:3] if efa)
        guide_width = 2 * sum(widths[1:3]) if efa else 0
        vgg_widths = [scaled(w) for w, _ in VGG16_STAGES]
        self.liu = LIU(bands, vgg_widths, guide_width, outputs) if liu else None
        self.efa_out = ConvNorm(guide_width, outputs, 1) if efa and not liu else None
        self.sfr_out = (
            nn.Sequential(UpConvNorm(widths[-1], outputs), UpConvNorm(outputs, outputs))
            if sfr
            else None
        )
        self.head = nn.Conv2d(outputs, classes, 1)

    @property
    def encoding_part(self) -> nn.Module:
        return self.stages if self.liu is None else self.liu.down

    def logits(self, pixels: Tensor) -> Tensor:
        features = [pixels]
        for stage in self.stages:
            features.append(stage(features[-1]))
        guides = [efa(f) for efa, f in zip(self.efa, features[2:], strict=False)]
        branches = []
        if self.liu is not None:
            branches.append(self.liu(pixels, guides))
        if self.efa_out is not None:
            branches.append(resize(self.efa_out(torch.cat(guides, dim=1)), pixels))
        if self.sfr_out is not None:
            branches.append(self.sfr_out(features[-1]))
        out: Tensor = self.head(sum(branches[1:], branches[0]))
        return box_mean(out) if self.smoothing else out
