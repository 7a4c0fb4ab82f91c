"""A U-Net on one of timm's encoders: other tools' baseline."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.networks.base import Network
from landtrace.networks.layers import ConvNorm

ENCODERS = ("resnet18", "resnet34", "resnet50", "resnet101", "convnext_tiny")
DECODER_WIDTHS = (256, 128, 64, 32, 16)
FINE_WIDTH = 32


class UNet(Network):
    """With `frozen_encoder`, the encoder's kernels after its first stay as pretrained."""

    def __init__(
        self,
        bands: int,
        outputs: int,
        *,
        encoder: str = "resnet34",
        drop_path: float = 0.0,
        frozen_encoder: bool = False,
    ) -> None:
        import timm

        super().__init__(bands, outputs)
        if encoder not in ENCODERS:
            raise ValueError(f"unknown encoder {encoder!r}; expected one of {', '.join(ENCODERS)}")
        create: Any = timm.create_model  # its result has attributes that nn.Module does not declare
        # Model files store any encoder under this name.
        self.resnet = create(encoder, in_chans=bands, num_classes=0, drop_path_rate=drop_path)
        self.resnet.head = nn.Identity()
        for name, parameter in self.resnet.named_parameters():
            deep = parameter.ndim > 1 and name.startswith(("layer", "stages"))
            parameter.requires_grad_(not (frozen_encoder and deep))
        channels: list[int] = [stage["num_chs"] for stage in self.resnet.feature_info]
        self.fine = None
        if len(channels) < len(DECODER_WIDTHS):  # the encoder has nothing at stride 2
            self.fine = ConvNorm(bands, FINE_WIDTH, 3, stride=2)
            channels.insert(0, FINE_WIDTH)
        deepest, *skips = [*reversed(channels), 0]
        self.ups = nn.ModuleList(
            nn.Sequential(ConvNorm(inputs + skip, width, 3), ConvNorm(width, width, 3))
            for inputs, skip, width in zip(
                [deepest, *DECODER_WIDTHS], skips, DECODER_WIDTHS, strict=False
            )
        )
        self.head = nn.Conv2d(DECODER_WIDTHS[-1], outputs, 3, padding=1)

    @property
    def backbone(self) -> nn.Module:
        resnet: nn.Module = self.resnet
        return resnet

    def logits(self, pixels: Tensor) -> Tensor:
        *skips, x = self.resnet.forward_intermediates(pixels, intermediates_only=True)
        if self.fine is not None:
            skips.insert(0, self.fine(pixels))
        for up in self.ups:
            x = functional.interpolate(x, scale_factor=2)
            x = up(torch.cat([x, skips.pop()], dim=1) if skips else x)
        out: Tensor = self.head(x)
        return out
