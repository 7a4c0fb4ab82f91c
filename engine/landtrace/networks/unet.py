"""A U-Net on one of timm's ResNets: the baseline that most other tools train."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.networks.base import Network
from landtrace.networks.layers import ConvNorm

RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101")
DECODER_WIDTHS = (256, 128, 64, 32, 16)


class UNet(Network):
    """With `frozen_encoder`, the ResNet's kernels after its first stay as pretrained."""

    def __init__(
        self, bands: int, classes: int, *, encoder: str = "resnet34", frozen_encoder: bool = False
    ) -> None:
        import timm

        super().__init__(bands, classes)
        if encoder not in RESNETS:
            raise ValueError(f"unknown encoder {encoder!r}; expected one of {', '.join(RESNETS)}")
        self.resnet = timm.create_model(encoder, in_chans=bands, features_only=True)
        stages: Any = self.resnet.feature_info
        for name, parameter in self.resnet.named_parameters():
            parameter.requires_grad_(
                not (frozen_encoder and parameter.ndim > 1 and "layer" in name)
            )
        channels: list[int] = stages.channels()
        deepest, *skips = [*reversed(channels), 0]
        self.ups = nn.ModuleList(
            nn.Sequential(ConvNorm(inputs + skip, width, 3), ConvNorm(width, width, 3))
            for inputs, skip, width in zip(
                [deepest, *DECODER_WIDTHS], skips, DECODER_WIDTHS, strict=False
            )
        )
        self.head = nn.Conv2d(DECODER_WIDTHS[-1], classes, 3, padding=1)

    @property
    def backbone(self) -> nn.Module:
        resnet: nn.Module = self.resnet
        return resnet

    def logits(self, pixels: Tensor) -> Tensor:
        *skips, x = self.resnet(pixels)
        for up in self.ups:
            x = functional.interpolate(x, scale_factor=2)
            x = up(torch.cat([x, skips.pop()], dim=1) if skips else x)
        out: Tensor = self.head(x)
        return out
