"""Scenes of any size for benchmarks, made once and kept."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import rasterio
import shapely
from numpy.typing import NDArray

from benchmarks.measure import Bench
from landtrace.raster.grid import Box
from landtrace.synthetic import CRS, TRANSFORM, draw_town

PATCH = 2048
REPEATED = "pardubice*.tif"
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


def registers(bench: Bench, count: int) -> list[Path]:
    """Found buildings and their register: real footprints, with lean, gaps and extensions."""
    paths = [bench.folder / f"{name}-{count}.gpkg" for name in ("found", "register")]
    if all(path.exists() for path in paths):
        return paths
    source = bench.real("footprints/pardubice.gpkg")
    truth = shapely.from_wkb(pyogrio.raw.read(source, "building")[2])
    shifts = [(5000 * n, 0) for n in range(math.ceil(count / len(truth)))]
    register = np.concatenate([shapely.transform(truth, partial(np.add, s)) for s in shifts])[
        :count
    ]
    random = np.random.default_rng(0)
    found = shapely.transform(register, partial(np.add, (1.0, -0.8)))
    grown = random.random(len(found)) < 0.1
    found[grown] = shapely.buffer(found[grown], 3, join_style="mitre")
    for path, shapes in zip(paths, (found, register), strict=True):
        wkb = shapely.to_wkb(shapes[random.random(len(shapes)) < 0.98])
        pyogrio.raw.write(path, wkb, [], [], geometry_type="Unknown", crs=CRS)
    return paths


def _patches(bench: Bench, part: str) -> list[NDArray[Any]]:
    box = Box(0, 0, PATCH, PATCH)
    if bench.data is None:
        return [draw_town(box, seed)[part == "masks"].reshape(-1, *box.shape) for seed in range(3)]
    patches = []
    for path in sorted((bench.data / "train" / part).glob(REPEATED)):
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
