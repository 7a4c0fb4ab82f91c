"""Things that training imagery has too few of, drawn onto it. Pixels are red, green and blue.

Each function returns the new pixels, and where the thing lies.
"""

import math

import torch
from torch import Tensor

from landtrace.networks.layers import box_mean
from landtrace_training.data.augmentation.batch_random import BatchRandom
from landtrace_training.data.augmentation.ground import GREEN, SLATE_BLUE, hue


def pond(
    pixels: Tensor, open_ground: Tensor, probability: float, rand: BatchRandom
) -> tuple[Tensor, Tensor]:
    """A small pond, where its place is green and open. As on maps, it runs under the trees.

    Some are as dark but grainy, like a stand of young conifers, and do not count as ponds.
    """
    along, across = _axes(pixels, rand)
    radius, power = rand.ratio(9, 45), rand.ratio(2, 5)
    outward = ((along / rand.ratio(1, 3)).abs() ** power + across.abs() ** power) ** (1 / power)
    depth = radius * (1 + rand.between(0, 0.5) * rand.field(pixels, 56)) - outward
    inside, grey = depth > 0, pixels.mean(1, keepdim=True)
    leafy = pixels[:, 1:2] > torch.maximum(pixels[:, :1], pixels[:, 2:])
    room = (_share(open_ground, depth > -3) == 1) & (_share(leafy, inside) > 0.6)
    inside &= room & rand.chance(probability).bool()
    crowns = ((box_mean(grey, 5) - box_mean(grey, 17)) / 0.03).clamp(-0.2, 1)
    shown = inside * ((depth - rand.between(1, 9) * crowns) / 2).clamp(0, 1)
    shore = (-depth.clamp(min=0) / rand.between(2, 6)).exp() * (along > across)
    level = rand.ratio(0.1, 0.22) * (1 + 0.1 * rand.field(pixels, 32) - 0.3 * shore)
    colour = 1 + hue(rand.between(GREEN, SLATE_BLUE)) * rand.between(0.1, 0.4)
    ripples = 0.004 * rand.field(pixels, 3) * rand.between(0, 1)
    conifers, noise = rand.chance(0.4), torch.randn_like(grey)
    grain = torch.lerp(box_mean(noise, 3), noise, rand.between(0, 0.2))
    surface = level * colour * (1 + conifers * rand.between(0.15, 0.45) * grain) + ripples
    return torch.lerp(pixels, surface, shown), inside & (conifers == 0)


def hall(
    pixels: Tensor, dry: Tensor, probability: float, rand: BatchRandom
) -> tuple[Tensor, Tensor]:
    """A wide, flat roof with its shadow, where the ground is dry."""
    along, across = _axes(pixels, rand)
    length, width, height = rand.ratio(50, 170), rand.ratio(30, 110), rand.between(3, 12)

    def depth(lift: Tensor) -> Tensor:
        return torch.minimum(length - (along - lift).abs(), width - (across - sun * lift).abs())

    sun = rand.around(1)
    roof, shadow = depth(0 * height), torch.maximum(depth(height / 2), depth(height))
    built = rand.chance(probability) * (_share(dry, torch.maximum(roof, shadow) > -1) == 1)
    ribs = (along / rand.ratio(0.8, 8)).sin() * rand.ratio(0.002, 0.04)
    spacing = rand.between(14, 40)
    lights = ((along % spacing < 3) & (across % spacing < 4)) * rand.chance(0.5) * rand.around(0.4)
    parapet = (roof < 2) * rand.between(-0.1, 0.4)
    stains = rand.ratio(0.01, 0.1) * (rand.field(pixels, 48) + 0.4 * rand.field(pixels, 6))
    level = rand.between(0.2, 0.75) * (1 + ribs + lights + parapet + stains)
    colour = 1 + hue(SLATE_BLUE + rand.around(math.pi) * rand.chance(0.4)) * rand.between(0, 0.15)
    shade = 0.15 * pixels + 0.1 * (1 + 0.3 * hue(SLATE_BLUE + rand.around(0.3)))
    shaded = torch.lerp(pixels, torch.minimum(pixels, shade), built * shadow.clamp(0, 1))
    cover = built * (roof + 0.5).clamp(0, 1)
    return torch.lerp(shaded, level * colour, cover), cover > 0.5


def _axes(pixels: Tensor, rand: BatchRandom) -> tuple[Tensor, Tensor]:
    """Each pixel's place along two turned axes, from a random point of its crop."""
    height, width = pixels.shape[2:]
    down = torch.arange(height, device=pixels.device)[:, None] - height * rand.between(0, 1)
    right = torch.arange(width, device=pixels.device) - width * rand.between(0, 1)
    angle = rand.around(math.pi)
    return right * angle.cos() + down * angle.sin(), down * angle.cos() - right * angle.sin()


def _share(kind: Tensor, within: Tensor) -> Tensor:
    both, whole = (part.sum((2, 3), keepdim=True) for part in (kind & within, within))
    return both / whole.clamp(min=1)
