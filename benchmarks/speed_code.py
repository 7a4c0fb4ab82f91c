"""Hand-written speed code against the library's plain way, in CPU seconds of this process."""

import copy
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import rasterio
import torch

import landtrace
from benchmarks import scenes
from benchmarks.measure import Bench, report
from landtrace.core.staging import Staging
from landtrace.legend import NODATA
from landtrace.models.file import load_model
from landtrace.raster.grid import Grid
from landtrace.raster.write import RasterFile
from landtrace.runtime.device import Device
from landtrace.runtime.fusion import kernels
from landtrace.runtime.fusion.rewrite import fused, moved
from landtrace.synthetic import CRS, TRANSFORM

REPEATS = 5


def convolutions(bench: Bench) -> None:
    """A starter's tile on one thread in float32, with each kind of CPU kernel left out in turn."""
    device = Device(torch.device("cpu"), torch.float32)
    without: dict[str, dict[str, object]] = {
        "fast path": {},
        "without Winograd": {"_suits_winograd": lambda conv: False},
        "without oneDNN calls": {"_OneDnn": _plain_convolution},
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for name in ("msnet", "mfpinet"):
        model = load_model(name)
        network = model.network.fold()
        forms = {"plain network": moved(copy.deepcopy(network), device)}
        for label, replaced in without.items():
            with ExitStack() as stack:
                for attribute, value in replaced.items():
                    stack.enter_context(mock.patch.object(kernels, attribute, value))
                forms[label] = fused(copy.deepcopy(network), device)
        tile = torch.randn(1, model.card.tile_size, model.card.tile_size, 3).permute(0, 3, 1, 2)
        with torch.inference_mode():
            seconds = _median_seconds({label: partial(form, tile) for label, form in forms.items()})
        for label, taken in seconds.items():
            report(f"{name}, {label}", f"{taken:.3f} s a tile")
    torch.set_num_threads(threads)


def cog(bench: Bench) -> None:
    """Writing a class raster as a COG with overviews: Landtrace's layout, and GDAL's driver."""
    with rasterio.open(scenes.classes(bench, scenes.square(bench.megapixels or 64))) as raster:
        values = raster.read()
    grid = Grid(values.shape[1], values.shape[2], TRANSFORM, rasterio.CRS.from_string(CRS))
    blocks = list(grid.box.split(scenes.PATCH, scenes.PATCH))
    classes = landtrace.info("msnet").classes
    last_steps: dict[str, list[float]] = {"Landtrace": [], "GDAL": []}

    def ours(path: Path) -> None:
        path.unlink(missing_ok=True)
        with Staging() as staging, RasterFile(path, grid, classes, staging) as file:
            for block in blocks:
                file.add(block, partial(np.copy, values[:, *block.slices]))
            started = time.process_time()
            file.finish({})
        last_steps["Landtrace"].append(time.process_time() - started)

    def gdals(path: Path) -> None:
        profile = {"height": grid.height, "width": grid.width, "count": 1, "dtype": "uint8"}
        profile |= {"crs": grid.crs, "transform": grid.transform, "nodata": NODATA}
        with rasterio.open(
            path, "w", "COG", compress="deflate", resampling="nearest", **profile
        ) as file:
            for block in blocks:
                file.write(values[:, *block.slices], window=block.window)
            started = time.process_time()
        last_steps["GDAL"].append(time.process_time() - started)

    writers = {"Landtrace": ours, "GDAL": gdals}
    paths = {label: bench.folder / f"cog-{label}.tif" for label in writers}
    seconds = _median_seconds({label: partial(writers[label], paths[label]) for label in writers})
    for label, path in paths.items():
        report(
            f"{label}, {values.size / 1e6:.0f} Mpx",
            f"{seconds[label]:.2f} s",
            f"{statistics.median(last_steps[label][1:]):.2f} s after the last block",
            f"{path.stat().st_size / 1e3:.0f} kB",
        )


def _plain_convolution(conv: torch.nn.Conv2d, activation: str) -> torch.nn.Module:
    kinds = {name: kind for kind, name in kernels.ACTIVATIONS.items()}
    return torch.nn.Sequential(conv, kinds[activation]())


def _median_seconds(functions: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The functions take turns, so that they share any disturbance. The first round warms up."""
    times: dict[str, list[float]] = {label: [] for label in functions}
    for _ in range(REPEATS + 1):
        for label, function in functions.items():
            started = time.process_time()
            function()
            times[label].append(time.process_time() - started)
    return {label: statistics.median(taken[1:]) for label, taken in times.items()}
