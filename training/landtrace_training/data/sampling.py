"""Choosing training crops: by place, with rare classes more often."""

import math
from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from landtrace.raster.grid import Box
from landtrace_training.data.cache import CELL, CachedScene
from landtrace_training.recipe import SamplingTable

SYNTHETIC = "synthetic town"
HELD_SHARE = 0.25
"""For a GPU, imagery is kept in memory if it takes up to this share of what is free."""


class Batch(NamedTuple):
    """The planes of N windows of side W, as `CachedScene` describes them."""

    pixels: Tensor  # (N, W, W, bands)
    labels: Tensor  # (N, W, W)
    outline: Tensor  # (N, W, W)
    teacher: Tensor  # (N, W, W, outputs): all 0 where no teacher has been
    unlabelled: Tensor  # (N, classes), bool


class Sampler:
    """Draws windows around random labelled places. A seed gives the same batch every time."""

    def __init__(
        self, scenes: Sequence[CachedScene], table: SamplingTable, gpu: bool = False
    ) -> None:
        values = sum(math.prod(s.box.shape) * (s.shape[2] + 2 + s.teacher_outputs) for s in scenes)
        if gpu and values < HELD_SHARE * psutil.virtual_memory().available:
            scenes = [scene.in_memory() for scene in scenes]
        self._scenes = scenes
        self._balance = table.class_balance
        self._gpu = gpu
        self._teacher_outputs = max(scene.teacher_outputs for scene in scenes)
        totals = np.array([scene.totals * scene.weight for scene in scenes])  # (scenes, classes)
        areas = totals.sum(1)
        self._by_place = totals * (scene_shares(scenes, areas, table) / areas)[:, None]
        self._by_class = self._by_place / np.maximum(self._by_place.sum(0), 1e-30)

    def batch(self, seed: Sequence[int], size: int, crop: int, window: int) -> Batch:
        """`size` windows of side `window`, each centred on a crop of side `crop`."""
        rng = np.random.default_rng(seed)
        windows = [self._read(*self._draw(rng, crop, window)) for _ in range(size)]
        return Batch(*map(self._stacked, zip(*windows, strict=True)))

    def _stacked(self, arrays: Sequence[NDArray[Any]]) -> Tensor:
        dtype = torch.from_numpy(arrays[0]).dtype
        stacked = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=self._gpu)
        np.stack(arrays, out=stacked.numpy())
        return stacked

    def _read(self, scene: CachedScene, box: Box) -> list[NDArray[Any]]:
        planes = [scene.read(plane, box) for plane in scene.planes]
        if not scene.teacher_outputs:
            planes.append(np.zeros((*box.shape, self._teacher_outputs), np.uint8))
        return [*planes, np.isin(np.arange(scene.classes), scene.unlabelled)]

    def _draw(self, rng: np.random.Generator, crop: int, window: int) -> tuple[CachedScene, Box]:
        weights = self._by_class if rng.random() < self._balance else self._by_place
        number, index = divmod(_pick(rng, weights.ravel()), weights.shape[1])
        scene: CachedScene = self._scenes[number]
        counts = scene.counts[index]
        row = _pick(rng, counts.sum(1))
        centre = (np.array([row, _pick(rng, counts[row])]) + 0.5) * CELL
        corner = centre - crop / 2 + rng.uniform(-0.4, 0.4, 2) * crop
        # Crops may overhang the scene a little, so that its rim is seen as often as its middle.
        slack = crop // 8 * (np.array(scene.box.shape) > crop)
        corner = corner.clip(-slack, np.maximum(np.array(scene.box.shape) - crop + slack, 0))
        top, left = (int(edge) - (window - crop) // 2 for edge in corner)
        return scene, Box(top, left, top + window, left + window)


def _pick(rng: np.random.Generator, weights: NDArray[Any]) -> int:
    steps = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(steps, rng.random() * steps[-1], side="right"))


def place_of(scene: CachedScene, table: SamplingTable) -> str:
    """The first pattern of `sampling.places` that matches the scene's name, or ""."""
    return next((place for place in (*table.places, SYNTHETIC) if fnmatch(scene.name, place)), "")


def scene_shares(
    scenes: Sequence[CachedScene], areas: NDArray[np.float64], table: SamplingTable
) -> NDArray[np.float64]:
    """Each scene's share of the crops: a named place has its own, and the others the rest.

    Within a place it goes by `areas`.
    """
    shares = {**table.places, SYNTHETIC: table.synthetic_share or 0.001}
    places = [place_of(scene, table) for scene in scenes]
    shares[""] = max(1 - sum(shares[place] for place in set(places) if place), 0.01)
    names, numbers = np.unique(places, return_inverse=True)
    per_area = np.array([shares[name] for name in names]) / np.bincount(numbers, areas)
    result: NDArray[np.float64] = areas * per_area[numbers]
    return result
