"""Computing blocks: threads read ahead, the device predicts and blends, threads trace and store."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from landtrace.inference.blend import blend, decide, tile_weights
from landtrace.inference.orientation import EVERY_WAY, upright
from landtrace.inference.plan import Plan
from landtrace.inference.runtime import Runtime, Tile
from landtrace.inference.store import BlockStore
from landtrace.legend import NODATA
from landtrace.options import SegmentOptions
from landtrace.raster.collar import Mask
from landtrace.raster.grid import Box
from landtrace.raster.scene import Patch, Scene
from landtrace.threads import read_ahead
from landtrace.vector.area import mask_of

PROBABILITY_STEPS = 4096
"""Probabilities are rounded to so many steps, which halves their file."""

Report = Callable[[Box, float], None]
"""Told how much of a block is done; 1 means that it is stored. Raising stops the work."""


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
    """Compute and store `blocks`. A tile that several of them use is predicted once."""
    device, scene = runtime.device.where, task.scene
    weights = tile_weights(task.plan.tile_shape, task.plan.overlap).to(device)
    views = EVERY_WAY if task.options.tta else (upright(scene.grid),)
    threads = min(6, max(1, (os.cpu_count() or 1) // 2)) if device.type == "cuda" else 1
    weighted: dict[Box, Tensor] = {}
    storing: list[Future[None]] = []

    def read(step: _Step) -> tuple[_Step, Patch | None, Mask | None]:
        return step, _read_tiles(scene, step.fresh), _read_valid(task, step.block)

    with (
        ThreadPoolExecutor(threads) as writers,
        read_ahead(read, _steps(task.plan, blocks), threads) as steps,
    ):
        for step, patch, valid in steps:
            tiles = _cut(patch, step.fresh, device) if patch else {}
            predicted = zip(tiles, runtime.predict(list(tiles.values()), views), strict=True)
            for done, (tile, probabilities) in enumerate(predicted, 1):
                weighted[tile] = probabilities * weights
                report(step.block, 0.99 * done / len(tiles))
            parts = [(tile, weighted[tile]) for tile in step.tiles if tile in weighted]
            rasters = {}
            if parts and (valid is None or valid.any()):
                blended = blend(parts, step.block, scene.to_input, parts[0][1])
                rasters = _download(task, blended)
            for tile in step.spent:
                weighted.pop(tile, None)
            storing.append(writers.submit(_store, task, step.block, rasters, valid, report))
            while len(storing) > threads:
                storing.pop(0).result()
        for future in storing:
            future.result()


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
    pixels = torch.from_numpy(patch.pixels).to(device)
    valid = None if patch.valid is None else torch.from_numpy(patch.valid).to(device)
    return {
        tile: (pixels[:, *place], None if valid is None else valid[place])
        for tile, place in places.items()
    }


def _download(task: Task, blended: Tensor) -> dict[str, NDArray[Any]]:
    classes, confidence = decide(blended, task.ids)
    rasters = {"classes": classes[None]}
    if task.codebook is not None:
        rasters["confidence"] = confidence
    if task.probabilities:
        rasters["probabilities"] = (blended * PROBABILITY_STEPS).round_() / PROBABILITY_STEPS
    return {kind: values.cpu().numpy() for kind, values in rasters.items()}


def _store(
    task: Task, block: Box, rasters: dict[str, NDArray[Any]], valid: Mask | None, report: Report
) -> None:
    confidence = rasters.pop("confidence", None)
    if valid is not None:
        for kind, values in rasters.items():
            np.copyto(values, NODATA if kind == "classes" else np.nan, where=~valid)
    classes = rasters["classes"][0] if rasters else np.full(block.shape, NODATA, np.uint8)
    counts = [np.count_nonzero(classes == value) if rasters else 0 for value in task.ids]
    record = {"counts": np.array(counts)}
    if task.codebook is not None:
        from landtrace.vector.tracing import Tracing

        record |= Tracing.of(classes, task.codebook, block, confidence).to_arrays()
    task.store.save(block, rasters, record)
    report(block, 1.0)
