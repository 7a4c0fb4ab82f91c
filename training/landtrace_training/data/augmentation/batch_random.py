"""Random numbers for a batch, drawn on its device from torch's own generator."""

import math

import torch
from torch import Tensor
from torch.nn import functional


class BatchRandom:
    """One number a sample of `pixels`, shaped (N, k, 1, 1)."""

    def __init__(self, pixels: Tensor) -> None:
        self._size, self._device = len(pixels), pixels.device

    def between(self, low: float, high: float, k: int = 1) -> Tensor:
        return torch.empty(self._size, k, 1, 1, device=self._device).uniform_(low, high)

    def around(self, reach: float, k: int = 1) -> Tensor:
        return self.between(-reach, reach, k)

    def ratio(self, low: float, high: float) -> Tensor:
        """Evenly spread on a logarithmic scale."""
        return self.between(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> Tensor:
        return (self.between(0, 1) < probability).float()

    def field(self, like: Tensor, grain: int) -> Tensor:
        """Noise (N, 1, H, W) from about -1 to 1, which changes over `grain` pixels."""
        cells = like.shape[-1] // grain + 2
        knots = self.around(1, cells**2).view(-1, 1, cells, cells)
        rounded = functional.interpolate(knots, scale_factor=4, mode="bicubic")
        return functional.interpolate(rounded, like.shape[-2:], mode="bilinear")
