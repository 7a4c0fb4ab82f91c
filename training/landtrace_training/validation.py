"""Scoring a network on held-out scenes, through the engine's own fast path."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import batched, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.accuracy.scores import confusion_of, pixel_scores
from landtrace.inference.blend import decide
from landtrace.legend import BACKGROUND
from landtrace.models.file import Model
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import Device, batches_in_flight
from landtrace.runtime.orientation import Orientation
from landtrace.runtime.predictor import TorchPredictor
from landtrace.runtime.transfer import upload
from landtrace_training.data.cache import EMPTY, CachedScene
from landtrace_training.data.classes import Classes
from landtrace_training.data.split import even_tiles

Bytes = NDArray[np.uint8]

CHUNK = 32
"""So many tiles are in memory at once."""


class Validator:
    """A fixed, evenly spread choice of tiles, of at most `megapixels` together."""

    def __init__(
        self,
        scenes: Sequence[CachedScene],
        tile: int,
        megapixels: float,
        classes: Classes,
        unscored: Collection[str],
    ) -> None:
        tiles = [scene.within(box) for scene in scenes for box in even_tiles(scene.box, tile)]
        shuffled = [tiles[n] for n in np.random.default_rng(0).permutation(len(tiles))]
        self.tiles = []
        room = megapixels * 1e6
        for part in shuffled:
            if room > 0 and part.totals.any():
                self.tiles.append(part)
                room -= part.box.bottom * part.box.right
        self._names = [entry.name for entry in classes.classes]
        self._unscored = unscored
        self._background = classes.codes.get(BACKGROUND, 0)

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
        self, model: Model, device: Device, tiles: Sequence[CachedScene]
    ) -> Iterator[tuple[NDArray[Any], Bytes, Bytes]]:
        """Each tile's pixels (H, W, bands), labels and predicted class indices."""
        predictor = TorchPredictor(copy.deepcopy(model.network), device)
        runtime = Runtime(model.card, predictor, device, batches_in_flight(device.where))
        where = device.where
        for _, alike in groupby(sorted(tiles, key=_shape), key=_shape):
            for some in batched(alike, CHUNK):
                cuts = [tile.cut(tile.box) for tile in some]
                seen = [
                    (upload(pixels, where).permute(2, 0, 1), upload(labels != EMPTY, where))
                    for pixels, labels in cuts
                ]
                predicted = runtime.predict(seen, [Orientation()])
                for tile, cut, probabilities in zip(some, cuts, predicted, strict=True):
                    classes, _ = decide(probabilities[: len(self._names)], self._read_as(tile))
                    yield *cut, classes.cpu().numpy()

    def _read_as(self, tile: CachedScene) -> list[int]:
        """What each class counts as. One with no labels cannot be told from the background."""
        return [self._background if n in tile.unlabelled else n for n in range(len(self._names))]


def _shape(tile: CachedScene) -> tuple[int, int]:
    return tile.box.shape
