"""Other places: what lies on the ground changes its colour. Pixels are red, green and blue."""

import math

import torch
from torch import Tensor

from landtrace.networks.layers import box_mean
from landtrace_training.data.augmentation.batch_random import BatchRandom

TILE_RED, OLIVE, GREEN, SLATE_BLUE = 0.3, 1.0, 2.1, 3.9
"""Angles on the colour wheel."""


def repaint(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Other materials: whatever has one hue turns greyer and darker, as tiles would into slate."""
    old = hue(rand.around(math.pi) * rand.chance(0.5) + TILE_RED)
    amount = (pixels * old).sum(1, keepdim=True).clamp(min=0) * rand.chance(probability)
    pixels = pixels + amount * (hue(rand.around(math.pi)) * rand.between(0, 0.5) - old)
    return pixels * ((amount / 0.12).clamp(max=1) * rand.between(-0.7, 0.1)).exp()


def seasons(pixels: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Whatever is green turns anything from brown to bluish, and lighter or darker."""
    green = hue(torch.full_like(rand.around(0), GREEN))
    amount = (pixels * green).sum(1, keepdim=True).clamp(min=0) * rand.chance(probability)
    turned = hue(GREEN + rand.between(-1.7, 0.7) + 0.4 * rand.field(pixels, 96))
    pixels = pixels + amount * (turned * rand.between(0.4, 1.6) - green)
    return pixels * ((amount / 0.05).clamp(max=1) * rand.between(-0.35, 0.45)).exp()


def sow(pixels: Tensor, open_ground: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Wide fields turn into an even, dark green crop, which is easily taken for water."""
    grey = pixels.mean(1, keepdim=True)
    around = box_mean(grey, 9)
    soil_or_leaf = ((pixels[:, 1:2] - pixels[:, 2:]) / 0.015).clamp(0, 1)
    field = open_ground * soil_or_leaf * (grey / 0.08 - 2).clamp(0, 1)
    flat = field * (2 - box_mean((grey - around).abs(), 9) / 0.012).clamp(0, 1)
    sown = (flat.mean((2, 3), keepdim=True) > 0.35) * rand.chance(probability)
    shade = rand.between(0.22, 0.42) * (around / 0.4).clamp(min=0) ** 0.4
    texture = (grey - around) * (1 - flat * rand.between(0.3, 0.8))
    colour = 1 + hue(GREEN + rand.between(-0.3, 0.8)) * rand.between(0.1, 0.45)
    return torch.lerp(pixels, (shade + texture) * colour, field * sown)


def reroof(pixels: Tensor, buildings: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Roofs of slate, bitumen or scene metal, whatever lies around them."""
    grey = pixels.mean(1, keepdim=True).clamp(1e-3, 1)
    shade = grey ** (rand.between(-0.3, 0.7) + 0.4 * rand.field(pixels, 32)).exp()
    tint = hue(SLATE_BLUE + rand.around(math.pi) * rand.chance(0.4)) * rand.between(0, 0.25)
    roofs = (0.08 + 0.92 * shade) * (1 + tint)
    return torch.lerp(pixels, roofs, box_mean(buildings.float(), 3) * rand.chance(probability))


def silt(pixels: Tensor, water: Tensor, probability: float, rand: BatchRandom) -> Tensor:
    """Turbid or shallow water: brighter, and brown, olive, green or blue. Trees over it stay."""
    grey = pixels.mean(1, keepdim=True)
    roughness = box_mean((grey - box_mean(grey, 3)).abs(), 5)
    still = water * (2 - roughness / 0.006).clamp(0, 1)
    # Shores are rough too. What is as dark as the still water beside it belongs to that water.
    near = box_mean(still, 11)
    level = box_mean(still * grey, 11) / near.clamp(min=1e-3)
    alike = (1.3 - (grey - level).abs() / 0.05).clamp(0, 1)
    calm = box_mean(water * alike * (near / 0.05).clamp(max=1), 3)
    colour = hue(OLIVE + rand.around(0.35) + rand.chance(0.3) * rand.between(0, 3))
    load = rand.between(0.05, 0.45) * rand.chance(probability) * (1 + 0.2 * rand.field(grey, 64))
    murk = (1 + colour * rand.between(0.1, 0.5)) * (1 - grey / 0.5).clamp(min=0)
    return pixels + calm * load * murk


def hue(angle: Tensor) -> Tensor:
    """The unit step away from grey, towards an angle on the colour wheel."""
    thirds = torch.arange(3, device=angle.device)[:, None, None] * 2 * math.pi / 3
    return (angle - thirds).cos() * math.sqrt(2 / 3)
