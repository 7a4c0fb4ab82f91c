"""DINOv2 (Oquab and others, 2023) with a light convolutional decoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.networks.base import Network
from landtrace.networks.layers import ConvNorm, add_low_rank_updates

VARIANTS = {"small": "vit_small_patch14_dinov2", "base": "vit_base_patch14_dinov2"}
PATCH = 8
"""The image is enlarged so that a patch, 14 pixels to DINOv2, covers so many of its own."""
TAPPED_BLOCKS = (2, 5, 8, 11)
STEM_WIDTHS = (32, 64)
"""At strides 2 and 4."""
DECODER_WIDTHS = (192, 96, 48, 16)
"""At strides 8, 4, 2 and 1."""


def _double_conv(inputs: int, width: int, *, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, width, kernel, stride=stride), ConvNorm(width, width, 3))


class DinoNet(Network):
    """Tokens from four depths of the transformer, upsampled beside a small stem's fine features.

    With `frozen_encoder`, the blocks' matrices and the position table stay as pretrained. Norms,
    biases and the patch embedding still train, as does an update of rank `adapter_rank` to each
    linear layer.
    """

    def __init__(
        self,
        bands: int,
        outputs: int,
        *,
        encoder: str = "small",
        frozen_encoder: bool = False,
        adapter_rank: int = 0,
    ) -> None:
        import timm  # takes seconds, and MSNet does not need it

        super().__init__(bands, outputs)
        if encoder not in VARIANTS:
            raise ValueError(f"unknown encoder {encoder!r}; expected one of {', '.join(VARIANTS)}")
        create: Any = timm.create_model  # its result has attributes that nn.Module does not declare
        self.vit = create(VARIANTS[encoder], in_chans=bands, num_classes=0, weight_init="skip")
        nn.init.normal_(self.vit.pos_embed, std=0.02)  # "skip" is quick, but leaves these two empty
        nn.init.zeros_(self.vit.cls_token)
        self.vit.norm = nn.Identity()
        if frozen_encoder:
            for name, parameter in self.vit.named_parameters():
                parameter.requires_grad_(parameter.ndim == 1 or name.startswith("patch_embed"))
        if adapter_rank:
            add_low_rank_updates(self.vit.blocks, adapter_rank)
        half, quarter = STEM_WIDTHS
        coarse, middle, fine, finest = DECODER_WIDTHS
        self.stem = nn.ModuleList(
            [_double_conv(bands, half, stride=2), _double_conv(half, quarter, stride=2)]
        )
        self.mix = _double_conv(len(TAPPED_BLOCKS) * self.vit.embed_dim, coarse, kernel=1)
        self.ups = nn.ModuleList(
            [_double_conv(coarse + quarter, middle), _double_conv(middle + half, fine)]
        )
        self.subpixel = nn.Sequential(nn.Conv2d(fine, 4 * finest, 3, padding=1), nn.PixelShuffle(2))
        self.head = nn.Conv2d(finest, outputs, 1)

    @property
    def backbone(self) -> nn.Module:
        vit: nn.Module = self.vit
        return vit

    def logits(self, pixels: Tensor) -> Tensor:
        half = self.stem[0](pixels)
        quarter = self.stem[1](half)
        x = self.mix(self.encode(pixels))
        for up, skip in zip(self.ups, (quarter, half), strict=True):
            x = functional.interpolate(x, scale_factor=2).to(skip.dtype)
            x = up(torch.cat([x, skip], dim=1))
        out: Tensor = self.head(self.subpixel(x))
        return out

    def encode(self, pixels: Tensor) -> Tensor:
        """The tapped blocks' normalised tokens, as one map at stride `PATCH`."""
        vit = self.vit
        rows, cols = (side // PATCH for side in pixels.shape[2:])
        patch = vit.patch_embed.patch_size[0]
        enlarged = functional.interpolate(pixels, (rows * patch, cols * patch), mode="bilinear")
        patches = vit.patch_embed.proj(enlarged) + self._positions(rows, cols)
        class_token = (vit.cls_token + vit.pos_embed[:, :1]).expand(len(pixels), -1, -1)
        tokens = torch.cat([class_token, patches.flatten(2).mT], dim=1)  # (N, 1 + HW, C)
        taps = []
        for depth, block in enumerate(vit.blocks):
            tokens = block(tokens)
            if depth in TAPPED_BLOCKS:
                taps.append(functional.layer_norm(tokens[:, 1:], tokens.shape[2:]))
        return torch.unflatten(torch.cat(taps, dim=2), 1, (rows, cols)).permute(0, 3, 1, 2)

    def _positions(self, rows: int, cols: int) -> Tensor:
        """The position table, stretched over the tile: (1, C, rows, cols)."""
        table = self.vit.pos_embed[:, 1:].unflatten(1, self.vit.patch_embed.grid_size)
        return functional.interpolate(table.permute(0, 3, 1, 2), (rows, cols), mode="bicubic")
