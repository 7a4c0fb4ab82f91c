"""Scenes of any size for benchmarks, made once and kept."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray

from benchmarks.measure import Bench
from landtrace.raster.grid import Box
from landtrace.synthetic import CRS, TRANSFORM, draw_town

PATCH = 2048
JPEG = {"compress": "jpeg", "photometric": "ycbcr"}


def square(megapixels: float) -> tuple[int, int]:
    side = round(math.sqrt(megapixels * 1e6))
    return side, side


def photo(
    bench: Bench, shape: tuple[int, int], filled: Callable[[Box], bool] | None = None
) -> Path:
    """A tiled JPEG GeoTIFF; a sparse one if only the `filled` patches are to have imagery.

    It repeats real blocks of Pardubice if they are at hand, and else a synthetic town.
    """
    kind = ("real" if bench.data else "synthetic") + "-sparse" * bool(filled)
    profile = (
        {"compress": "deflate", "zlevel": 1, "sparse_ok": True, "nodata": 0} if filled else JPEG
    )
    return _repeated(bench, f"{kind}-photo", shape, "images", filled, profile)


def classes(bench: Bench, shape: tuple[int, int]) -> Path:
    """The labels of `photo`."""
    kind = "real" if bench.data else "synthetic"
    return _repeated(bench, f"{kind}-classes", shape, "masks", None, {"compress": "deflate"})


def _patches(bench: Bench, part: str) -> list[NDArray[Any]]:
    box = Box(0, 0, PATCH, PATCH)
    if bench.data is None:
        return [draw_town(box, seed)[part == "masks"].reshape(-1, *box.shape) for seed in range(3)]
    patches = []
    for path in sorted((bench.data / "train" / part).glob("pardubice*.tif")):
        with rasterio.open(path) as source:
            patches.append(source.read(window=box.window))
    return patches


def _repeated(
    bench: Bench,
    name: str,
    shape: tuple[int, int],
    part: str,
    filled: Callable[[Box], bool] | None,
    profile: dict[str, Any],
) -> Path:
    path = bench.folder / f"{name}-{shape[1]}x{shape[0]}.tif"
    if path.exists():
        return path
    patches, draft = _patches(bench, part), path.with_suffix(".part")
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "if_safer"}
    with rasterio.open(
        draft,
        "w",
        "GTiff",
        *shape[::-1],
        len(patches[0]),
        CRS,
        TRANSFORM,
        np.uint8,
        **layout,
        **profile,
    ) as scene:
        for number, box in enumerate(Box(0, 0, *shape).split(PATCH, PATCH)):
            if filled is None or filled(box):
                scene.write(patches[number % len(patches)][:, *box.within(box)], window=box.window)
    return draft.replace(path)
