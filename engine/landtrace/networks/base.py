"""What every network offers to inference and training."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.networks.layers import Foldable

STRIDE = 32
"""Inputs are padded to a multiple of this, which is the coarsest stride of any network."""


class Network(nn.Module):
    """Standardised pixels (N, bands, H, W) to logits (N, outputs, H, W), at any H and W."""

    head: nn.Conv2d
    """The last layer, with one row of weights for each output."""
    outline = False
    """Whether the last output is no class, but the outlines of buildings."""
    inherited: frozenset[str] = frozenset()
    """The parameters that stay as the base weights have them, so that no model file holds them."""

    def __init__(self, bands: int, outputs: int) -> None:
        super().__init__()
        self.bands = bands
        self.outputs = outputs

    @property
    def classes(self) -> int:
        return self.outputs - int(self.outline)

    def probabilities(self, logits: Tensor) -> Tensor:
        """The softmax of the classes' logits, followed by the sigmoid of the outline's."""
        logits = logits.float().contiguous()
        if not self.outline:
            return logits.softmax(1)
        return torch.cat([logits[:, :-1].softmax(1), logits[:, -1:].sigmoid()], dim=1)

    def forward(self, pixels: Tensor) -> Tensor:
        height, width = pixels.shape[-2:]
        if height % STRIDE or width % STRIDE:
            padded = functional.pad(pixels, (0, -width % STRIDE, 0, -height % STRIDE))
            return self.logits(padded)[..., :height, :width]
        return self.logits(pixels)

    def logits(self, pixels: Tensor) -> Tensor:
        """The network proper; H and W are multiples of `STRIDE`."""
        raise NotImplementedError

    @property
    def backbone(self) -> nn.Module | None:
        """The timm model that pretrained weights go into, if the network has one."""
        return None

    @property
    def encoding_part(self) -> nn.Module | None:
        """What freezing the encoder freezes."""
        return self.backbone

    def fold(self) -> "Network":
        """Merge batch norms and low-rank updates into their weights, in place, for inference."""
        self.eval().requires_grad_(False)
        for module in list(self.modules()):
            if isinstance(module, Foldable):
                module.fold()
        return self
