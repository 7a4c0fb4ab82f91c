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
from numpy.typing import NDArray

import landtrace
from benchmarks import scenes
from benchmarks.measure import Bench, report
from landtrace.core.files import checksum
from landtrace.core.staging import Staging
from landtrace.core.threads import cores, helpers
from landtrace.inference import executors
from landtrace.inference.blocks import Report, Task
from landtrace.inference.evidence import evidence_of
from landtrace.inference.plan import Plan
from landtrace.inference.store import Arrays, BlockStore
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
ON_THE_CPU: dict[str, Any] = {"model": "msnet", "device": "cpu"}


class StoredMaps:
    """Stands in for the network: it gives back what the MSNet starter found in real imagery."""

    def __init__(self, bench: Bench) -> None:
        photo = scenes.photo(bench, (scenes.PATCH, PATCHES * scenes.PATCH))
        path = photo.with_name(f"{photo.stem}-{checksum(model_path('msnet'))[:8]}.npy")
        if not path.exists():
            np.save(path, _mapped(photo))
        self._patches = np.load(path)

    def rasters(self, block: Box) -> Arrays:
        """A block's classes and evidence, as they are stored."""
        patch = self._patches[(5 * block.top + block.left) // scenes.PATCH % PATCHES]
        planes = patch[:, *block.within(block)]
        return {"classes": planes[:1], "evidence": planes[1:]}

    def classes(self, block: Box) -> NDArray[np.uint8]:
        classes: NDArray[np.uint8] = self.rasters(block)["classes"][0]
        return classes

    def traced(self, block: Box, codebook: NDArray[np.uint8]) -> TracedBlock:
        confidence = self.rasters(block)["evidence"][0]
        return TracedBlock.of(self.classes(block), codebook, block, confidence)

    def run_blocks(self, task: Task, blocks: Sequence[Box], _: object, done: Report) -> None:
        """Reads, traces and stores what the real one does, in as many threads as beside a GPU."""

        def run(block: Box) -> None:
            task.scene.read(Box.around(task.plan.tiles(block)).clipped(task.scene.box))
            classes = self.classes(block)
            record = {"counts": np.array([np.count_nonzero(classes == n) for n in task.ids])}
            if task.codebook is not None:
                record |= self.traced(block, task.codebook).to_arrays()
            task.store.save(block, self.rasters(block), record)
            done(block, 1.0)

        with ThreadPoolExecutor(helpers()) as pool:
            list(pool.map(run, blocks))

    def segment(self, photo: Path, folder: Path) -> Segmentation:
        (folder / "map.gpkg").unlink(missing_ok=True)
        with mock.patch.multiple(executors, run_blocks=self.run_blocks, runtime_for=mock.Mock()):
            outputs: dict[str, Any] = {"output": folder / "map.tif", "vectors": folder / "map.gpkg"}
            return landtrace.segment(photo, block_size=scenes.PATCH, **ON_THE_CPU, **outputs)


def _mapped(photo: Path) -> NDArray[np.uint8]:
    """The classes and the evidence of each of a photo's patches: (patches, planes, H, W)."""
    with (
        mock.patch.object(BlockStore, "save", autospec=True, side_effect=BlockStore.save) as save,
        tempfile.TemporaryDirectory() as folder,
    ):
        outputs: dict[str, Any] = {"vectors": Path(folder, "a.gpkg"), "block_size": scenes.PATCH}
        landtrace.segment(photo, Path(folder, "a.tif"), **ON_THE_CPU, **outputs)
    saved = {call.args[1]: call.args[2] for call in save.call_args_list}
    return np.stack([np.concatenate([*saved[block].values()]) for block in sorted(saved)])


def stages(bench: Bench) -> None:
    """Each stage in Mpx a second of one core's time; then all of them together, warm."""
    replay, megapixels = StoredMaps(bench), bench.megapixels or 1000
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


def _each_stage(replay: StoredMaps, photo: Path, folder: Path) -> None:
    card = read_card("msnet")
    options = SegmentOptions(block_size=scenes.PATCH)
    store = BlockStore(folder)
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
        evidence = evidence_of(scene, Plan(scene, card, options, None), store, card.outline)
        with (
            Vectoriser(
                layers, grid, blocks, options, staging, card.pixel_size, evidence
            ) as vectoriser,
            RasterFile(folder / "stage.tif", grid, card.classes, staging) as raster,
        ):
            traced: dict[Box, TracedBlock] = {}

            def trace(block: Box) -> None:
                traced[block] = replay.traced(block, vectoriser.codebook())

            def keep(block: Box) -> None:
                record = traced[block].to_arrays() | {"counts": np.ones(1)}
                store.save(block, replay.rasters(block), record)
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
