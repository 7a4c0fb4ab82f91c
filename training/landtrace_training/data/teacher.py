"""Pseudo-labels: a teacher's probabilities, computed once and kept on disk for later runs."""

import hashlib
import logging
import math
import random
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from landtrace.core.files import atomic_path, checksum
from landtrace.core.progress import Progress
from landtrace.core.threads import helpers, read_ahead
from landtrace.errors import InputError
from landtrace.inference.blend import blend, tile_weights
from landtrace.inference.plan import default_overlap, tile_origins
from landtrace.models.card import Card
from landtrace.models.file import load_model
from landtrace.models.open import read_card
from landtrace.raster.grid import Box
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import Device, batches_in_flight
from landtrace.runtime.orientation import Orientation
from landtrace.runtime.predictor import TorchPredictor
from landtrace.runtime.transfer import upload
from landtrace_training.data.cache import EMPTY, IGNORED, CachedScene
from landtrace_training.data.sampling import place_of, scene_shares
from landtrace_training.recipe import Recipe

log = logging.getLogger("landtrace.training")

TILES_A_PIECE, TILES_AN_EXCERPT = 8, 2
"""Along a side of what is labelled at once: in a whole scene, and under a budget."""
LEAST_GAP = 0.4
"""Under a budget, the share of an excerpt that its labels must leave open."""


class Teacher:
    """The model at `path`, whose output is kept in a folder within `beside`.

    A stored piece is named by the checksums of the model and of the piece's pixels, so it is
    never taken for another's.
    """

    def __init__(self, path: Path, device: Device, beside: Path) -> None:
        self.card = read_card(path)
        self._path = path
        self._device = device
        self._folder = beside / f"{path.stem}.teacher"
        self._overlap = default_overlap(self.card, self.card.tile_size)
        self._computed = 0
        self._predicting = threading.Lock()

    def teach(
        self,
        labelled: Sequence[CachedScene],
        unlabelled: Sequence[CachedScene],
        recipe: Recipe,
        rank: int,
        progress: Progress,
    ) -> list[CachedScene]:
        """The scenes to train on, with the teacher's plane.

        Under the recipe's budget they are the `labelled` ones as they are, and excerpts of the
        ground that lacks labels. Processes of another `rank` work in another order, and so
        share the work.
        """
        outputs = len(self.card.classes) + int(self.card.outline)
        scenes = [replace(scene, teacher_outputs=outputs) for scene in (*labelled, *unlabelled)]
        if recipe.teacher.megapixels:
            pieces = _excerpts(scenes, self._side(TILES_AN_EXCERPT), recipe)
            scenes = [*labelled, *pieces]
        else:
            side = self._side(TILES_A_PIECE)
            pieces = [scene.within(box) for scene in scenes for box in scene.box.split(side, side)]
        order = random.Random(rank).sample(pieces, len(pieces))  # nosec B311
        for piece in order:
            piece.allocate()
        threads = helpers() if self._device.where.type == "cuda" else 1
        with read_ahead(self.probabilities, order, threads) as labelled_pieces:
            for done, (piece, probabilities) in enumerate(zip(order, labelled_pieces, strict=True)):
                progress("Teaching", done / len(order))
                piece.write("teacher", piece.box, probabilities)
        log.info(
            "The teacher has labelled %.1f Mpx, of which %.1f were not yet in %s.",
            sum(math.prod(piece.box.shape) for piece in pieces) / 1e6,
            self._computed / 1e6,
            self._folder,
        )
        return [scene for scene in scenes if scene.totals.any()]

    def _side(self, tiles: int) -> int:
        return tiles * (self.card.tile_size - self._overlap) + self._overlap

    def probabilities(self, scene: CachedScene) -> NDArray[np.uint8]:
        """The teacher's output for all of a scene: (H, W, outputs), from 0 to 255."""
        pixels, labels = scene.cut(scene.box)
        valid = labels != EMPTY
        digest = hashlib.sha256(f"{checksum(self._path)} {pixels.shape}".encode())
        digest.update(pixels.tobytes())
        digest.update(valid.tobytes())
        file = self._folder / f"{digest.hexdigest()[:32]}.npz"
        if not file.exists():
            with self._predicting:
                predicted = self._predict(pixels, valid)
                self._computed += valid.size
            self._folder.mkdir(exist_ok=True)
            with atomic_path(file) as draft, draft.open("wb") as opened:
                np.savez_compressed(opened, probabilities=predicted)
            return predicted
        with np.load(file) as stored:
            probabilities: NDArray[np.uint8] = stored["probabilities"]
        return probabilities

    @torch.inference_mode()
    def _predict(self, pixels: NDArray[Any], valid: NDArray[np.bool_]) -> NDArray[np.uint8]:
        where = self._device.where
        height, width = (min(side, self.card.tile_size) for side in valid.shape)
        boxes = [
            Box(top, left, top + height, left + width)
            for top in tile_origins(valid.shape[0], height, self._overlap).tolist()
            for left in tile_origins(valid.shape[1], width, self._overlap).tolist()
        ]
        image = upload(pixels, where).permute(2, 0, 1)
        seen = upload(valid, where)
        tiles = [(image[:, *box.slices], seen[box.slices]) for box in boxes]
        predicted = list(zip(boxes, self._runtime.predict(tiles, [Orientation()]), strict=True))
        weights = tile_weights((height, width), self._overlap).to(where)
        blended = blend(predicted, weights, Box(0, 0, *valid.shape), len(self.card.classes))
        return (blended * seen * 255).round().byte().permute(1, 2, 0).cpu().numpy()

    @cached_property
    def _runtime(self) -> Runtime:
        predictor = TorchPredictor(load_model(self._path).network, self._device)
        return Runtime(self.card, predictor, self._device, batches_in_flight(self._device.where))


def check_match(path: Path, pupil: Card) -> None:
    """Refuse a teacher that does not see and map what the pupil does."""
    given, wanted = (
        {
            "classes": [entry.key for entry in card.classes],
            "bands": list(card.bands),
            "pixel size": card.pixel_size,
        }
        for card in (read_card(path), pupil)
    )
    for fact, value in wanted.items():
        if given[fact] != value:
            raise InputError(
                f"--teacher {path.name} has the {fact} {given[fact]}, and the model in training has"
                f" {value}. Train the teacher on the same data."
            )


def _excerpts(scenes: Sequence[CachedScene], side: int, recipe: Recipe) -> list[CachedScene]:
    """A weighted random sample of the ground that lacks labels, within the recipe's budget.

    A larger budget takes the same excerpts and more. Each is weighted by the ground that it
    stands for.
    """
    areas = np.array([math.prod(scene.box.shape) for scene in scenes], np.float64)
    rates = scene_shares(scenes, areas, recipe.sampling) / areas
    candidates = []
    for scene, rate in zip(scenes, rates, strict=True):
        for box in scene.box.split(side, side):
            if _gap(scene, box) > LEAST_GAP * min(side**2, math.prod(scene.box.shape)):
                draw = random.Random(f"{scene.name} {tuple(box)}")  # nosec B311
                candidates.append((draw.expovariate(rate), scene.within(box)))
    candidates.sort(key=lambda candidate: candidate[0])
    excerpts = [excerpt for _, excerpt in candidates]
    running = np.cumsum([math.prod(excerpt.box.shape) for excerpt in excerpts])
    count = int(np.searchsorted(running, recipe.teacher.megapixels * 1e6)) + 1
    places = [place_of(excerpt, recipe.sampling) for excerpt in excerpts]
    offered = Counter(places)
    taken = Counter(places[:count])
    return [
        replace(excerpt, weight=offered[place] / taken[place])
        for excerpt, place in zip(excerpts[:count], places[:count], strict=True)
    ]


def _gap(scene: CachedScene, box: Box) -> int:
    """How many pixels of a box have more to show than their labels say."""
    labels = scene.read("labels", box)
    return int(np.count_nonzero(labels != EMPTY if scene.unlabelled else labels == IGNORED))
