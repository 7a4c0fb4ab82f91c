"""The last step from imagery to a network's input, shared by inference and training."""

import torch
from torch import Tensor, nn

from landtrace.models.card import WHITE, Card


class Standardiser(nn.Module):
    """Pixels (N, bands, H, W) from 0 to `WHITE`, to the card's mean 0 and deviation 1.

    Nodata becomes 0, which a network cannot tell from the padding beyond a tile's edge.
    """

    gain: Tensor
    bias: Tensor

    def __init__(self, card: Card) -> None:
        super().__init__()
        mean, std = torch.tensor([card.mean, card.std])[..., None, None]
        self.register_buffer("gain", 1 / (WHITE * std), persistent=False)
        self.register_buffer("bias", -mean / std, persistent=False)

    def forward(self, pixels: Tensor, valid: Tensor | None) -> Tensor:
        standard = pixels.float() * self.gain + self.bias
        if valid is not None:
            standard = standard * valid[:, None]
        return standard.contiguous(memory_format=torch.channels_last)
