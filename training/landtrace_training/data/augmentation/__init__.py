"""Augmentation of whole batches, on the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from landtrace.legend import BACKGROUND
from landtrace_training.data.augmentation import camera, ground
from landtrace_training.data.augmentation.batch_random import BatchRandom
from landtrace_training.data.cache import EMPTY
from landtrace_training.recipe import AugmentationTable


def window_size(crop: int, table: AugmentationTable) -> int:
    """The side of the window that a crop is cut from.

    The corners of a turned crop sometimes leave it, which teaches the network about nodata.
    """
    return crop + 2 * round(crop * 0.2 * table.zoom) if table.warp else crop


def augment(
    pixels: Tensor,
    labels: Tensor,
    targets: Tensor,
    crop: int,
    table: AugmentationTable,
    keys: Sequence[str] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Windows (N, bands, W, W) from 0 to 1, with their labels and targets, to crops of side `crop`.

    `targets` are any planes that move with the pixels, and `keys` are the classes'. Nothing here
    waits for the device, so a CUDA graph can hold it.
    """
    rand = BatchRandom(pixels)
    if table.warp or table.flips or table.turns:
        pixels, labels, targets = _move(pixels, labels, targets, crop, table, rand)
    if pixels.shape[1] == 3:
        pixels = _change_ground(pixels, labels, table, keys, rand)
    return _change_camera(pixels, table, rand).clamp(0, 1), labels, targets


def _move(
    pixels: Tensor,
    labels: Tensor,
    targets: Tensor,
    crop: int,
    table: AugmentationTable,
    rand: BatchRandom,
) -> tuple[Tensor, Tensor, Tensor]:
    """A random affine warp. Flips and quarter turns land on pixel centres, so they blur nothing."""
    warped = rand.chance(table.warp)
    angle = rand.between(0, 4).floor() * table.turns * math.pi / 2 + warped * rand.around(math.pi)
    zoom = (warped * rand.around(math.log(table.zoom))).exp() * crop / pixels.shape[-1]
    flip_x, flip_y = (1 - 2 * rand.chance(0.5 * table.flips) for _ in range(2))
    cos, sin, none = zoom * angle.cos(), zoom * angle.sin(), torch.zeros_like(zoom)
    matrix = torch.cat([cos * flip_x, -sin * flip_y, none, sin * flip_x, cos * flip_y, none], 1)
    grid = functional.affine_grid(matrix.view(-1, 2, 3), [len(pixels), 1, crop, crop], False)
    pixels = functional.grid_sample(pixels, grid, "bilinear", "border", align_corners=False)
    offset = labels[:, None].float() - EMPTY  # what lies outside is read as 0, so as EMPTY
    moved = functional.grid_sample(offset, grid, "nearest", align_corners=False)
    targets = functional.grid_sample(targets, grid, "bilinear", align_corners=False)
    return pixels, (moved[:, 0] + EMPTY).to(labels.dtype), targets.clamp(0, 1)


def _change_ground(
    pixels: Tensor, labels: Tensor, table: AugmentationTable, keys: Sequence[str], rand: BatchRandom
) -> Tensor:
    def of(key: str) -> Tensor:
        return labels[:, None] == keys.index(key)

    if table.repaint:
        pixels = ground.repaint(pixels, table.repaint, rand)
    if table.seasons:
        pixels = ground.seasons(pixels, table.seasons, rand)
    if table.fields and BACKGROUND in keys:
        pixels = ground.sow(pixels, of(BACKGROUND), table.fields, rand)
    if table.roofs and "building" in keys:
        pixels = ground.reroof(pixels, of("building"), table.roofs, rand)
    if table.silt and "water" in keys:
        pixels = ground.silt(pixels, of("water"), table.silt, rand)
    return pixels


def _change_camera(pixels: Tensor, table: AugmentationTable, rand: BatchRandom) -> Tensor:
    if table.haze:
        pixels = camera.haze(pixels, table.haze, rand)
    if table.shade:
        pixels = camera.shade(pixels, table.shade, rand)
    if table.photometric:
        pixels = camera.distort(pixels, rand)
    if table.colour:
        pixels = camera.recolour(pixels, table.colour, rand)
    factor = None
    if table.coarsen:
        pixels, factor = camera.coarsen(pixels, table.coarsen, rand)
    if table.blur:
        pixels = camera.refocus(pixels, table.blur, rand)
    if table.jpeg:
        pixels = camera.compress(pixels.clamp(0, 1), table.jpeg, rand)
    if table.posterise:
        pixels = camera.posterise(pixels, table.posterise, rand)
    return pixels if factor is None else camera.rescale(pixels, 1 / factor)
