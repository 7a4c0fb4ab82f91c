"""Whole jobs on a GPU with the starters: beside geoai, on a gigapixel, and compiled."""

import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

import landtrace
from benchmarks import peers, scenes
from benchmarks.environments import peer_packages
from benchmarks.mapping import agreement, fast_rate, plain_rate
from benchmarks.measure import LANDTRACE, Bench, SkippedError, report, run
from landtrace.jobs.segment import Segmentation
from landtrace.models.card import model_path
from landtrace.models.file import load_model
from landtrace.options import DeviceOptions
from landtrace.runtime.device import choose_devices
from landtrace.runtime.loading import release_runtimes, runtime_for

RACED = ("msnet", "mfpinet")


def whole_jobs(bench: Bench) -> None:
    """From file to raster and polygons. Agreement is with float32, without TensorFloat-32."""
    town, land = _scenes(bench)
    (device,) = choose_devices(DeviceOptions())
    for model in bench.models:
        exact = bench.folder / "fp32.tif"
        with _without_tf32():
            landtrace.segment(town, exact, model=model, precision="fp32", overwrite=True)
        first, *later = (_mapped(bench, town, model) for _ in range(4))
        warm = statistics.median(job.seconds for job in later)
        report(
            f"{model}, {_megapixels(first):,.0f} Mpx",
            f"first {first.seconds:.2f} s, warm {warm:.2f} s",
            f"agrees on {agreement(first.output, exact):.3%}",
        )
        tile = landtrace.info(model).tile_size
        plain = plain_rate(load_model(model).network.to(device.where), tile)
        fast = fast_rate(runtime_for(model_path(model), device), tile)
        report("  the network alone", f"plain {plain:.1f}, fast {fast:.1f} Mpx of tiles a second")
        if landtrace.info(model).network in RACED:
            _report_large(_mapped(bench, land, model))
            _race(bench, model, town, warm, exact)
        release_runtimes()
    outputs = ("-o", bench.folder / "cold.tif", "--vectors", bench.folder / "cold.gpkg")
    report(
        "the default model, a cold command",
        run(*LANDTRACE, "segment", town, *outputs, "--overwrite"),
    )


def compiling(bench: Bench) -> None:
    """What --compile always costs at first, and what it saves on the large scene."""
    town, land = _scenes(bench)
    for model in bench.models:
        _mapped(bench, town, model)
        eager = _mapped(bench, land, model).seconds
        first = _mapped(bench, town, model, "always").seconds
        compiled = _mapped(bench, land, model, "always").seconds
        report(model, f"compiling {first:.0f} s", f"{eager:.2f} s falls to {compiled:.2f} s")
        release_runtimes()


def _scenes(bench: Bench) -> tuple[Path, Path]:
    """A scene of a gigapixel, or of the size asked for, after one of a tenth of that."""
    if not torch.cuda.is_available() and bench.megapixels is None:
        raise SkippedError("needs a CUDA GPU; --megapixels 2 rehearses it on the CPU")
    large = bench.megapixels or 1000
    return scenes.photo(bench, scenes.square(large / 10)), scenes.photo(bench, scenes.square(large))


def _mapped(bench: Bench, scene: Path, model: str, compiling: str = "never") -> Segmentation:
    polygons = bench.folder / "map.gpkg"
    polygons.unlink(missing_ok=True)
    return landtrace.segment(
        scene, bench.folder / "map.tif", vectors=polygons, model=model, compile=compiling
    )


def _megapixels(job: Segmentation) -> float:
    return job.width * job.height / 1e6


def _report_large(job: Segmentation) -> None:
    report(
        f"  {_megapixels(job):,.0f} Mpx, warm",
        f"{job.seconds:.2f} s, {_megapixels(job) / job.seconds:.0f} Mpx/s",
        f"{sum(layer.features for layer in job.layers):,} polygons",
        f"{job.assembly_seconds:.2f} s after the last block",
    )


def _race(bench: Bench, model: str, scene: Path, ours: float, exact: Path) -> None:
    packages = peer_packages(bench, "geoai")
    if packages is None:
        return
    output = bench.folder / "geoai.tif"
    search_path = os.pathsep.join([*sys.path, str(packages)])
    command = (sys.executable, peers.__file__, "geoai", model, scene, output, packages)
    seconds = float(run(*command, env={"PYTHONPATH": search_path}).output.split()[-1])
    report(
        "  geoai at the same overlap, warm",
        f"{seconds:.2f} s: Landtrace is {seconds / ours:.1f} times as fast",
        f"agrees on {agreement(output, exact):.3%}",
    )


@contextmanager
def _without_tf32() -> Iterator[None]:
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = True
