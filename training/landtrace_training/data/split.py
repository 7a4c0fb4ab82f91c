"""Dividing scenes into training, validation and test parts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.raster.grid import Box
from landtrace_training.data.cache import CELL, CachedScene
from landtrace_training.recipe import Recipe

MANY_SCENES = 6
"""With so many, whole scenes are held out; with fewer, a strip of each."""


@dataclass(frozen=True)
class Split:
    """`method` says in words how the validation part was chosen."""

    train: list[CachedScene]
    val: list[CachedScene]
    test: list[CachedScene]
    method: str


def by_place(scenes: Sequence[CachedScene], share: float) -> Split:
    """Hold out whole places with about `share` of every class. Training never sees their pixels."""
    if len(scenes) >= MANY_SCENES:
        held = _balanced(np.array([scene.totals for scene in scenes]), share)
        train = [scene for number, scene in enumerate(scenes) if number not in held]
        kind = "excerpts round some labels" if scenes[0].sparse else "whole images"
        return Split(train, [scenes[n] for n in held], [], f"{kind} that training never saw")
    train, val = [], []
    for scene in scenes:
        before, strip, after = (scene.within(box) for box in _strip(scene, share))
        train += [part for part in (before, after) if not part.box.empty and part.totals.any()]
        val += [strip] if not strip.box.empty and strip.totals.any() else []
    if not (train and val):
        raise InputError(
            f"The labelled part of {scenes[0].name} is too small to hold some of it"
            " out. Label more."
        )
    return Split(train, val, [], "a strip of each image that training never saw")


def random_crops(scenes: Sequence[CachedScene], recipe: Recipe, seed: int) -> Split:
    """The papers' split: crops on a regular grid, dealt out at random."""
    size, table = recipe.sampling.crop_size, recipe.data
    crops = [
        scene.within(Box(top, left, top + size, left + size))
        for scene in scenes
        for top in _starts(scene.box.bottom, size, table.stride or size)
        for left in _starts(scene.box.right, size, table.stride or size)
    ]
    crops = [crop for crop in crops if np.count_nonzero(crop.totals) > table.drop_single_class]
    if len(crops) < len(table.shares):
        raise InputError(
            f"The data gives only {len(crops)} usable crops of {size} pixels, too few to split."
        )
    shuffled = [crops[n] for n in np.random.default_rng(seed).permutation(len(crops))]
    val, test = (
        max(1, int(len(crops) * s / sum(table.shares))) * (s > 0) for s in [*table.shares, 0][1:3]
    )
    overlapping = "overlapping " if 0 < table.stride < size else ""
    method = (
        f"{overlapping}crops dealt out at random, as in the paper. Training saw the same ground or"
        " ground right beside it, so these scores overstate what a new place will get"
    )
    return Split(shuffled[val + test :], shuffled[:val], shuffled[val : val + test], method)


def even_tiles(box: Box, tile: int) -> Iterator[Box]:
    """Tiles of one size with no overlap, and no sliver at the end."""
    height, width = (math.ceil(side / math.ceil(side / tile)) for side in box.shape)
    return box.split(height, width)


def _starts(length: int, size: int, stride: int) -> list[int]:
    return sorted({*range(0, length - size, stride), max(0, length - size)})


def _mismatch(
    held: NDArray[np.int64], totals: NDArray[np.int64], share: float
) -> NDArray[np.float64]:
    """How far each candidate (..., classes) is from `share` of every class.

    Taking most is worst.
    """
    shares = held[..., totals > 0] / totals[totals > 0]
    mismatch: NDArray[np.float64] = (np.abs(shares - share) + 10 * (shares > 0.6)).sum(-1)
    return mismatch


def _balanced(counts: NDArray[np.int64], share: float) -> list[int]:
    held: list[int] = []
    totals, best = counts.sum(0), math.inf
    while len(held) < len(counts) // 2:
        mismatch = _mismatch(counts[held].sum(0) + counts, totals, share)
        mismatch[held] = math.inf
        if mismatch.min() >= best:
            break
        best = mismatch.min()
        held.append(int(mismatch.argmin()))
    return sorted(held)


def _strip(scene: CachedScene, share: float) -> list[Box]:
    """The scene cut across its longer side: before, in and after the best strip."""
    height, width = scene.box.shape
    lines = scene.counts.sum(2 if height >= width else 1, dtype=np.int64).T  # (lines, classes)
    running = np.concatenate([np.zeros_like(lines[:1]), lines.cumsum(0)])
    length = max(1, round(share * np.count_nonzero(lines.any(1))))
    first = int(_mismatch(running[length:] - running[:-length], running[-1], share).argmin())
    edges = [0, first * CELL, (first + length) * CELL, max(height, width)]
    return [
        Box(a, 0, b, width) if height >= width else Box(0, a, height, b) for a, b in pairwise(edges)
    ]
