"""Masks from rough sketches of water and land, for sheets that the starters' teacher gets wrong.

`python -m tooling.sketch DATA FOLDER` copies a folder of `images` and `masks`, and adds a mask for
each sketch. A sketch is a TOML file, named after its sheet and model-labelled from a picture of it
that was `width` pixels wide. `water`, `land` and `unknown` list polygons as "x y,x y,...", where
two corners make a rectangle. `strokes` lists ponds and rivers as "half their width: x y,x y,...".
The rest of the sheet is unknown, unless `rest` is "land". With `chips`, each pond is also cut out
as an image of its own, so that a recipe can give ponds a share of the crops. So is each rectangle
of `lookalikes`: land that is easily taken for water.
"""

import shutil
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray
from rasterio.features import geometry_mask
from rasterio.io import DatasetReader
from rasterio.transform import Affine
from rasterio.windows import Window
from scipy import ndimage

from landtrace.legend import NODATA

SKETCHES = Path(__file__).with_name("sketches")
LAND, WATER = 0, 2
CORE, REACH = 0.5, 1.6
"""In a stroke's half widths: what is surely water, and how far water of that colour is followed."""
RIVER_LENGTH = 3
"""In half widths: a longer stroke's water has flat ends, so as not to spill into the next chip."""
COLOUR_TOLERANCE = 12
CHIP = 320
SHORE = 3
"""Pixels beside the water that stay unknown."""


def read_sketch(name: str) -> dict[str, Any]:
    return tomllib.loads((SKETCHES / f"{name}.toml").read_text("utf-8"))


def sketched_mask(sketch: dict[str, Any], pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    shape = pixels.shape[1:]
    to_picture = Affine.scale(sketch["width"] / shape[1])

    def inside(shapes: list[shapely.Geometry]) -> NDArray[np.bool_]:
        covered: NDArray[np.bool_] = geometry_mask(shapes, shape, to_picture, invert=True)
        return covered

    def drawn(key: str) -> NDArray[np.bool_]:
        return inside([_polygon(text) for text in sketch.get(key, [])])

    def stroked(share: float, *, flat: bool = True) -> NDArray[np.bool_]:
        return inside([_stroke(text, share, flat) for text in sketch.get("strokes", [])])

    mask = np.full(shape, LAND if sketch.get("rest") == "land" else NODATA, np.uint8)
    mask[drawn("land")] = LAND
    water = drawn("water") | _grown(pixels, stroked(CORE), stroked(REACH))
    mask[ndimage.binary_dilation(water | stroked(1, flat=False), iterations=SHORE)] = NODATA
    mask[water] = WATER
    mask[drawn("unknown")] = NODATA
    return mask


def _points(text: str) -> list[list[float]]:
    return [[float(value) for value in point.split()] for point in text.split(",")]


def _polygon(text: str) -> shapely.Geometry:
    points = _points(text)
    return shapely.MultiPoint(points).envelope if len(points) == 2 else shapely.Polygon(points)


def _stroke(text: str, share: float, flat: bool) -> shapely.Geometry:
    half_width, line = text.split(":")
    path = shapely.LineString(_points(line))
    if flat and path.length > RIVER_LENGTH * float(half_width):
        return path.buffer(float(half_width) * share, cap_style="flat")
    return path.buffer(float(half_width) * share)


def _grown(
    pixels: NDArray[np.uint8], core: NDArray[np.bool_], reach: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The core, and what joins it within reach and has the colour of its nearest pixel."""
    if not core.any():
        return core
    smooth = ndimage.uniform_filter(pixels.astype(np.float32), (1, 3, 3))
    rows, columns = ndimage.distance_transform_edt(
        ~core, return_distances=False, return_indices=True
    )
    alike = np.linalg.norm(smooth - smooth[:, rows, columns], axis=0) < COLOUR_TOLERANCE
    alike = ndimage.binary_opening(ndimage.binary_closing(alike & reach), iterations=2)
    grown: NDArray[np.bool_] = ndimage.binary_propagation(core, mask=alike | core)
    return grown


def _ponds(mask: NDArray[np.uint8]) -> Iterator[Window]:
    for rows, columns in ndimage.find_objects(ndimage.label(mask == WATER)[0]):
        top, left = (
            int(np.clip((span.start + span.stop - CHIP) // 2, 0, side - CHIP))
            for span, side in zip((rows, columns), mask.shape, strict=True)
        )
        yield Window(left, top, CHIP, CHIP)


def _lookalikes(sketch: dict[str, Any], sheet: DatasetReader) -> Iterator[Window]:
    scale = sheet.width / sketch["width"]
    for text in sketch.get("lookalikes", []):
        left, top, right, bottom = (int(side * scale) for side in _polygon(text).bounds)
        yield Window.from_slices((top, bottom), (left, right))


def _write(path: Path, bands: NDArray[np.uint8], sheet: DatasetReader, window: Window) -> None:
    place = {"crs": sheet.crs, "transform": sheet.window_transform(window)}
    size = (window.width, window.height, len(bands))
    with rasterio.open(path, "w", "GTiff", *size, dtype="uint8", compress="lzw", **place) as file:
        file.write(bands[:, *window.toslices()])


def write_masks(data: Path, folder: Path) -> None:
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for path in (data / part).glob("*.tif"):
            shutil.copyfile(path, folder / part / path.name)
    for path in sorted(SKETCHES.glob("*.toml")):
        sketch = read_sketch(path.stem)
        with rasterio.open(data / "images" / f"{path.stem}.tif") as sheet:
            pixels = sheet.read()
            mask = sketched_mask(sketch, pixels)
            whole = Window(0, 0, sheet.width, sheet.height)
            _write(folder / "masks" / f"{path.stem}.tif", mask[None], sheet, whole)
            ponds = _ponds(mask) if sketch.get("chips") else ()
            for kind, windows in (("pond", ponds), ("lookalike", _lookalikes(sketch, sheet))):
                for number, window in enumerate(windows):
                    name = f"{kind}_{path.stem}_{number}.tif"
                    _write(folder / "images" / name, pixels, sheet, window)
                    _write(folder / "masks" / name, mask[None], sheet, window)


if __name__ == "__main__":
    write_masks(*map(Path, sys.argv[1:]))
