"""Scoring a network on held-out sheets, through the engine's own fast path."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.accuracy.scores import confusion_of, pixel_scores
from landtrace.inference.blend import decide
from landtrace.inference.device import Device, lanes_of
from landtrace.inference.orientation import Orientation
from landtrace.inference.predictor import TorchPredictor
from landtrace.inference.runtime import Runtime
from landtrace.inference.transfer import upload
from landtrace.models.file import Model
from landtrace.raster.grid import Box
from landtrace_training.classes import Classes
from landtrace_training.sheets import EMPTY, Sheet

Bytes = NDArray[np.uint8]

CHUNK = 32
"""So many tiles are in memory at once."""


class Validator:
    """A fixed, evenly spread choice of tiles, of at most `megapixels` together."""

    def __init__(
        self,
        sheets: Sequence[Sheet],
        tile: int,
        megapixels: float,
        classes: Classes,
        unscored: Collection[str],
    ) -> None:
        tiles = [sheet.within(box) for sheet in sheets for box in _even_tiles(sheet.box, tile)]
        shuffled = [tiles[n] for n in np.random.default_rng(0).permutation(len(tiles))]
        self.tiles, room = [], megapixels * 1e6
        for part in shuffled:
            if room > 0 and part.totals.any():
                self.tiles.append(part)
                room -= part.box.bottom * part.box.right
        self._names = [entry.name for entry in classes.classes]
        self._unscored = unscored
        # A class with no labels cannot be told from the background here.
        self._hidden = classes.unlabelled if "background" in classes.codes else []
        background = classes.codes.get("background", 0)
        self._read_as = [background if n in self._hidden else n for n in range(len(self._names))]

    def scores(self, model: Model, device: Device, tick: Callable[[], None]) -> dict[str, Any]:
        """The scores of `landtrace.accuracy.scores.pixel_scores`.

        `tick` is called for each tile.
        """
        confusion = np.zeros((len(self._names),) * 2, np.int64)
        for _, labels, found in self.predictions(model, device, self.tiles):
            confusion += confusion_of(labels, found, len(self._names))
            tick()
        return pixel_scores(confusion, self._names, self._unscored)

    def predictions(
        self, model: Model, device: Device, tiles: Sequence[Sheet]
    ) -> Iterator[tuple[NDArray[Any], Bytes, Bytes]]:
        """Each tile's pixels (H, W, bands), labels and predicted class indices."""
        predictor = TorchPredictor(copy.deepcopy(model.network), device)
        runtime = Runtime(model.card, predictor, device, lanes_of(device.where))
        where = device.where
        for _, alike in groupby(sorted(tiles, key=_shape), key=_shape):
            for some in _chunks(alike):
                cuts = [tile.cut(tile.box) for tile in some]
                seen = [
                    (upload(pixels, where).permute(2, 0, 1), upload(labels != EMPTY, where))
                    for pixels, labels in cuts
                ]
                for cut, odds in zip(cuts, runtime.predict(seen, [Orientation()]), strict=True):
                    yield *cut, decide(odds, self._read_as)[0].cpu().numpy()


def _shape(tile: Sheet) -> tuple[int, int]:
    return tile.box.shape


def _chunks(tiles: Iterator[Sheet]) -> Iterator[list[Sheet]]:
    return ([first, *islice(tiles, CHUNK - 1)] for first in tiles)


def _even_tiles(box: Box, tile: int) -> Iterator[Box]:
    """Tiles of one size with no overlap, and no sliver at the end."""
    height, width = (-(-side // -(-side // tile)) for side in box.shape)
    return box.split(height, width)
