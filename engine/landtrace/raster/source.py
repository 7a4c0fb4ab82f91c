"""A raster file, readable from several threads, with errors fit for users."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from landtrace.core.threads import helpers
from landtrace.errors import InputError, UnknownFormatError
from landtrace.raster.folders import indexed_files
from landtrace.raster.grid import Box, Grid
from landtrace.raster.handles import SharedHandles

GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 384 * 2**20,  # GDAL's own default grows with the machine's memory
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # listing a folder of sheets for each is quadratic
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # else a truncated JPEG is read as grey
    "GDAL_HTTP_MAX_RETRY": 3,
    "GDAL_HTTP_RETRY_DELAY": 0.5,
    "GDAL_HTTP_TIMEOUT": 120,
}
MAX_SIDE = 10_000_000
THREADED_PIXELS = 2**25
STRIPS = 8
SCAN_WIDTH, MAX_SCAN_WIDTH = 2048, 2**17
PIXEL_SIZE = "LANDTRACE_PIXEL_SIZE"
"""The tag that keeps `--pixel-size` with a map: the metres, and the size that they overrule."""


def gdal_settings() -> rasterio.Env:
    """GDAL's settings for a job. Each thread enters them for itself."""
    return rasterio.Env(**GDAL_SETTINGS)


def pixel_size_tag(grid: Grid) -> dict[str, str]:
    """What makes `Source.grid` give this grid's `pixel_size`, until the raster is warped."""
    if not grid.pixel_size:
        return {}
    return {PIXEL_SIZE: f"{grid.pixel_size!r} {_stated_size(grid.transform)}"}


def _stated_size(transform: Affine) -> str:
    return f"{math.sqrt(abs(transform.determinant)):.9g}"


class Source:
    """An open raster. `dataset` is the calling thread's own handle."""

    def __init__(self, location: str | Path) -> None:
        self.name = str(location)
        # An absolute path means the same on a cluster's workers.
        self.location = Path(location).absolute() if os.path.exists(location) else location  # noqa: PTH110
        self._handles: dict[int, DatasetReader] = {}
        self._shared: SharedHandles | None = None
        try:
            self._check(self.dataset)
        except InputError:
            self.close()
            raise

    @property
    def dataset(self) -> DatasetReader:
        thread = threading.get_ident()
        if thread not in self._handles:
            self._handles[thread] = self._open()
        return self._handles[thread]

    def share(self) -> None:
        """Prepare for threads that read overlapping boxes. It keeps more handles open."""
        if SharedHandles.suit(self.dataset):
            self._shared = SharedHandles(self.dataset, self._open)

    def files(self) -> list[str]:
        """Every file that the pixels come from."""
        own, *others = self.dataset.files or [str(self.location)]
        if self.dataset.driver == "GTI":
            others += indexed_files(str(self.location))
        for other in list(others):
            if other.lower().endswith(".vrt"):
                with Source(other) as nested:
                    others += nested.files()
        return [own, *others]

    def description(self) -> str:
        """What the raster says of itself, wherever that is stored."""
        d = self.dataset
        return repr(
            (
                d.transform,
                d.crs and d.crs.to_wkt(),
                d.nodatavals,
                d.colorinterp,
                d.descriptions,
                d.scales,
                d.offsets,
            )
        )

    def grid(self, crs: str | None = None, pixel_size: float | None = None) -> Grid:
        """The raster's grid; `crs` replaces its own. Without a transform, it has no CRS."""
        dataset = self.dataset
        try:
            with gdal_settings():
                known = CRS.from_user_input(crs) if crs else dataset.crs
        except (CRSError, ValueError) as error:
            raise InputError(f"--crs is {crs!r}; expected a CRS, such as EPSG:32633.") from error
        if dataset.transform.is_identity:
            known = None
        metres, _, overruled = dataset.tags().get(PIXEL_SIZE, "").partition(" ")
        if not (crs or pixel_size) and overruled == _stated_size(dataset.transform):
            pixel_size = float(metres)
        return Grid(dataset.height, dataset.width, dataset.transform, known or None, pixel_size)

    def scan(self, pixels: int = 2**22, least_height: int = 1) -> list[Box]:
        """The whole raster in boxes of about so many `pixels`, shaped to suit its storage."""
        height, width = self.dataset.shape
        striped = self.dataset.block_shapes[0][1] >= width
        across = min(width, MAX_SCAN_WIDTH if striped else SCAN_WIDTH)
        down = max(1, pixels // across // least_height) * least_height
        return list(Box(0, 0, height, width).split(down, across))

    def read(
        self, bands: Sequence[int], box: Box, shape: tuple[int, int] | None = None
    ) -> NDArray[Any]:
        """The bands' values in `box`, thinned to `shape` if that is given."""
        if shape in (None, box.shape) and self._shared:
            with self._reading():
                return self._shared.read(bands, box)
        rows, cols = shape or box.shape
        # Without overviews, thinning decodes all of the box, so threads take a strip each.
        count = min(rows, STRIPS) if shape and math.prod(box.shape) >= THREADED_PIXELS else 1

        def strip(number: int) -> NDArray[Any]:
            first, end = (rows * n // count for n in (number, number + 1))
            top, bottom = (box.top + row * box.shape[0] / rows for row in (first, end))
            window = Window(box.left, top, box.shape[1], bottom - top)
            with self._reading():
                size = (len(bands), end - first, cols)
                values: NDArray[Any] = self.dataset.read(list(bands), window=window, out_shape=size)
            return values

        return np.concatenate(self.map(strip, range(count)), axis=1) if count > 1 else strip(0)

    def read_mask(self, band: int, box: Box, shape: tuple[int, int] | None = None) -> NDArray[Any]:
        """Where GDAL's mask of a band calls pixels valid."""
        with self._reading():
            mask = self.dataset.read_masks(band, window=box.window, out_shape=shape or box.shape)
        valid: NDArray[Any] = mask > 0
        return valid

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Run a function that reads this raster on all items; in threads if it is a large one."""
        threads = min(helpers(), len(items))
        if threads < 2 or math.prod(self.dataset.shape) < THREADED_PIXELS:
            return [function(item) for item in items]

        def run(share: int) -> list[Result]:
            try:
                start, end = (len(items) * n // threads for n in (share, share + 1))
                return [function(item) for item in items[start:end]]
            finally:
                self.release()

        with ThreadPoolExecutor(threads) as pool:
            return [result for results in pool.map(run, range(threads)) for result in results]

    def release(self) -> None:
        """Close the calling thread's handle. It opens again when it is needed."""
        if handle := self._handles.pop(threading.get_ident(), None):
            handle.close()

    def close(self) -> None:
        if self._shared:
            self._shared.close()
        while self._handles:
            self._handles.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_handles": {}, "_shared": None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> DatasetReader:
        with self._reading(UnknownFormatError), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            return rasterio.open(self.location)

    def _check(self, dataset: DatasetReader) -> None:
        if not dataset.count:
            inside = ", ".join(dataset.subdatasets[:5]) or "none"
            raise UnknownFormatError(
                f"{self.name} has no bands of its own. Give one of its rasters: {inside}."
            )
        if max(dataset.shape) > MAX_SIDE:
            raise InputError(
                f"{self.name} is {dataset.width:,} by {dataset.height:,} pixels; the limit is"
                f" {MAX_SIDE:,} a side. Cut out the part that you need."
            )
        if dataset.transform.is_degenerate:
            raise InputError(f"{self.name} has pixels of no size. Georeference it again.")

    @contextmanager
    def _reading(self, kind: type[InputError] = InputError) -> Iterator[None]:
        try:
            with gdal_settings():
                yield
        except UnicodeEncodeError as error:
            raise InputError(f"The name {self.name!a} is not UTF-8. Rename the file.") from error
        except RasterioError as error:
            cause = str(error.__cause__ or error).rstrip(".")
            raise kind(
                f"Cannot read {self.name}: it is missing, damaged or not a raster ({cause})."
            ) from error
