"""timm's Swin Transformer as MFPI-Net's encoder (section 3.1)."""

from typing import Any

from torch import Tensor, nn

from landtrace.networks.layers import add_low_rank_updates

VARIANTS = {
    "swin_t": "swin_tiny_patch4_window7_224",
    "swin_s": "swin_small_patch4_window7_224",
    "swin_b": "swin_base_patch4_window7_224",
}


class SwinEncoder(nn.Module):
    """Pixels to four normalised feature maps, at strides 4 to 32.

    With `frozen`, the backbone's weight matrices stay as pretrained. Its norms and biases still
    train, as does an update of rank `rank` to each block's linear layers.

    Without `shift_last_stage`, the fourth stage's windows never shift. That is how the pretrained
    weights were trained, since at 224 pixels that stage is a single window.
    """

    def __init__(
        self,
        bands: int,
        variant: str,
        drop_path: float,
        frozen: bool,
        rank: int,
        shift_last_stage: bool,
    ) -> None:
        import timm  # takes seconds, and MSNet does not need it

        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"unknown encoder {variant!r}; expected one of {', '.join(VARIANTS)}")
        create: Any = timm.create_model  # its result has attributes that nn.Module does not declare
        self.swin = create(
            VARIANTS[variant],
            in_chans=bands,
            num_classes=0,
            drop_path_rate=drop_path,
            strict_img_size=False,
            always_partition=shift_last_stage,
        )
        self.swin.norm = nn.Identity()
        self.widths: list[int] = [stage["num_chs"] for stage in self.swin.feature_info]
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in self.widths)
        if frozen:
            for parameter in self.swin.layers.parameters():
                parameter.requires_grad_(parameter.ndim == 1)
        if rank:
            for stage in self.swin.layers:
                add_low_rank_updates(stage.blocks, rank)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        x = self.swin.patch_embed(pixels)  # (N, H/4, W/4, C)
        features = []
        for stage, norm in zip(self.swin.layers, self.norms, strict=True):
            x = stage(x)
            features.append(norm(x).permute(0, 3, 1, 2))
        return features
