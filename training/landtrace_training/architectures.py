"""The architectures that `--arch` names: a network, its size, and its pretrained encoder."""

from dataclasses import dataclass, field
from typing import Any

from landtrace.errors import InputError


@dataclass(frozen=True)
class Architecture:
    """`base` is the encoder's id on the model hub, if it has pretrained weights.

    `overlap` is what a model needs that was trained on crops smaller than its tiles.
    """

    network: str
    tile_size: int
    settings: dict[str, Any] = field(default_factory=dict)
    base: str | None = None
    overlap: float = 0.125


SWIN_T = "timm/swin_tiny_patch4_window7_224.ms_in1k"
SWIN_S = "timm/swin_small_patch4_window7_224.ms_in1k"
SWIN_B = "timm/swin_base_patch4_window7_224.ms_in1k"
DINO_S = "timm/vit_small_patch14_dinov2.lvd142m"
DINO_B = "timm/vit_base_patch14_dinov2.lvd142m"
_SMALL_MSNET = {"width": 0.5, "compact": True, "smoothing": True}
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
    "mfpinet": Architecture("mfpinet", 448, _SMALL_MFPINET, SWIN_T, 0.25),
    "mfpinet-t": Architecture("mfpinet", 512, {"encoder": "swin_t"}, SWIN_T, 0.25),
    "mfpinet-s": Architecture("mfpinet", 512, {"encoder": "swin_s"}, SWIN_S, 0.25),
    "mfpinet-b": Architecture("mfpinet", 512, {"encoder": "swin_b"}, SWIN_B, 0.25),
    "msnet": Architecture("msnet", 512, _SMALL_MSNET, overlap=0.0625),
    "msnet-full": Architecture("msnet", 512, overlap=0.0625),
    "dino": Architecture("dino", 256, _DINO, DINO_S),
    "dino-b": Architecture("dino", 256, _DINO | {"encoder": "base"}, DINO_B),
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
