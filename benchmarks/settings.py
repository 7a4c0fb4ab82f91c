"""What the starters' validation scores owe to tiling, precision, averaging and pixel size."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.enums import Resampling

import landtrace
from benchmarks.measure import Bench, report
from landtrace.accuracy.scores import confusion_of, pixel_scores
from landtrace.inference import plan
from landtrace.jobs.segment import Segmentation
from landtrace.raster.grid import Grid
from landtrace.runtime import predictor
from landtrace.runtime.fusion.rewrite import moved
from landtrace.runtime.loading import release_runtimes

NAMES = ("background", "building", "water")
PLACEMENTS = (0.15, 0.5, 0.85)
"""Where the tiles happen to fall moves the scores as much as their overlap does."""


def tiling(bench: Bench) -> None:
    """All validation scenes at exact overlaps, as in a large scene, and at each of `PLACEMENTS`."""
    for model in bench.models:
        tile = landtrace.info(model).tile_size
        for placement in PLACEMENTS:
            report(f"{model}, with its tiles shifted by {placement:.0%} of a step")
            with mock.patch.object(plan, "tile_origins", partial(_shifted_origins, placement)):
                _compare(bench, model, [{"overlap": tile // part} for part in (4, 8, 16)])


def _shifted_origins(placement: float, length: int, tile: int, overlap: int) -> NDArray[np.int64]:
    step = tile - overlap
    origins = np.arange(-int(placement * step), length - overlap, step)
    return np.unique(origins.clip(0, max(0, length - tile)))


def averaging(bench: Bench) -> None:
    """All validation scenes with the plain network in float32, on the fast path, and with --tta."""
    for model in bench.models:
        _compare(bench, model, [{"plain": True}, {}, {"tta": True}])


def pixel_sizes(bench: Bench) -> None:
    """Building / water IoU of a Pardubice validation block, resampled from its 0.5 m."""
    image, output = bench.real("val/images/pardubice_r0c2.tif"), bench.folder / "map.tif"
    truth = _read(bench.real(f"val/masks/{image.name}"))
    for metres in (0.1, 0.25, 0.5, 0.75, 1.0):
        resampled = _resampled(image, metres, bench.folder / "resampled.tif")
        for model in bench.models:
            found = _read(landtrace.segment(resampled, output, model=model).output, truth.shape)
            report(f"{model} at {metres} m", _ious(confusion_of(truth, found, len(NAMES))))


def _compare(bench: Bench, model: str, variants: Sequence[dict[str, Any]]) -> None:
    """Each variant's scores, and its agreement with the first."""
    images = sorted(bench.real("val/images").glob("*.tif"))
    truths = [_read(bench.real(f"val/masks/{image.name}")) for image in images]
    first: list[NDArray[np.uint8]] = []
    for options in variants:
        maps, seconds = [], 0.0
        for image in images:
            result = _segment(image, bench.folder / "map.tif", model=model, **options)
            maps.append(_read(result.output))
            seconds += result.seconds
        first = first or maps
        confusions = [confusion_of(*pair, len(NAMES)) for pair in zip(truths, maps, strict=True)]
        same = np.concatenate([(a == b).ravel() for a, b in zip(maps, first, strict=True)]).mean()
        report(
            f"{model} {options}",
            f"mIoU {100 * pixel_scores(np.sum(confusions, axis=0), NAMES)['miou']:.2f}",
            f"agrees on {same:.3%}",
            f"{seconds:.1f} s",
            *(f"{image.stem} {_ious(c)}" for image, c in zip(images, confusions, strict=True)),
        )


def _segment(image: Path, output: Path, plain: bool = False, **options: Any) -> Segmentation:
    if not plain:
        return landtrace.segment(image, output, **options)
    with mock.patch.object(predictor, "fused", moved):
        release_runtimes()
        result = landtrace.segment(image, output, precision="fp32", **options)
        release_runtimes()
    return result


def _ious(confusion: NDArray[np.int64]) -> str:
    classes = pixel_scores(confusion, NAMES)["classes"]
    return " / ".join(f"{classes[name]['iou'] or 0:.3f}" for name in NAMES[1:])


def _read(path: Path, shape: tuple[int, ...] | None = None) -> NDArray[np.uint8]:
    with rasterio.open(path) as source:
        values: NDArray[np.uint8] = source.read(1, out_shape=shape)
    return values


def _resampled(image: Path, metres: float, path: Path) -> Path:
    with rasterio.open(image) as source:
        height, width = (round(side * source.res[0] / metres) for side in source.shape)
        grid = Grid(source.height, source.width, source.transform, source.crs)
        grid = grid.resized((height, width))
        pixels = source.read(out_shape=(3, height, width), resampling=Resampling.cubic)
    with rasterio.open(
        path, "w", "GTiff", width, height, 3, grid.crs, grid.transform, "uint8"
    ) as f:
        f.write(pixels)
    return path
