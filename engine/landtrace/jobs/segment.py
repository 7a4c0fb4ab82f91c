"""`segment`: from imagery to a class raster and polygons."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import landtrace
from landtrace.core.files import checksum
from landtrace.core.progress import Progress, silent
from landtrace.core.resume import fingerprint, unchanged, work_folder
from landtrace.core.staging import Staging
from landtrace.core.threads import wait_for
from landtrace.errors import InputError
from landtrace.inference.blocks import Task, Worker
from landtrace.inference.execution import Execution
from landtrace.inference.executors import workers_for
from landtrace.inference.plan import Plan
from landtrace.inference.store import BlockStore
from landtrace.jobs.verb import Locations, listed, verb
from landtrace.legend import BACKGROUND, LandClass
from landtrace.models.card import Card, model_path
from landtrace.models.open import read_card
from landtrace.options import DEFAULT_MODEL, SegmentOptions, ShapeOptions
from landtrace.raster import classmap
from landtrace.raster.scene import Scene
from landtrace.raster.source import gdal_settings
from landtrace.raster.write import RasterFile
from landtrace.vector.io.area import AreaOfInterest, endangered_files, read_area
from landtrace.vector.io.layers import Destination, WrittenLayer, plan_outputs
from landtrace.vector.io.parcels import read_parcels

log = logging.getLogger(__name__)

MAX_NAMES = 20


@dataclass(frozen=True)
class Segmentation:
    """What `segment` wrote. `pixels` counts each class; `layers` lists the polygon layers."""

    output: Path
    probabilities: Path | None
    layers: list[WrittenLayer]
    width: int
    height: int
    classes: tuple[LandClass, ...]
    pixels: dict[str, int]
    device: str
    seconds: float
    assembly_seconds: float

    def summary(self) -> str:
        total = max(1, sum(self.pixels.values()))
        shares = ", ".join(f"{name} {count / total:.1%}" for name, count in self.pixels.items())
        lines = [f"{self.output}: {self.width} by {self.height} pixels; {shares}"]
        if self.probabilities:
            lines.append(f"{self.probabilities}: probabilities")
        return "\n".join([*lines, *map(str, self.layers), f"Done in {self.seconds:.1f} s."])


@verb(SegmentOptions)
def segment(
    inputs: Locations,
    output: str | Path,
    *,
    vectors: Destination | None = None,
    probabilities: str | Path | None = None,
    model: str | Path = DEFAULT_MODEL,
    aoi: AreaOfInterest = None,
    split_by: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Segmentation:
    """Map a raster, or several sheets or a folder as one mosaic.

    The outputs appear only if the job succeeds. A job that was stopped goes on from its finished
    blocks when it is run again.

    Args:
        inputs: A raster or URL; several, or a folder, are one mosaic.
        output: The class raster to write, a `.tif`.
        vectors: The polygons to write: `.gpkg`, `.fgb`, `.geojson` or `.shp`.
        probabilities: A `.tif` to write each class's probability to.
        model: A starter's name, or a `.safetensors` or `.onnx` file.
        aoi: The area to map: a vector file as `FILE[:LAYER]`, or a shapely geometry or bounds
            (west, south, east, north) in the raster's CRS.
        split_by: Parcels as `FILE[:LAYER]`, along whose boundaries buildings are divided too.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The files that were written, and each class's pixels and polygons, counted.

    Raises:
        InputError: An input or option cannot be used, or an output would replace your work.
        LandtraceError: The job failed, for instance on a full disk.

    Example:
        >>> import landtrace
        >>> photo = landtrace.demo("town").image
        >>> result = landtrace.segment(photo, "map.tif", vectors="map.gpkg", model="msnet")
        >>> [layer.layer for layer in result.layers]
        ['building', 'water']
    """
    started = time.monotonic()
    settings = SegmentOptions(**options)
    output = Path(output)
    path = model_path(model)
    card = read_card(model)
    if card.fixed_tile and settings.tile_size not in (None, card.tile_size):
        raise InputError(
            f"--tile-size is {settings.tile_size}; {model} takes only {card.tile_size}."
        )
    mapped = [entry for entry in card.classes if entry.key != BACKGROUND]
    layers = plan_outputs(vectors, mapped) if vectors else {}
    if split_by and not layers:
        raise InputError("--split-by divides polygons. Give --vectors too.")
    locations = listed(inputs)
    if not locations:
        raise InputError("inputs is empty; expected at least one raster.")
    with gdal_settings(), Scene(locations, settings, card) as scene, ExitStack() as stack:
        area = read_area(aoi, scene.grid)
        plan = Plan(scene, card, settings, area)
        if scene.grid.crs is None:
            log.warning("The input has no CRS, so the outputs have none either.")
        tags = _provenance(locations, path, card, plan, settings)
        wanted = (sorted(map(str, layers.values())), bool(probabilities))
        ground = None if area is None else area.wkb
        job = fingerprint(
            scene.files, ground, scene.descriptions, tags, _for_blocks(settings), wanted
        )
        store = BlockStore(stack.enter_context(work_folder(output, job)))
        outlines = endangered_files([aoi, split_by], [planned.layer for planned in layers])
        staging = stack.enter_context(Staging([*scene.files, *outlines, path], settings.overwrite))
        grid = scene.grid.cropped(plan.window)
        rasters = {"classes": stack.enter_context(RasterFile(output, grid, card.classes, staging))}
        if probabilities:
            rasters["probabilities"] = stack.enter_context(
                RasterFile(Path(probabilities), grid, card.classes, staging, probabilities=True)
            )
        vectoriser = None
        if layers:
            from landtrace.inference.evidence import evidence_of
            from landtrace.vector.vectoriser import Vectoriser

            evidence = evidence_of(scene, plan, store, card.outline)
            parcels = read_parcels(split_by, scene.grid)
            vectoriser = stack.enter_context(
                Vectoriser(
                    layers,
                    scene.grid,
                    plan.blocks,
                    settings,
                    staging,
                    card.pixel_size,
                    evidence,
                    parcels,
                )
            )
        ids = tuple(entry.id for entry in card.classes)
        codebook = vectoriser.codebook() if vectoriser else None
        task = Task(scene, plan, path, settings, ids, codebook, bool(probabilities), store)

        execution, workers, device = _start(task, progress)
        totals = np.zeros(len(ids), np.int64)
        mapped_at = started
        with unchanged(scene.files), execution.running(workers):
            for block in plan.blocks:
                execution.wait_for(block)
                mapped_at = time.monotonic()
                stored = store.load(block)
                totals += stored.record["counts"]
                if stored.record["counts"].any():
                    for kind, raster in rasters.items():
                        raster.add(block.relative_to(plan.window), partial(stored.raster, kind))
                if vectoriser:
                    vectoriser.add_arrays(block, stored.record)

        if not totals.any():
            log.warning("The input holds no imagery here, so the map is all nodata.")
        jobs = [partial(raster.finish, tags) for raster in rasters.values()]
        if vectoriser:
            jobs.append(partial(vectoriser.finish, classmap.origin_of(tags)))
        wait_for(jobs, "Writing", progress)
    return Segmentation(
        output,
        Path(probabilities) if probabilities else None,
        vectoriser.written() if vectoriser else [],
        grid.width,
        grid.height,
        card.classes,
        {entry.name: total for entry, total in zip(card.classes, totals.tolist(), strict=True)},
        device,
        round(time.monotonic() - started, 3),
        round(time.monotonic() - mapped_at, 3),
    )


def _for_blocks(options: SegmentOptions) -> SegmentOptions:
    """The options less those that a stopped job may go on without, such as its device."""
    free = ["device", "compile", "scheduler", "overwrite", "min_confidence"]
    free += [name for name, _, _ in ShapeOptions.described()]
    defaults: dict[str, Any] = dict.fromkeys(free)
    return replace(options, **defaults)


def _start(task: Task, progress: Progress) -> tuple[Execution, list[Worker], str]:
    blocks = task.plan.blocks
    finished = task.store.finished(blocks)
    if finished:
        log.info("Resuming: %d of %d blocks are already done.", len(finished), len(blocks))
    remaining = sorted(set(blocks).difference(finished))
    workers, device = workers_for(task, remaining)
    log.info("Mapping %.1f Mpx on %s.", math.prod(task.plan.window.shape) / 1e6, device)
    return Execution(blocks, finished, progress), workers if remaining else [], device


def _provenance(
    locations: Sequence[str | Path], model: Path, card: Card, plan: Plan, options: SegmentOptions
) -> dict[str, str]:
    """Names only: folders, and a URL's password or token, do not belong in a map that is shared."""
    names = [Path(str(location).split("?")[0]).name for location in locations]
    if len(names) > MAX_NAMES:
        names[MAX_NAMES:] = ["..."]
    return {
        classmap.MADE_BY: landtrace.__version__,
        classmap.MODEL_PIXEL_SIZE: str(card.pixel_size or ""),
        classmap.IMAGERY: ", ".join(names),
        classmap.MODEL: model.name,
        "LANDTRACE_MODEL_SHA256": checksum(model),
        "LANDTRACE_TILING": f"{plan.tile_shape}, overlap {plan.overlap}, tta {options.tta}",
    }
