"""MFPI-Net: A Multi-Scale Feature Perception and Interaction Network.

Section and equation numbers are the paper's. docs/networks.md lists the choices made where it
is silent, and the departures from it.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from landtrace.networks.base import Network
from landtrace.networks.layers import ConvNorm, mean_along, resize
from landtrace.networks.swin import SwinEncoder

DDRA_FIELDS = ((3, 5, 7), (3, 5, 7), (3, 5, 7), (3, 3, 3), (1, 3, 3))
"""Each DDRA block's three receptive fields, deepest block first."""
MCFEM_KERNELS = (3, 5, 7)
ATTENTION_REDUCTION = 16


class DPAM(nn.Module):
    """Dual-path attention (3.2): channel and coordinate attention in parallel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(8, width // ATTENTION_REDUCTION)
        self.channel = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
        self.squeeze = ConvNorm(width, hidden, 1, nn.Hardswish)
        self.rows = nn.Conv2d(hidden, width, 1)
        self.cols = nn.Conv2d(hidden, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows, cols = mean_along(x, 3), mean_along(x, 2).mT  # (N, C, H or W, 1)
        channel = self.channel(rows.mean((2, 3))).sigmoid()[..., None, None]
        rows, cols = self.squeeze(torch.cat([rows, cols], dim=2)).split(list(x.shape[2:]), dim=2)
        coordinate = self.rows(rows).sigmoid() * self.cols(cols).sigmoid().mT
        out: Tensor = x * (channel + coordinate)
        return out


class DDRA(nn.Module):
    """Diverse dilation rates attention block (3.2, equations 6 to 8)."""

    def __init__(self, inputs: int, width: int, fields: Sequence[int]) -> None:
        super().__init__()
        self.enter = ConvNorm(inputs, width, 1)
        self.split = [(width + i) // 3 for i in range(3)]  # the last branches get the remainder
        self.branches = nn.ModuleList(
            ConvNorm(part, part, min(field, 3), dilation=max(1, field // 2))
            for part, field in zip(self.split, fields, strict=True)
        )
        self.fuse = nn.Sequential(
            ConvNorm(width, width, 1), ConvNorm(width, width, 3).starting_at(mean=0.1, spread=0.1)
        )
        self.alpha_logit = nn.Parameter(torch.zeros(1))  # alpha starts at 0.5, stays in [0, 1]
        self.attention = DPAM(width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.enter(x).split(self.split, dim=1)
        joined = torch.cat([b(part) for b, part in zip(self.branches, parts, strict=True)], dim=1)
        alpha = self.alpha_logit.sigmoid().to(joined.dtype)
        out: Tensor = self.attention(torch.lerp(joined, self.fuse(joined), alpha))
        return out


class ShuffleBlock(nn.Sequential):
    """Doubles the size by pixel shuffle (3.2)."""

    def __init__(self, inputs: int, width: int) -> None:
        expand = ConvNorm(inputs, 4 * width, 1)
        # The four cells start alike, as in nearest-neighbour upsampling, with no checkerboard.
        expand.conv.weight.data = expand.conv.weight.data[::4].repeat_interleave(4, dim=0)
        super().__init__(expand, nn.PixelShuffle(2))


class MCFEM(nn.Module):
    """Multi-scale convolutional feature enhancement (3.3)."""

    def __init__(self, inputs: int, width: int, branch_ratio: float, stride: int) -> None:
        super().__init__()
        # A narrow decoder cannot afford 7x7 kernels over all of the encoder's channels.
        self.narrow = ConvNorm(inputs, width, 1, nn.GELU) if inputs > width else nn.Identity()
        branch = max(1, round(width * branch_ratio))
        self.branches = nn.ModuleList(
            nn.Sequential(
                ConvNorm(min(inputs, width), branch, kernel, nn.GELU, stride=stride),
                ConvNorm(branch, branch, kernel, nn.GELU),
                ConvNorm(branch, branch, kernel, nn.GELU),
            )
            for kernel in MCFEM_KERNELS
        )
        self.fuse = ConvNorm(len(MCFEM_KERNELS) * branch, width, 1, nn.GELU)

    def forward(self, x: Tensor) -> Tensor:
        x = self.narrow(x)
        out: Tensor = self.fuse(torch.cat([branch(x) for branch in self.branches], dim=1))
        return out


class CPRFM(nn.Module):
    """Cross-path residual fusion (3.4, equations 9 to 11)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.skip = ConvNorm(width, width, 1, nn.Identity)
        self.decoded = ConvNorm(width, width, 1, nn.Identity)
        self.context = nn.Sequential(nn.Linear(2 * width, width), nn.GELU())
        self.local = ConvNorm(2 * width, width, 3, nn.GELU)
        self.point = ConvNorm(2 * width, width, 1, nn.GELU)
        # The gate starts nearly open, so that features pass through from the first step.
        gate = ConvNorm(width, width, 3, nn.GELU).starting_at(mean=1.2, spread=0.1)
        self.fuse = nn.Sequential(ConvNorm(3 * width, width, 1, nn.GELU), gate)

    def forward(self, skip: Tensor, decoded: Tensor) -> Tensor:
        f1, f2 = self.skip(skip), self.decoded(decoded)
        both = torch.cat([f1, f2], dim=1)
        context = self.context(both.mean((2, 3)))[..., None, None].expand_as(f1)
        context = context.contiguous(memory_format=torch.channels_last)
        gate = self.fuse(torch.cat([context, self.local(both), self.point(both)], dim=1))
        out: Tensor = (f1 + f2) * gate
        return out


class Concatenation(nn.Module):
    """What stands in for CPRFM in the ablations."""

    def forward(self, skip: Tensor, decoded: Tensor) -> Tensor:
        return torch.cat([skip, decoded], dim=1)


class MFPINet(Network):
    """MFPI-Net (section 3). The three switches give Table 3's ablations A to H.

    `widths` are the decoder's, at strides 32 to 2; by default they follow the encoder's.
    `SwinEncoder` explains `frozen_encoder`, `adapter_rank` and `shift_last_stage`.
    """

    def __init__(
        self,
        bands: int,
        outputs: int,
        *,
        encoder: str = "swin_b",
        widths: Sequence[int] | None = None,
        branch_ratio: float = 0.75,
        drop_path: float = 0.3,
        frozen_encoder: bool = False,
        adapter_rank: int = 0,
        shift_last_stage: bool = True,
        ddrasd: bool = True,
        mcfem: bool = True,
        cprfm: bool = True,
    ) -> None:
        super().__init__(bands, outputs)
        self.encoder = SwinEncoder(
            bands, encoder, drop_path, frozen_encoder, adapter_rank, shift_last_stage
        )
        deepest, *skip_widths = [*reversed(self.encoder.widths), bands]
        widths = widths or [deepest >> level for level in range(len(DDRA_FIELDS))]
        block_inputs = [deepest, *(width if cprfm else 2 * width for width in widths[1:])]
        self.blocks = nn.ModuleList(
            DDRA(inputs, width, fields) if ddrasd else ConvNorm(inputs, width, 3)
            for inputs, width, fields in zip(block_inputs, widths, DDRA_FIELDS, strict=True)
        )
        self.ups = nn.ModuleList(
            ShuffleBlock(inputs, width)
            if ddrasd
            else nn.Sequential(
                ConvNorm(inputs, width, 1), nn.Upsample(scale_factor=2, mode="bilinear")
            )
            for inputs, width in pairwise(widths)
        )
        self.skips = nn.ModuleList(
            MCFEM(inputs, width, branch_ratio, stride)
            if mcfem
            # Pools first: a strided 1x1 convolution's backward pass corrupts the heap on the CPU.
            else nn.Sequential(nn.AvgPool2d(stride), ConvNorm(inputs, width, 1))
            for inputs, width, stride in zip(skip_widths, widths[1:], (1, 1, 1, 2), strict=True)
        )
        self.fusions = nn.ModuleList(CPRFM(w) if cprfm else Concatenation() for w in widths[1:])
        self.head = nn.Conv2d(widths[-1], outputs, 1)
        # Some thirty layers with no shortcut lie between the encoder and the head. They learn
        # far sooner if each starts close to linear, and looking at its own position.
        for layer in self.modules():
            if isinstance(layer, ConvNorm):
                layer.start_gently()

    @property
    def backbone(self) -> nn.Module:
        swin: nn.Module = self.encoder.swin
        return swin

    def logits(self, pixels: Tensor) -> Tensor:
        encoded: list[Tensor] = self.encoder(pixels)
        x, *features = [*reversed(encoded), pixels]
        for block, up, skip, fusion, feature in zip(
            self.blocks, self.ups, self.skips, self.fusions, features, strict=False
        ):
            x = fusion(skip(feature), up(block(x)))
        return resize(self.head(self.blocks[-1](x)), pixels)
