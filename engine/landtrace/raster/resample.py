"""Resampling between the input's grid and the model's.

Weights come from scene-wide positions, so a pixel gets the same value in whichever box it is
computed. That is what makes the map independent of the block size.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from landtrace.raster.grid import Box


@dataclass(frozen=True)
class Resampler:
    """From a grid of shape `source` to one of shape `target` over the same ground.

    The kernel is linear, or Catmull-Rom if `sharp`; it widens to average when shrinking.
    """

    source: tuple[int, int]
    target: tuple[int, int]
    sharp: bool = False

    @property
    def identity(self) -> bool:
        return self.source == self.target

    def needs(self, box: Box) -> Box:
        """The source pixels that the target's `box` draws on."""
        rows, _ = self._taps(0, np.array([box.top, box.bottom - 1]))
        cols, _ = self._taps(1, np.array([box.left, box.right - 1]))
        return Box(int(rows.min()), int(cols.min()), int(rows.max()) + 1, int(cols.max()) + 1)

    def apply(self, values: Tensor, held: Box, box: Box) -> Tensor:
        """Resample float `values` (C, H, W), which cover the source's `held`, to `box`."""
        if self.identity:
            return values[(slice(None), *box.within(held))]
        rows, cols = (self._pass(axis, held, box, values.device) for axis in (0, 1))

        def along(plane: Tensor, taps: tuple[Tensor, Tensor]) -> Tensor:
            return functional.embedding_bag(
                taps[0], plane.contiguous(), mode="sum", per_sample_weights=taps[1]
            )

        # Transposing is the dear part, so it is done on the smaller side.
        if self.target[0] < self.source[0]:
            return torch.stack([along(along(plane, rows).T, cols).T for plane in values])
        return torch.stack([along(along(plane.T, cols).T, rows) for plane in values])

    def _pass(self, axis: int, held: Box, box: Box, device: torch.device) -> tuple[Tensor, Tensor]:
        indices, weights = self._taps(axis, np.arange(box[axis], box[axis + 2]))
        return (
            torch.from_numpy(indices - held[axis]).to(device),
            torch.from_numpy(weights).to(device),
        )

    def _taps(
        self, axis: int, positions: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Source indices and their weights, (positions, taps), along one axis."""
        ratio = self.source[axis] / self.target[axis]
        if ratio == 1:
            return positions[:, None], np.ones((len(positions), 1), np.float32)
        stretch = max(ratio, 1)
        reach = stretch * (2 if self.sharp else 1)
        centres = (positions[:, None] + 0.5) * ratio - 0.5
        indices = np.floor(centres - reach).astype(np.int64) + 1 + np.arange(math.ceil(2 * reach))
        d = np.abs(indices - centres) / stretch
        if self.sharp:
            outer = np.minimum(d, 2)
            near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * outer) * outer - 4) * outer + 2
            weights = np.where(d < 1, near, far)
        else:
            weights = np.maximum(1 - d, 0)
        weights /= weights.sum(axis=1, keepdims=True)
        return indices.clip(0, self.source[axis] - 1), weights.astype(np.float32)
