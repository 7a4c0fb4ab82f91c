"""Other places: what lies on the ground changes its colour. Pixels are red, green and blue."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from landtrace_training.augmentation.dice import Dice

TILE_RED, OLIVE, GREEN, SLATE_BLUE = 0.3, 1.0, 2.1, 3.9
"""Angles on the colour wheel."""


def repaint(pixels: Tensor, probability: float, dice: Dice) -> Tensor:
    """Other materials: whatever has one hue turns greyer and darker, as tiles would into slate."""
    old = hue(dice.around(math.pi) * dice.chance(0.5) + TILE_RED)
    amount = (pixels * old).sum(1, keepdim=True).clamp(min=0) * dice.chance(probability)
    pixels = pixels + amount * (hue(dice.around(math.pi)) * dice.between(0, 0.5) - old)
    return pixels * ((amount / 0.12).clamp(max=1) * dice.between(-0.7, 0.1)).exp()


def seasons(pixels: Tensor, probability: float, dice: Dice) -> Tensor:
    """Whatever is green turns anything from brown to bluish, and lighter or darker."""
    green = hue(torch.full_like(dice.around(0), GREEN))
    amount = (pixels * green).sum(1, keepdim=True).clamp(min=0) * dice.chance(probability)
    turned = hue(GREEN + dice.between(-1.7, 0.7) + 0.4 * dice.field(pixels, 96))
    pixels = pixels + amount * (turned * dice.between(0.4, 1.6) - green)
    return pixels * ((amount / 0.05).clamp(max=1) * dice.between(-0.35, 0.45)).exp()


def sow(pixels: Tensor, open_ground: Tensor, probability: float, dice: Dice) -> Tensor:
    """Wide fields turn into an even, dark green crop, which is easily taken for water."""
    grey = pixels.mean(1, keepdim=True)
    around = local_mean(grey, 9)
    soil_or_leaf = ((pixels[:, 1:2] - pixels[:, 2:]) / 0.015).clamp(0, 1)
    field = open_ground * soil_or_leaf * (grey / 0.08 - 2).clamp(0, 1)
    flat = field * (2 - local_mean((grey - around).abs(), 9) / 0.012).clamp(0, 1)
    sown = (flat.mean((2, 3), keepdim=True) > 0.35) * dice.chance(probability)
    shade = dice.between(0.22, 0.42) * (around / 0.4).clamp(min=0) ** 0.4
    texture = (grey - around) * (1 - flat * dice.between(0.3, 0.8))
    colour = 1 + hue(GREEN + dice.between(-0.3, 0.8)) * dice.between(0.1, 0.45)
    return torch.lerp(pixels, (shade + texture) * colour, field * sown)


def reroof(pixels: Tensor, buildings: Tensor, probability: float, dice: Dice) -> Tensor:
    """Roofs of slate, bitumen or sheet metal, whatever lies around them."""
    grey = pixels.mean(1, keepdim=True).clamp(1e-3, 1)
    shade = grey ** (dice.between(-0.3, 0.7) + 0.4 * dice.field(pixels, 32)).exp()
    tint = hue(SLATE_BLUE + dice.around(math.pi) * dice.chance(0.4)) * dice.between(0, 0.25)
    roofs = (0.08 + 0.92 * shade) * (1 + tint)
    return torch.lerp(pixels, roofs, local_mean(buildings.float(), 3) * dice.chance(probability))


def silt(pixels: Tensor, water: Tensor, probability: float, dice: Dice) -> Tensor:
    """Turbid or shallow water: brighter, and brown, olive, green or blue. Trees over it stay."""
    grey = pixels.mean(1, keepdim=True)
    roughness = local_mean((grey - local_mean(grey, 3)).abs(), 5)
    still = water * (2 - roughness / 0.006).clamp(0, 1)
    # Shores are rough too. What is as dark as the still water beside it belongs to that water.
    near = local_mean(still, 11)
    level = local_mean(still * grey, 11) / near.clamp(min=1e-3)
    alike = (1.3 - (grey - level).abs() / 0.05).clamp(0, 1)
    calm = local_mean(water * alike * (near / 0.05).clamp(max=1), 3)
    colour = hue(OLIVE + dice.around(0.35) + dice.chance(0.3) * dice.between(0, 3))
    load = dice.between(0.05, 0.45) * dice.chance(probability) * (1 + 0.2 * dice.field(grey, 64))
    murk = (1 + colour * dice.between(0.1, 0.5)) * (1 - grey / 0.5).clamp(min=0)
    return pixels + calm * load * murk


def hue(angle: Tensor) -> Tensor:
    """The unit step away from grey, towards an angle on the colour wheel."""
    thirds = torch.arange(3, device=angle.device)[:, None, None] * 2 * math.pi / 3
    return (angle - thirds).cos() * math.sqrt(2 / 3)


def local_mean(planes: Tensor, side: int) -> Tensor:
    """The mean of `side` by `side` pixels."""
    planes = functional.pad(planes, (side // 2,) * 4, "replicate")
    for axis in (2, 3):
        planes = planes.unfold(axis, planes.shape[axis] - side + 1, 1).mean(axis).movedim(-1, axis)
    return planes
