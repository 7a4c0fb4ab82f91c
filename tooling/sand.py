"""Labels for the starters' desert sheet, without which smooth sand is taken for muddy water.

Run as `python -m tooling.sand SHEET FOLDER`. The sheet's eastern chips are left out, for scoring.
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy import ndimage

from landtrace.legend import NODATA

CHIP = 1114
CHIPS_TAKEN = 3
"""Of the four across the sheet."""
FIELDS = np.s_[:CHIP, CHIP : 2 * CHIP]
"""The one chip that shows dark, irrigated fields."""
LEAST_BRIGHTNESS = 110
LEAST_RED_OVER_BLUE = 15


def sand_mask(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Background on sand and on the fields, and unknown elsewhere."""
    smooth = ndimage.uniform_filter(pixels.astype(np.float32), (1, 9, 9))
    red, green, blue = smooth
    yellow = (red - blue > LEAST_RED_OVER_BLUE) & (red >= green)
    background = ndimage.minimum_filter(yellow & (smooth.mean(0) > LEAST_BRIGHTNESS), 5)
    background[FIELDS] = True
    return np.where(background, 0, NODATA).astype(np.uint8)


def write_sand(sheet: Path, folder: Path) -> None:
    with rasterio.open(sheet) as source:
        pixels = source.read(window=Window(0, 0, CHIPS_TAKEN * CHIP, source.height))
        place = {"crs": source.crs, "transform": source.transform}
    for part, bands in (("images", pixels), ("masks", sand_mask(pixels)[None])):
        count, height, width = bands.shape
        (folder / part).mkdir(parents=True, exist_ok=True)
        with rasterio.open(
            folder / part / "sand_0.tif", "w", "GTiff", width, height, count, dtype="uint8", **place
        ) as written:
            written.write(bands)


if __name__ == "__main__":
    write_sand(*map(Path, sys.argv[1:]))
