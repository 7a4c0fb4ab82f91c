"""Augmentation of whole batches, on the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from landtrace_training.recipe import AugmentationTable
from landtrace_training.sheets import EMPTY


def window_size(crop: int, table: AugmentationTable) -> int:
    """The side of the window that a crop is cut from.

    The corners of a turned crop sometimes leave it, which teaches the network about nodata.
    """
    return crop + 2 * round(crop * 0.2 * table.zoom) if table.warp else crop


def augment(
    pixels: Tensor,
    labels: Tensor,
    crop: int,
    table: AugmentationTable,
    seed: int,
    water: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Windows (N, bands, W, W) from 0 to 1 and their labels, to crops of side `crop`.

    `water` is that class's index, if there is one.
    """
    dice = _Dice(len(pixels), pixels.device, seed)
    if table.warp or table.flips or table.turns:
        pixels, labels = _move(pixels, labels, crop, table, dice)
    if table.repaint and pixels.shape[1] == 3:
        pixels = _repaint(pixels, table.repaint, dice)
    if table.silt and pixels.shape[1] == 3 and water is not None:
        pixels = _silt(pixels, labels == water, table.silt, dice)
    if table.photometric:
        pixels = _distort(pixels, dice)
    if table.colour:
        pixels = _recolour(pixels, table.colour, dice)
    if table.blur:
        pixels = _refocus(pixels, table.blur, dice)
    return pixels.clamp(0, 1), labels


class _Dice:
    """Random numbers, one a sample, shaped (N, k, 1, 1)."""

    def __init__(self, size: int, device: torch.device, seed: int) -> None:
        self.size, self.device = size, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def between(self, low: float, high: float, k: int = 1) -> Tensor:
        unit = torch.rand(self.size, k, 1, 1, device=self.device, generator=self.generator)
        return low + (high - low) * unit

    def around(self, reach: float, k: int = 1) -> Tensor:
        return self.between(-reach, reach, k)

    def chance(self, probability: float) -> Tensor:
        return (self.between(0, 1) < probability).float()


def _move(
    pixels: Tensor, labels: Tensor, crop: int, table: AugmentationTable, dice: _Dice
) -> tuple[Tensor, Tensor]:
    """Flips and quarter turns land on pixel centres, so only warped crops are interpolated."""
    warped = dice.chance(table.warp)
    angle = dice.between(0, 4).floor() * table.turns * math.pi / 2 + warped * dice.around(math.pi)
    zoom = (warped * dice.around(math.log(table.zoom))).exp() * crop / pixels.shape[-1]
    flip_x, flip_y = (1 - 2 * dice.chance(0.5 * table.flips) for _ in range(2))
    cos, sin, none = zoom * angle.cos(), zoom * angle.sin(), torch.zeros_like(zoom)
    matrix = torch.cat([cos * flip_x, -sin * flip_y, none, sin * flip_x, cos * flip_y, none], 1)
    grid = functional.affine_grid(matrix.view(-1, 2, 3), [len(pixels), 1, crop, crop], False)
    pixels = functional.grid_sample(pixels, grid, "bilinear", "border", align_corners=False)
    offset = labels[:, None].float() - EMPTY  # what lies outside is read as 0, so as EMPTY
    moved = functional.grid_sample(offset, grid, "nearest", align_corners=False)
    return pixels, (moved[:, 0] + EMPTY).to(labels.dtype)


def _repaint(pixels: Tensor, probability: float, dice: _Dice) -> Tensor:
    """Other materials: whatever has one hue turns greyer and darker, as tiles would into slate."""
    thirds = torch.arange(3, device=pixels.device)[:, None, None] * 2 * math.pi / 3

    def hue(angle: Tensor) -> Tensor:
        return (angle - thirds).cos() * math.sqrt(2 / 3)

    old = hue(dice.around(math.pi) * dice.chance(0.5) + 0.3)  # half of the time, roof-tile red
    amount = (pixels * old).sum(1, keepdim=True).clamp(min=0) * dice.chance(probability)
    pixels = pixels + amount * (hue(dice.around(math.pi)) * dice.between(0, 0.5) - old)
    return pixels * ((amount / 0.12).clamp(max=1) * dice.between(-0.7, 0.1)).exp()


def _silt(pixels: Tensor, water: Tensor, probability: float, dice: _Dice) -> Tensor:
    """Turbid water: brighter, and olive or brown."""
    soft = functional.avg_pool2d(water[:, None].float(), 5, 1, 2, count_include_pad=False)
    mud = torch.tensor([1.0, 0.97, 0.68], device=pixels.device)[:, None, None] + dice.around(0.1, 3)
    dark = (1 - pixels.mean(1, keepdim=True) / 0.5).clamp(min=0)
    return pixels + soft * dark * mud * dice.between(0.1, 0.45) * dice.chance(probability)


def _distort(pixels: Tensor, dice: _Dice) -> Tensor:
    """The papers' photometric distortion: brightness, contrast, saturation and hue, each by
    chance.
    """
    pixels = pixels + dice.chance(0.5) * dice.around(32 / 255)
    pixels = (pixels * (1 + dice.chance(0.5) * dice.around(0.5))).clamp(0, 1)
    grey = pixels.mean(1, keepdim=True)
    chroma = (pixels - grey) * (1 + dice.chance(0.5) * dice.around(0.5))
    if pixels.shape[1] == 3:
        angle = dice.chance(0.5) * dice.around(math.radians(36))
        sideways = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)
        chroma = chroma * angle.cos() + sideways * angle.sin()
    return grey + chroma


def _recolour(pixels: Tensor, strength: float, dice: _Dice) -> Tensor:
    """Another camera on another day. Each sample gets its own dose, from none to `strength`."""
    dose, bands = strength * dice.between(0, 1).sqrt(), pixels.shape[1]
    grey = pixels.mean(1, keepdim=True)
    chroma = pixels - grey
    if bands == 3:  # a turn of the hue
        chroma = chroma + dose * dice.around(0.15) * (chroma.roll(1, 1) - chroma.roll(-1, 1))
    pixels = grey + chroma * (dose * dice.around(0.55)).exp()
    pixels = pixels.clamp(1e-3, 1) ** (dose * dice.around(0.35)).exp()
    mean = pixels.mean((1, 2, 3), keepdim=True)
    pixels = mean + (pixels - mean) * (dose * dice.around(0.4)).exp()
    gain = (dose * (dice.around(0.25) + dice.around(0.08, bands))).exp()
    return pixels * gain + dose * dice.around(0.025, bands)


def _refocus(pixels: Tensor, probability: float, dice: _Dice) -> Tensor:
    """Blur, as of pixels up to twice as coarse, or sharpening; and sensor noise."""
    size, bands, height, width = pixels.shape
    sigma = dice.between(0.5, 1.3).view(-1, 1)
    kernel = (-0.5 * (torch.arange(-3, 4, device=pixels.device) / sigma) ** 2).softmax(1)
    kernel = kernel.repeat_interleave(bands, 0)[:, None, None]
    planes = functional.pad(pixels, (3, 3, 3, 3), "replicate").reshape(1, -1, height + 6, width + 6)
    for weights in (kernel, kernel.mT):
        planes = functional.conv2d(planes, weights, groups=size * bands)
    blurred = dice.chance(probability)
    sharpened = (1 - blurred) * dice.chance(probability) * dice.between(0, 0.8)
    pixels = torch.lerp(pixels, planes.view_as(pixels), blurred - sharpened)
    noise = torch.randn(size, 1, height, width, device=pixels.device, generator=dice.generator)
    return pixels + noise * dice.chance(probability) * dice.between(0, 0.02)
