"""Everything around the network, with a network that costs nothing."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import rasterio
from numpy.typing import NDArray

import landtrace
from benchmarks import scenes
from benchmarks.measure import Bench, report
from landtrace.core.files import checksum
from landtrace.core.staging import Staging
from landtrace.core.threads import cores, helpers
from landtrace.inference import executors
from landtrace.inference.blocks import Report, Task
from landtrace.inference.store import BlockStore
from landtrace.jobs.segment import Segmentation
from landtrace.models.card import model_path
from landtrace.models.open import read_card
from landtrace.options import SegmentOptions
from landtrace.raster.grid import Box
from landtrace.raster.scene import Scene
from landtrace.raster.write import RasterFile
from landtrace.vector.io.layers import plan_outputs
from landtrace.vector.polygonise.block import TracedBlock
from landtrace.vector.vectoriser import Vectoriser

PATCHES = 11
STAGE_MEGAPIXELS = 100


class CudaGraph:
    """Stands in for the network: it gives back what the MSNet starter found in real imagery."""

    def __init__(self, bench: Bench) -> None:
        photo = scenes.photo(bench, (scenes.PATCH, PATCHES * scenes.PATCH))
        path = photo.with_stem(f"{photo.stem}-{checksum(model_path('msnet'))[:8]}")
        if not path.exists():
            landtrace.segment(photo, path)
        with rasterio.open(path) as mapped:
            self._patches = [patch.copy() for patch in np.hsplit(mapped.read(1), PATCHES)]

    def classes(self, block: Box) -> NDArray[np.uint8]:
        patch = self._patches[(5 * block.top + block.left) // scenes.PATCH % PATCHES]
        return patch[block.within(block)]

    def run_blocks(self, task: Task, blocks: Sequence[Box], _: object, done: Report) -> None:
        """Reads, traces and stores what the real one does, in as many threads as beside a GPU."""

        def run(block: Box) -> None:
            task.scene.read(Box.around(task.plan.tiles(block)).clipped(task.scene.box))
            classes = self.classes(block)
            record = {"counts": np.array([np.count_nonzero(classes == n) for n in task.ids])}
            if task.codebook is not None:
                record |= TracedBlock.of(classes, task.codebook, block, classes).to_arrays()
            task.store.save(block, {"classes": classes[None]}, record)
            done(block, 1.0)

        with ThreadPoolExecutor(helpers()) as pool:
            list(pool.map(run, blocks))

    def segment(self, photo: Path, folder: Path) -> Segmentation:
        (folder / "map.gpkg").unlink(missing_ok=True)
        with mock.patch.multiple(executors, run_blocks=self.run_blocks, runtime_for=mock.Mock()):
            outputs: dict[str, Any] = {"output": folder / "map.tif", "vectors": folder / "map.gpkg"}
            return landtrace.segment(photo, block_size=scenes.PATCH, device="cpu", **outputs)


def stages(bench: Bench) -> None:
    """Each stage in Mpx a second of one core's time; then all of them together, warm."""
    replay, megapixels = CudaGraph(bench), bench.megapixels or 1000
    small = scenes.photo(bench, scenes.square(min(megapixels, STAGE_MEGAPIXELS)))
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        replay.segment(small, Path(folder))  # compiles the kernels
        _each_stage(replay, small, Path(folder))
        photo = scenes.photo(bench, scenes.square(megapixels))
        for _ in range(2):
            started = time.process_time()
            result = replay.segment(photo, Path(folder))
            report(
                f"{megapixels:g} Mpx to a COG and a GeoPackage, on {cores()} cores",
                f"{result.seconds:.2f} s",
                f"{result.assembly_seconds:.2f} s of it after the last block",
                f"{time.process_time() - started:.1f} s of CPU",
                f"{sum(layer.features for layer in result.layers):,} polygons",
            )


def _each_stage(replay: CudaGraph, photo: Path, folder: Path) -> None:
    card, options, store = read_card("msnet"), SegmentOptions(), BlockStore(folder)
    with Scene([photo], options, card) as scene, Staging() as staging:
        grid, blocks = scene.grid, list(scene.box.split(scenes.PATCH, scenes.PATCH))

        def stage(name: str, step: Callable[[Box], object], *last: Callable[[], object]) -> None:
            started = time.process_time()
            for block in blocks:
                step(block)
            for call in last:
                call()
            speed = math.prod(grid.box.shape) / 1e6 / (time.process_time() - started)
            report(name, f"{speed:,.0f} Mpx/s")

        layers = plan_outputs(folder / "stage.gpkg", card.classes[1:])
        with (
            Vectoriser(layers, grid, blocks, options, staging, card.pixel_size) as vectoriser,
            RasterFile(folder / "stage.tif", grid, card.classes, staging) as raster,
        ):
            traced: dict[Box, TracedBlock] = {}

            def trace(block: Box) -> None:
                classes = replay.classes(block)
                traced[block] = TracedBlock.of(classes, vectoriser.codebook(), block, classes)

            def keep(block: Box) -> None:
                rasters = {"classes": replay.classes(block)[None]}
                store.save(block, rasters, traced[block].to_arrays())
                store.load(block).raster("classes")

            stage("decoding JPEG", scene.read)
            stage("tracing", trace)
            stage("storing blocks, and reading them back", keep)
            stage("joining and regularising", lambda block: vectoriser.add(block, traced[block]))
            stage("writing the GeoPackage", lambda block: None, vectoriser.finish)
            stage(
                "writing the COG, with overviews",
                lambda block: raster.add(block, lambda: replay.classes(block)[None]),
                lambda: raster.finish({}),
            )
