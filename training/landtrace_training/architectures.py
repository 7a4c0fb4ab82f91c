"""The architectures that `--arch` names: a network, its size, and its pretrained encoder."""

from dataclasses import dataclass, field
from typing import Any

from landtrace.errors import InputError


@dataclass(frozen=True)
class Architecture:
    """`base` is the encoder's id on the model hub, if it has pretrained weights."""

    network: str
    tile_size: int
    settings: dict[str, Any] = field(default_factory=dict)
    base: str | None = None


SWIN_T = "timm/swin_tiny_patch4_window7_224.ms_in1k"
_SMALL_MFPINET = {
    "encoder": "swin_t",
    "widths": [192, 96, 64, 48, 32],
    "branch_ratio": 0.5,
    "drop_path": 0.0,
    "frozen_encoder": True,
    "adapter_rank": 16,
    "shift_last_stage": False,
}
_DINO = {"encoder": "small", "frozen_encoder": True, "adapter_rank": 16}

ARCHITECTURES = {
    "mfpinet": Architecture("mfpinet", 448, _SMALL_MFPINET, SWIN_T),
    "mfpinet-t": Architecture("mfpinet", 512, {"encoder": "swin_t"}, SWIN_T),
    "mfpinet-s": Architecture(
        "mfpinet", 512, {"encoder": "swin_s"}, "timm/swin_small_patch4_window7_224.ms_in1k"
    ),
    "mfpinet-b": Architecture(
        "mfpinet", 512, {"encoder": "swin_b"}, "timm/swin_base_patch4_window7_224.ms_in1k"
    ),
    "msnet": Architecture("msnet", 512, {"width": 0.5, "compact": True, "smoothing": True}),
    "msnet-full": Architecture("msnet", 512),
    "dino": Architecture("dino", 256, _DINO, "timm/vit_small_patch14_dinov2.lvd142m"),
    "unet": Architecture("unet", 512, {"encoder": "resnet34"}, "timm/resnet34.a1_in1k"),
    "unet-18": Architecture("unet", 512, {"encoder": "resnet18"}, "timm/resnet18.a1_in1k"),
    "unet-convnext": Architecture(
        "unet", 512, {"encoder": "convnext_tiny"}, "timm/convnext_tiny.fb_in22k"
    ),
}


def architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise InputError(f"--arch is {name}; expected one of {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]
