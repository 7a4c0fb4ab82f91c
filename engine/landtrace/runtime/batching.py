"""Running a network on a device: tiles in, probabilities out."""

import logging
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Protocol

import torch
from torch import Tensor

from landtrace.core.threads import read_ahead
from landtrace.errors import LandtraceError
from landtrace.models.card import Card
from landtrace.models.standardise import Standardiser
from landtrace.runtime.device import Device
from landtrace.runtime.orientation import Orientation
from landtrace.runtime.predictor import TorchPredictor

log = logging.getLogger(__name__)

PIXELS_A_PROCESSOR = 2**15
"""A batch of so many pixels for each of a GPU's multiprocessors keeps it full."""
VALUES_A_PIXEL = 1000
"""About twice what the full-size networks hold at their peak."""

Tile = tuple[Tensor, Tensor | None]
"""Pixels (bands, H, W) from 0 to 255 on the device, and which of them are valid."""


class Predictor(Protocol):
    """A model's own part of a runtime."""

    def __call__(self, batch: Tensor) -> Tensor:
        """Standardised float32 tiles (N, bands, H, W) to probabilities (N, classes, H, W)."""


class Runtime:
    """Feeds a predictor batches that are sized to the device, with so many `in_flight` at once."""

    def __init__(
        self, card: Card, predictor: Predictor, device: Device, in_flight: int = 1
    ) -> None:
        self.device = device
        self._predictor = predictor
        self._in_flight = in_flight
        self._standardise = Standardiser(card).to(device.where)
        self.batch_sizes: dict[tuple[int, ...], int] = {}

    def set_compiling(self, wanted: bool) -> None:
        """Say whether to compile the network, if it is torch's and on a GPU."""
        if isinstance(self._predictor, TorchPredictor):
            self._predictor.set_compiling(wanted)

    def predict(self, tiles: Iterable[Tile], views: Sequence[Orientation]) -> Generator[Tensor]:
        """Each tile's probabilities (classes, H, W), summed over the `views`.

        The tiles have one shape, and are taken a few batches ahead.
        """
        batches = self._batches(iter(tiles))
        threads = torch.get_num_threads()
        first = list(islice(batches, 2))
        if len(first) < 2 or self._in_flight == 1:
            for batch in chain(first, batches):
                yield from self._fitting(batch, views)
            return

        def on_own_cores(batch: Sequence[Tile]) -> Sequence[Tensor]:
            if torch.get_num_threads() == threads > 1:  # it holds for the calling thread
                torch.set_num_threads(max(1, threads // self._in_flight))
            return self._fitting(batch, views)

        try:
            with read_ahead(on_own_cores, chain(first, batches), self._in_flight) as results:
                yield from chain.from_iterable(results)
        finally:
            torch.set_num_threads(threads)  # and for threads that start later

    def _batches(self, tiles: Iterator[Tile]) -> Iterator[list[Tile]]:
        for tile in tiles:
            shape = tuple(tile[0].shape)
            if shape not in self.batch_sizes:
                self.batch_sizes[shape] = self._batch_size(math.prod(shape[1:]))
            yield [tile, *islice(tiles, self.batch_sizes[shape] - 1)]

    def _batch_size(self, pixels: int) -> int:
        """Windows lets a GPU spill into main memory, slowly, so this cannot wait for an error."""
        gpu = self.device.where
        if gpu.type != "cuda":
            return 1
        filling = torch.cuda.get_device_properties(gpu).multi_processor_count * PIXELS_A_PROCESSOR
        room = torch.cuda.mem_get_info(gpu)[0] / (VALUES_A_PIXEL * self.device.dtype.itemsize)
        return max(1, int(min(filling, room) / pixels))

    @torch.inference_mode()
    def _fitting(self, tiles: Sequence[Tile], views: Sequence[Orientation]) -> Sequence[Tensor]:
        """A batch's probabilities, in smaller batches if it does not fit into memory."""
        shape = tuple(tiles[0][0].shape)
        while (size := self.batch_sizes[shape]) >= len(tiles):
            try:
                return self._batch(tiles, views).unbind()
            except torch.OutOfMemoryError:
                if len(tiles) == 1:
                    raise LandtraceError(
                        f"One tile does not fit into the memory of {self.device}. Close other"
                        " programs that use it, lower --tile-size, or set --device to cpu."
                    ) from None
                size = self.batch_sizes[shape] = min(self.batch_sizes[shape], len(tiles) // 2)
                log.info("The GPU ran out of memory; going on with batches of %d.", size)
        parts = (tiles[start : start + size] for start in range(0, len(tiles), size))
        return list(chain.from_iterable(self._fitting(part, views) for part in parts))

    def _batch(self, tiles: Sequence[Tile], views: Sequence[Orientation]) -> Tensor:
        pixels = torch.stack([tile[0] for tile in tiles])
        masks = [tile[1] for tile in tiles]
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
