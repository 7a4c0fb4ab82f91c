"""Augmentation of whole batches, on the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from landtrace.legend import BACKGROUND
from landtrace_training.augmentation import camera, ground, pasting
from landtrace_training.augmentation.dice import Dice
from landtrace_training.recipe import AugmentationTable
from landtrace_training.sheets import EMPTY


def window_size(crop: int, table: AugmentationTable) -> int:
    """The side of the window that a crop is cut from.

    The corners of a turned crop sometimes leave it, which teaches the network about nodata.
    """
    return crop + 2 * round(crop * 0.2 * table.zoom) if table.warp else crop


def augment(
    pixels: Tensor, labels: Tensor, crop: int, table: AugmentationTable, keys: Sequence[str] = ()
) -> tuple[Tensor, Tensor]:
    """Windows (N, bands, W, W) from 0 to 1 and their labels, to crops of side `crop`.

    `keys` are the classes'. Nothing here waits for the device, so a CUDA graph can hold it.
    """
    dice = Dice(pixels)
    if table.warp or table.flips or table.turns:
        pixels, labels = _move(pixels, labels, crop, table, dice)
    if pixels.shape[1] == 3:
        pixels, labels = _change_ground(pixels, labels, table, keys, dice)
    return _change_camera(pixels, table, dice).clamp(0, 1), labels


def _move(
    pixels: Tensor, labels: Tensor, crop: int, table: AugmentationTable, dice: Dice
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


def _change_ground(
    pixels: Tensor, labels: Tensor, table: AugmentationTable, keys: Sequence[str], dice: Dice
) -> tuple[Tensor, Tensor]:
    def of(key: str) -> Tensor:
        return labels[:, None] == keys.index(key)

    if table.ponds and "water" in keys and BACKGROUND in keys:
        pixels, pasted = pasting.pond(pixels, of(BACKGROUND), table.ponds, dice)
        labels = labels.masked_fill(pasted[:, 0], keys.index("water"))
    if table.halls and "building" in keys and BACKGROUND in keys:
        pixels, pasted = pasting.hall(pixels, of(BACKGROUND) | of("building"), table.halls, dice)
        labels = labels.masked_fill(pasted[:, 0], keys.index("building"))
    if table.repaint:
        pixels = ground.repaint(pixels, table.repaint, dice)
    if table.seasons:
        pixels = ground.seasons(pixels, table.seasons, dice)
    if table.fields and BACKGROUND in keys:
        pixels = ground.sow(pixels, of(BACKGROUND), table.fields, dice)
    if table.roofs and "building" in keys:
        pixels = ground.reroof(pixels, of("building"), table.roofs, dice)
    if table.silt and "water" in keys:
        pixels = ground.silt(pixels, of("water"), table.silt, dice)
    return pixels, labels


def _change_camera(pixels: Tensor, table: AugmentationTable, dice: Dice) -> Tensor:
    if table.haze:
        pixels = camera.haze(pixels, table.haze, dice)
    if table.photometric:
        pixels = camera.distort(pixels, dice)
    if table.colour:
        pixels = camera.recolour(pixels, table.colour, dice)
    factor = None
    if table.coarsen:
        pixels, factor = camera.coarsen(pixels, table.coarsen, dice)
    if table.blur:
        pixels = camera.refocus(pixels, table.blur, dice)
    if table.jpeg:
        pixels = camera.compress(pixels.clamp(0, 1), table.jpeg, dice)
    return pixels if factor is None else camera.rescale(pixels, 1 / factor)
