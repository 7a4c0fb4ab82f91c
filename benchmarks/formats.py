"""One photo in the forms that users' imagery comes in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine

from benchmarks import scenes
from benchmarks.measure import Bench
from landtrace.raster.grid import Box

TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256}
DEFLATE = {"compress": "deflate", "predictor": 2, "zlevel": 1, "num_threads": "all_cpus"}
FORMS: dict[str, dict[str, Any]] = {
    "tiled JPEG": TILED | scenes.JPEG,
    "tiled DEFLATE": TILED | DEFLATE,
    "striped DEFLATE": DEFLATE,
    "nodata tag": TILED | DEFLATE | {"nodata": 0},
    "black collar": TILED | DEFLATE,
    "16-bit": TILED | DEFLATE | {"dtype": "uint16"},
    "finer, 0.2 m": TILED | scenes.JPEG,
    "coarser, 1 m": TILED | scenes.JPEG,
}
SCALES = {"finer, 0.2 m": 0.4, "coarser, 1 m": 2}
SHEET = 2500


def forms(bench: Bench, shape: tuple[int, int]) -> Iterator[tuple[str, Path]]:
    """Each form's name and its file or folder, made once and kept."""
    photo = scenes.photo(bench, shape)
    folder = bench.folder / f"{photo.stem}-forms"
    if not (folder / "done").exists():
        _make(photo, folder)
        (folder / "done").touch()
    yield from ((name, folder / f"{name}.tif") for name in FORMS)
    yield "JPEG 2000", folder / "photo.jp2"
    yield "VRT", folder / "photo.vrt"
    yield "folder of sheets", folder / "sheets"


def _make(photo: Path, folder: Path) -> None:
    (folder / "sheets").mkdir(parents=True, exist_ok=True)
    with rasterio.open(photo) as source:
        whole = Box(0, 0, *source.shape)

        def write(path: Path, box: Box, name: str) -> None:
            transform = source.window_transform(box.window) * Affine.scale(SCALES.get(name, 1))
            profile = {"dtype": "uint8", "bigtiff": "if_safer"} | FORMS[name]
            size = (*box.shape[::-1], source.count)
            with rasterio.open(path, "w", "GTiff", *size, source.crs, transform, **profile) as file:
                for strip in box.split(512, box.shape[1]):
                    pixels = source.read(window=strip.window)
                    if name == "black collar":
                        rows, cols = np.ogrid[strip.slices]
                        pixels[:, rows / 8 + cols < box.right / 6] = 0
                    values = pixels * np.uint16(16) if name == "16-bit" else pixels
                    file.write(values, window=strip.relative_to(box).window)

        for name in FORMS:
            write(folder / f"{name}.tif", whole, name)
        for box in whole.split(SHEET, SHEET):
            write(folder / "sheets" / f"{box.top}_{box.left}.tif", box, "tiled JPEG")
    rasterio.shutil.copy(photo, folder / "photo.jp2", driver="JP2OpenJPEG", quality=10)
    rasterio.shutil.copy(photo, folder / "photo.vrt", driver="VRT")
