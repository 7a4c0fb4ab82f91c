"""Computing blocks: threads read ahead, the device predicts and blends, threads trace and store."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from landtrace.core.threads import TICK, OrderedExecutor, helpers, read_ahead
from landtrace.inference.blend import blend, decide, tile_weights
from landtrace.inference.plan import Plan
from landtrace.inference.store import Arrays, BlockStore
from landtrace.legend import NODATA
from landtrace.options import SegmentOptions
from landtrace.raster.edges import Mask
from landtrace.raster.grid import Box
from landtrace.raster.scene import Patch, Scene
from landtrace.runtime.batching import Runtime, Tile
from landtrace.runtime.orientation import EVERY_WAY, Orientation, upright
from landtrace.runtime.transfer import download, upload
from landtrace.vector.io.area import mask_of

PROBABILITY_STEPS = 4096
"""Probabilities are rounded to so many steps, which halves their file."""
EMPTY_VALUES = {"classes": NODATA, "probabilities": np.nan, "evidence": 0}
"""By kind of raster. The evidence is the confidence, and any outline output, from 0 to 255."""

Report = Callable[[Box, float], None]
"""Told how much of a block is done; 1 means that it is stored. Raising stops the work."""
Worker = Callable[[Report], None]
"""Computes its share of a job's blocks."""


@dataclass(frozen=True)
class Task:
    """All that any process needs to compute any block of a job.

    `ids` are the classes' values. `codebook` is the tracer's, or None if no polygons are wanted.
    """

    scene: Scene
    plan: Plan
    model: Path
    options: SegmentOptions
    ids: tuple[int, ...]
    codebook: NDArray[np.uint8] | None
    probabilities: bool
    store: BlockStore


@dataclass(frozen=True)
class _Step:
    """A block with its `tiles`, of which the `fresh` are its to predict and the `spent` to drop."""

    block: Box
    tiles: list[Box]
    fresh: list[Box]
    spent: list[Box]


@torch.inference_mode()
def run_blocks(task: Task, blocks: Sequence[Box], runtime: Runtime, report: Report) -> None:
    """Compute and store `blocks`. A tile that several of them use is predicted once.

    This thread never waits for a GPU: it only queues work, whose results the writers wait for.
    """
    device = runtime.device.where
    scene = task.scene
    weights = tile_weights(task.plan.tile_shape, task.plan.overlap).to(device)
    views = EVERY_WAY if task.options.tta else (upright(scene.grid),)
    threads = helpers() if device.type == "cuda" else 1
    predicted: dict[Box, Tensor] = {}
    reported = 0.0

    def read(step: _Step) -> tuple[_Step, dict[Box, Tile]]:
        patch = _read_tiles(scene, step.fresh)
        return step, _cut(patch, step.fresh, device) if patch else {}

    with (
        closing(OrderedExecutor[None](threads)) as writers,
        read_ahead(read, _steps(task.plan, blocks), threads) as steps,
        closing(_predictions(steps, runtime, views)) as predictions,
    ):
        for step, tile, probabilities in predictions:
            if tile is not None and probabilities is not None:
                predicted[tile] = probabilities
                if time.monotonic() - reported > TICK / 4:
                    report(step.block, 0.99 * (step.fresh.index(tile) + 1) / len(step.fresh))
                    reported = time.monotonic()
                continue
            parts = [(box, predicted[box]) for box in step.tiles if box in predicted]
            rasters = _decide(task, parts, weights, step.block) if parts else {}
            for box in step.spent:
                predicted.pop(box, None)
            writers.submit(_store, task, step.block, download(rasters), report)
            list(writers.results())
        list(writers.results(wait=True))


def _predictions(
    steps: Iterator[tuple[_Step, dict[Box, Tile]]], runtime: Runtime, views: Sequence[Orientation]
) -> Generator[tuple[_Step, Box | None, Tensor | None]]:
    """Each fresh tile of a step with its probabilities, and then the step with None for both.

    Batches run on from one step to the next. A tile's box is queued as the tile goes to the
    runtime, and is taken again by that tile's result.
    """
    queued: deque[tuple[_Step, Box | None]] = deque()
    exhausted = False

    def feed() -> Iterator[Tile]:
        nonlocal exhausted
        for step, tiles in steps:
            queued.extend((step, box) for box in (*tiles, None))
            yield from tiles.values()
            if step.fresh and not tiles:
                return  # ground with no imagery may go on for long, so look no further ahead
        exhausted = True

    def finished_steps() -> Iterator[tuple[_Step, None, None]]:
        while queued and queued[0][1] is None:
            yield queued.popleft()[0], None, None

    while not exhausted:
        with closing(runtime.predict(feed(), views)) as results:
            for probabilities in results:
                yield from finished_steps()
                yield *queued.popleft(), probabilities
                yield from finished_steps()
        yield from finished_steps()
        if queued:
            raise RuntimeError(f"the runtime gave no result for the tile {queued[0][1]}")


def _steps(plan: Plan, blocks: Sequence[Box]) -> Iterator[_Step]:
    used = [plan.tiles(block) for block in blocks]
    last = {tile: index for index, tiles in enumerate(used) for tile in tiles}
    known: set[Box] = set()
    for index, (block, tiles) in enumerate(zip(blocks, used, strict=True)):
        spent = [tile for tile in tiles if last[tile] == index]
        yield _Step(block, tiles, [tile for tile in tiles if tile not in known], spent)
        known = known.union(tiles).difference(spent)


def _read_tiles(scene: Scene, tiles: Sequence[Box]) -> Patch | None:
    if not tiles:
        return None
    around = Box.around(tiles)
    patch = scene.read(around.clipped(scene.box))
    if patch.box == around:
        return patch
    # The scene is smaller than a tile.
    padding = [(0, wanted - got) for wanted, got in zip(around.shape, patch.box.shape, strict=True)]
    valid = np.ones(patch.box.shape, bool) if patch.valid is None else patch.valid
    return Patch(around, np.pad(patch.pixels, [(0, 0), *padding]), np.pad(valid, padding))


def _read_valid(task: Task, block: Box) -> Mask | None:
    valid, wanted = task.scene.imagery.valid(block), mask_of(task.plan.area, block)
    return wanted if valid is None else valid if wanted is None else valid & wanted


def _cut(patch: Patch, tiles: Sequence[Box], device: torch.device) -> dict[Box, Tile]:
    """The tiles that hold any imagery, as views of one upload."""
    places = {tile: tile.within(patch.box) for tile in tiles}
    if patch.valid is not None:
        places = {tile: place for tile, place in places.items() if patch.valid[place].any()}
    if not places:
        return {}
    pixels = upload(patch.pixels, device)
    valid = None if patch.valid is None else upload(patch.valid, device)
    return {
        tile: (pixels[:, *place], None if valid is None else valid[place])
        for tile, place in places.items()
    }


def _decide(
    task: Task, tiles: Sequence[tuple[Box, Tensor]], weights: Tensor, block: Box
) -> dict[str, Tensor]:
    """A block's rasters by kind, from the probabilities of its tiles."""
    count = len(task.ids)
    region = task.scene.to_input.needs(block)
    if task.codebook is None:
        tiles = [(box, outputs[:count]) for box, outputs in tiles]
    blended = task.scene.to_input.apply(blend(tiles, weights, region, count), region, block)
    classes, confidence = decide(blended[:count], task.ids)
    rasters = {"classes": classes[None]}
    if task.codebook is not None:
        outline = (blended[count:] * 255).round_().to(torch.uint8)
        untraced = [value for value in task.ids if not task.codebook[value]]
        rasters["evidence"] = torch.cat([confidence[None], outline]) * _beside(classes, untraced)
    if task.probabilities:
        steps = (blended[:count] * PROBABILITY_STEPS).round_()
        rasters["probabilities"] = steps / PROBABILITY_STEPS
    return rasters


def _beside(classes: Tensor, untraced: Sequence[int]) -> Tensor:
    """The pixels that may be in a polygon or next to one. Zeros on the rest compress far faster."""
    traced = torch.ones_like(classes, dtype=torch.bool)
    for value in untraced:
        traced &= classes != value
    padded = functional.pad(traced, (1, 1, 1, 1), value=True)
    return traced | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]


def _store(task: Task, block: Box, arriving: Callable[[], Arrays], report: Report) -> None:
    rasters = arriving()
    valid = _read_valid(task, block) if rasters else None
    confidence = rasters["evidence"][0] if "evidence" in rasters else None
    if valid is not None:
        for kind, values in rasters.items():
            np.copyto(values, EMPTY_VALUES[kind], where=~valid)
    classes = rasters["classes"][0] if rasters else np.full(block.shape, NODATA, np.uint8)
    counts = [np.count_nonzero(classes == value) if rasters else 0 for value in task.ids]
    record = {"counts": np.array(counts)}
    if task.codebook is not None:
        from landtrace.vector.polygonise.block import TracedBlock

        record |= TracedBlock.of(classes, task.codebook, block, confidence).to_arrays()
    task.store.save(block, rasters, record)
    report(block, 1.0)
