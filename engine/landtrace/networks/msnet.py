"""MSNet: Multifunctional Feature-Sharing Network for Land-Cover Segmentation.

Section numbers are the paper's. docs/networks.md lists the choices made where it is silent, and
the departures from it.
"""

import math

import torch
from torch import Tensor, nn

from landtrace.networks.base import Network
from landtrace.networks.layers import ConvNorm, UpConvNorm, box_mean, resize
from landtrace.networks.msnet_modules import EFA, LIU, SFR, CompactEFA, CompactSFR

VGG16_WIDTHS = (64, 128, 256, 512, 512)
SFR_WIDTHS = (16, 28, 40, 56)
PAPER_STRIDES = (1, 1, 2, 1)
"""Of SFR's stages. These give Table 2's cost."""
COMPACT_STRIDES = (2, 2, 1, 1)
EFA_STAGES = (1, 2)
"""The stages of SFR, from 0, that EFA follows."""
OUTPUT_WIDTH = 32
SMOOTHING_SIDE = 5


class MSNet(Network):
    """MSNet (2.1). `width` scales every layer; `sfr`, `liu` and `efa` give Table 2's ablations.

    `compact` takes the starter's modules in place of the paper's. `smoothing` averages the logits
    over 5 by 5 pixels, which removes the speckle of unpooling.
    """

    def __init__(
        self,
        bands: int,
        outputs: int,
        *,
        width: float = 1.0,
        sfr: bool = True,
        liu: bool = True,
        efa: bool = True,
        compact: bool = False,
        smoothing: bool = False,
    ) -> None:
        super().__init__(bands, outputs)
        if not (sfr or liu or efa):
            raise ValueError("MSNet needs at least one of sfr, liu and efa")
        self.smoothing = smoothing

        def scaled(channels: int) -> int:
            return max(2, 2 * round(channels * width / 2))

        widths = [scaled(channels) for channels in SFR_WIDTHS]
        last_width = scaled(OUTPUT_WIDTH)
        strides = COMPACT_STRIDES if compact else PAPER_STRIDES
        stages = list(zip([bands, *widths[:-1]], widths, strides, strict=True))
        self.stages = nn.ModuleList()
        if sfr and compact:
            self.stages.extend(CompactSFR(*stage) for stage in stages)
        elif sfr:
            self.stages.extend(SFR(*stage, 1 if n else 3) for n, stage in enumerate(stages))
        elif efa:  # EFA still needs features to work on.
            self.stages.extend(ConvNorm(i, o, 3, stride=s) for i, o, s in stages[:3])
        attention = [
            CompactEFA(widths[stage]) if compact else EFA(math.prod(strides[: stage + 1]))
            for stage in (EFA_STAGES if efa else ())
        ]
        self.efa = nn.ModuleList(attention)
        guide_width = sum(module.outputs for module in attention)
        vgg_widths = [scaled(channels) for channels in VGG16_WIDTHS]
        self.liu = LIU(bands, vgg_widths, guide_width, last_width, compact) if liu else None
        self.efa_out = ConvNorm(guide_width, last_width, 1) if efa and not liu else None
        self.sfr_out: nn.Module | None = None
        if sfr and compact:
            self.sfr_out = nn.Sequential(
                UpConvNorm(widths[-1], last_width), UpConvNorm(last_width, last_width)
            )
        elif sfr:
            self.sfr_out = nn.Sequential(
                ConvNorm(widths[-1], last_width, 1), nn.Upsample(scale_factor=2, mode="bilinear")
            )
        self.head = nn.Conv2d(last_width, outputs, 1)

    @property
    def encoding_part(self) -> nn.Module:
        return self.stages if self.liu is None else self.liu.down

    def logits(self, pixels: Tensor) -> Tensor:
        features = [pixels]
        for stage in self.stages:
            features.append(stage(features[-1]))
        guides = [efa(features[EFA_STAGES[n] + 1]) for n, efa in enumerate(self.efa)]
        branches = []
        if self.liu is not None:
            branches.append(self.liu(pixels, guides))
        if self.efa_out is not None:
            branches.append(resize(self.efa_out(torch.cat(guides, dim=1)), pixels))
        if self.sfr_out is not None:
            branches.append(self.sfr_out(features[-1]))
        out: Tensor = self.head(sum(branches[1:], branches[0]))
        return box_mean(out, SMOOTHING_SIDE) if self.smoothing else out
