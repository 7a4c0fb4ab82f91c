"""Writing a Cloud-Optimized GeoTIFF while its blocks arrive."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from landtrace.core.staging import Staging
from landtrace.core.threads import OrderedExecutor, helpers
from landtrace.errors import InputError, LandtraceError
from landtrace.legend import NODATA, LandClass
from landtrace.raster.classmap import classes_tag, write_attribute_table
from landtrace.raster.cog import Tags, read_tags, write_cog
from landtrace.raster.grid import Box, Grid
from landtrace.raster.pyramid import COG_TILE, Pyramid
from landtrace.raster.source import gdal_settings, pixel_size_tag

SIDECARS = (".aux.xml", ".ovr", ".msk", ".vat.dbf")


class RasterFile:
    """A class raster, or a probability band a class. Where it gets no block, it has nodata."""

    def __init__(
        self,
        path: Path,
        grid: Grid,
        classes: Sequence[LandClass],
        staging: Staging,
        *,
        probabilities: bool = False,
    ) -> None:
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise InputError(f"The output {path} is written as a GeoTIFF. End its name in .tif.")
        self._final, self._grid, self._classes = path, grid, classes
        self._probabilities = probabilities
        self._draft = staging.draft(path, [path.name + suffix for suffix in SIDECARS])
        self._nodata: NDArray[Any] = np.full(1, NODATA, np.uint8)
        if probabilities:
            self._nodata = np.full(len(classes), np.nan, np.float32)
        scratch = staging.scratch(path.resolve()) / "tiles"
        with self._writing():
            self._pyramid = Pyramid(grid.box.shape, self._nodata, scratch)
        self._compressing: OrderedExecutor[None] = OrderedExecutor(helpers())

    def add(self, box: Box, values: Callable[[], NDArray[Any]]) -> None:
        """Have a thread fetch a block's values (bands, H, W) and compress them."""
        self._compressing.submit(lambda: self._pyramid.add(box, values()))
        with self._writing():
            list(self._compressing.results())

    def finish(self, tags: Mapping[str, str]) -> None:
        """Draft the file; the staging publishes it."""
        with self._writing():
            list(self._compressing.results(wait=True))
            for tiles in self._pyramid.unfinished():
                for tile in tiles:
                    self._compressing.submit(self._pyramid.complete, *tile)
                    list(self._compressing.results())
                list(self._compressing.results(wait=True))
            described = self._describe(tags)
            with self._draft.open("wb", 2**20) as file:
                write_cog(file, described, *self._pyramid.contents())
            if not self._probabilities:
                write_attribute_table(self._draft, self._classes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._compressing.close()
        with suppress(OSError):  # on a full disk, which has been reported
            self._pyramid.close()

    def _describe(self, tags: Mapping[str, str]) -> Tags:
        """GDAL's tags for such a raster. A CRS that they cannot hold goes beside the draft."""
        transform = self._grid.transform
        with gdal_settings(), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(
                self._draft,
                "w",
                "GTiff",
                width=1,
                height=1,
                count=len(self._nodata),
                crs=self._grid.crs,
                transform=None if transform.is_identity else transform,
                dtype=self._nodata.dtype,
                nodata=self._nodata[0].item(),
                tiled=True,
                blockxsize=COG_TILE,
                blockysize=COG_TILE,
                compress="deflate",
                predictor=3 if self._probabilities else 1,
                endianness="little",
                sparse_ok=True,
            ) as model:
                model.update_tags(**tags, **pixel_size_tag(self._grid))
                if self._probabilities:
                    model.descriptions = [entry.name for entry in self._classes]
                else:
                    model.descriptions = ["class"]
                    model.update_tags(**classes_tag(self._classes))
                    model.write_colormap(1, {entry.id: entry.rgb for entry in self._classes})
            rasterio.open(self._draft).close()  # GDAL does not report a disk that is full
        return read_tags(self._draft.read_bytes())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RasterioError, CPLE_BaseError) as error:
            raise LandtraceError(
                f"Cannot write {self._final}: {getattr(error, 'strerror', None) or error}. If its"
                " disk is full, free some space and run again: the finished blocks are kept."
            ) from error
