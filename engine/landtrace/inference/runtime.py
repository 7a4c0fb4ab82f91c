"""Running a network on a device: tiles in, probabilities out."""

import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

from landtrace.errors import LandtraceError
from landtrace.inference.device import Device
from landtrace.inference.orientation import Orientation
from landtrace.models.card import Card
from landtrace.models.standardise import Standardiser
from landtrace.networks import Network

log = logging.getLogger(__name__)

MAX_BATCH = 16
"""Larger batches of 512 px tiles fill a GPU no better."""
MEMORY_SHARE = 0.6

Tile = tuple[Tensor, Tensor | None]
"""Pixels (bands, H, W) from 0 to 255 on the device, and which of them are valid."""


class Predictor(Protocol):
    """A model's own part of a runtime."""

    def __call__(self, batch: Tensor) -> Tensor:
        """Standardised float32 tiles (N, bands, H, W) to float32 probabilities (N, classes, H,
        W).
        """


class TorchPredictor:
    """A network on its fast path: folded, channels-last, and in half precision where that gains."""

    def __init__(self, network: Network, device: Device) -> None:
        self._exact, self._device = network.fold(), device
        self._ready: dict[torch.dtype, Network] = {}

    def __call__(self, batch: Tensor) -> Tensor:
        for dtype in dict.fromkeys((self._device.dtype, torch.float32)):
            logits = self._network(dtype)(batch.to(dtype))
            probabilities: Tensor = logits.float().contiguous().softmax(1)
            if probabilities.sum().isfinite():
                return probabilities
        raise LandtraceError("The network's output is not finite, even in float32. Is it damaged?")

    def _network(self, dtype: torch.dtype) -> Network:
        if dtype not in self._ready:
            if dtype != self._device.dtype:
                log.warning("Half precision overflows on some tiles; they are redone in float32.")
            same = dtype == torch.float32 and self._device.where.type == "cpu"
            with torch.inference_mode(False):
                network = self._exact if same else copy.deepcopy(self._exact)
                self._ready[dtype] = network.to(  # type: ignore[call-overload]
                    self._device.where, dtype, memory_format=torch.channels_last
                )
        return self._ready[dtype]


class Runtime:
    """Feeds a predictor batches that are sized to the device's memory."""

    def __init__(self, card: Card, predictor: Predictor, device: Device) -> None:
        self.device, self._predictor = device, predictor
        self._standardise = Standardiser(card).to(device.where)
        self.batch_sizes: dict[tuple[int, ...], int] = {}

    def predict(self, tiles: Sequence[Tile], views: Sequence[Orientation]) -> Iterator[Tensor]:
        """Each tile's probabilities (classes, H, W), summed over the `views`."""
        while tiles:
            shape = tuple(tiles[0][0].shape)
            size = min(len(tiles), self.batch_sizes.get(shape, 1))
            try:
                if shape in self.batch_sizes or self.device.where.type != "cuda":
                    probabilities = self._batch(tiles[:size], views)
                else:
                    probabilities = self._first_batch(tiles[0], views)
            except torch.OutOfMemoryError:
                if size == 1:
                    raise LandtraceError(
                        f"One tile does not fit into the memory of {self.device}. Close other"
                        " programs that use it, lower --tile-size, or set --device to cpu."
                    ) from None
                self.batch_sizes[shape] = size // 2
                log.info("The GPU ran out of memory; going on with batches of %d.", size // 2)
                continue
            yield from probabilities
            tiles = tiles[size:]

    def _first_batch(self, tile: Tile, views: Sequence[Orientation]) -> Tensor:
        """One tile, whose peak memory sets the size of later batches."""
        gpu = self.device.where
        torch.cuda.reset_peak_memory_stats(gpu)
        probabilities = self._batch([tile], views)
        held = torch.cuda.memory_allocated(gpu)
        room = torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - held
        fitting = MEMORY_SHARE * room / max(1, torch.cuda.max_memory_allocated(gpu) - held)
        self.batch_sizes[tuple(tile[0].shape)] = max(1, min(MAX_BATCH, int(fitting)))
        return probabilities

    def _batch(self, tiles: Sequence[Tile], views: Sequence[Orientation]) -> Tensor:
        pixels, masks = torch.stack([tile[0] for tile in tiles]), [tile[1] for tile in tiles]
        valid = None
        if any(mask is not None for mask in masks):
            full = torch.ones(pixels.shape[2:], dtype=torch.bool, device=pixels.device)
            valid = torch.stack([full if mask is None else mask for mask in masks])
        batch = self._standardise(pixels, valid)
        seen = (
            view.undo(
                self._predictor(view.apply(batch).contiguous(memory_format=torch.channels_last))
            )
            for view in views
        )
        return sum(seen, start=next(seen))
