"""Choosing training crops: by place, with rare classes more often."""

import math
from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from landtrace.raster.grid import Box
from landtrace_training.recipe import SamplingTable
from landtrace_training.sheets import CELL, Sheet

SYNTHETIC = "synthetic town"
HELD_VALUES = 2**29
"""For a GPU, imagery of up to so many values is kept in memory."""


class Sampler:
    """Draws windows around random labelled places. A seed gives the same batch every time."""

    def __init__(self, sheets: Sequence[Sheet], table: SamplingTable, gpu: bool = False) -> None:
        if gpu and sum(math.prod(s.box.shape) * (s.shape[2] + 1) for s in sheets) < HELD_VALUES:
            sheets = [sheet.in_memory() for sheet in sheets]
        self._sheets, self._balance, self._gpu = sheets, table.class_balance, gpu
        totals = np.array([sheet.totals for sheet in sheets], np.float64)  # (sheets, classes)
        areas = totals.sum(1)
        self._by_place = totals * (_sheet_shares(sheets, areas, table) / areas)[:, None]
        self._by_class = self._by_place / np.maximum(self._by_place.sum(0), 1e-30)

    def batch(
        self, seed: Sequence[int], size: int, crop: int, window: int
    ) -> tuple[Tensor, Tensor]:
        """Pixels (N, window, window, bands) and labels, each centred on a crop of side `crop`."""
        rng = np.random.default_rng(seed)
        pixels, labels = zip(*(self._draw(rng, crop, window) for _ in range(size)), strict=True)
        return self._stacked(pixels), self._stacked(labels)

    def _stacked(self, arrays: Sequence[NDArray[Any]]) -> Tensor:
        dtype = torch.from_numpy(arrays[0]).dtype
        stacked = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=self._gpu)
        np.stack(arrays, out=stacked.numpy())
        return stacked

    def _draw(
        self, rng: np.random.Generator, crop: int, window: int
    ) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        odds = self._by_class if rng.random() < self._balance else self._by_place
        number, index = divmod(_pick(rng, odds.ravel()), odds.shape[1])
        sheet: Sheet = self._sheets[number]
        counts = sheet.counts[index]
        row = _pick(rng, counts.sum(1))
        centre = (np.array([row, _pick(rng, counts[row])]) + 0.5) * CELL
        corner = centre - crop / 2 + rng.uniform(-0.4, 0.4, 2) * crop
        # Crops may overhang the sheet a little, so that its rim is seen as often as its middle.
        slack = crop // 8 * (np.array(sheet.box.shape) > crop)
        corner = corner.clip(-slack, np.maximum(np.array(sheet.box.shape) - crop + slack, 0))
        top, left = (int(edge) - (window - crop) // 2 for edge in corner)
        return sheet.cut(Box(top, left, top + window, left + window))


def _pick(rng: np.random.Generator, weights: NDArray[Any]) -> int:
    steps = np.cumsum(weights, dtype=np.float64)
    return int(np.searchsorted(steps, rng.random() * steps[-1], side="right"))


def _sheet_shares(
    sheets: Sequence[Sheet], areas: NDArray[np.float64], table: SamplingTable
) -> NDArray[np.float64]:
    """Each named place gets its share, and all other sheets the rest, by labelled area."""
    shares = {**table.places, SYNTHETIC: table.synthetic_share or 0.001}
    places = [next((p for p in shares if fnmatch(sheet.name, p)), "") for sheet in sheets]
    shares[""] = max(1 - sum(shares[place] for place in set(places) if place), 0.01)
    names, place_of = np.unique(places, return_inverse=True)
    per_area = np.array([shares[name] for name in names]) / np.bincount(place_of, areas)
    odds: NDArray[np.float64] = areas * per_area[place_of]
    return odds
