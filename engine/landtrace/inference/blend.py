"""From tiles' probabilities to a block's classes, on the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from landtrace.raster.grid import Box


def tile_weights(shape: tuple[int, int], overlap: int) -> Tensor:
    """Weights that fade towards a tile's edges, where the network sees the least context."""

    def along(side: int) -> Tensor:
        inward = torch.arange(side) + 0.5
        ramp = torch.minimum(inward, side - inward) / min(max(overlap, side / 4), side / 2)
        return (ramp.clamp(max=1) * math.pi / 2).sin() ** 2

    return torch.outer(*map(along, shape))


def blend(
    tiles: Sequence[tuple[Box, Tensor]], weights: Tensor, region: Box, classes: int
) -> Tensor:
    """The weighted mean (outputs, H, W) of tiles' probabilities over a region of their grid.

    The first `classes` outputs are the classes'. Where no tile reaches, all are 0.
    """
    sums = weights.new_zeros((len(tiles[0][1]), *region.shape))
    for tile, probabilities in tiles:
        part = tile.clipped(region)
        own = part.within(tile)
        sums[:, *part.within(region)].addcmul_(probabilities[:, *own], weights[own])
    # Each tile's probabilities add up to 1, so their sum over the classes is the total weight.
    return sums.div_(sum(sums[1:classes], start=sums[0]).clamp(min=1e-30))


def decide(probabilities: Tensor, ids: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The likeliest class's id, and its probability from 0 to 255, as bytes."""
    best = probabilities[0].clone()
    classes = torch.full_like(best, ids[0], dtype=torch.uint8)
    for value, plane in zip(ids[1:], probabilities[1:], strict=True):
        classes.masked_fill_(plane > best, value)  # on the CPU, far quicker than argmax
        torch.maximum(best, plane, out=best)
    return classes, best.mul_(255).add_(0.5).to(torch.uint8)
