"""Writing blocks, and assembling them into a Cloud-Optimized GeoTIFF."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
import rasterio.shutil
from affine import Affine
from numpy.typing import NDArray
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.io import MemoryFile

from landtrace.errors import InputError, LandtraceError
from landtrace.legend import NODATA, LandClass
from landtrace.outputs import Staging
from landtrace.raster.classmap import classes_tag, write_attribute_table
from landtrace.raster.grid import Box, Grid
from landtrace.raster.source import gdal_settings

COG_TILE = 512
SIDECARS = (".aux.xml", ".ovr", ".msk", ".vat.dbf")


def encode_block(values: NDArray[Any]) -> bytes:
    """A block (bands, H, W) as a quickly compressed TIFF."""
    count, height, width = values.shape
    with gdal_settings(), MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            count=count,
            height=height,
            width=width,
            dtype=values.dtype,
            transform=Affine.scale(1, -2),  # rasterio warns without one
            photometric="minisblack",
            tiled=True,
            blockxsize=COG_TILE,
            blockysize=COG_TILE,
            compress="zstd",
            zstd_level=1,
        ) as tiff:
            tiff.write(values)
        return bytes(memory.read())


@dataclass(frozen=True)
class RasterFile:
    """A class raster, or a probability band a class, checked before the job starts."""

    draft: Path
    final: Path
    probabilities: bool

    @classmethod
    def claim(cls, path: Path, staging: Staging, *, probabilities: bool = False) -> "RasterFile":
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise InputError(f"The output {path} is written as a GeoTIFF. End its name in .tif.")
        return cls(staging.draft(path, [path.name + s for s in SIDECARS]), path, probabilities)

    def write(
        self,
        grid: Grid,
        blocks: Mapping[Box, Path],
        classes: Sequence[LandClass],
        tags: Mapping[str, str],
    ) -> None:
        """Stream the block files into the draft. Where there is no block, there is nodata."""
        if not self.probabilities:
            tags = {**tags, **classes_tag(classes)}
        # GDAL crashes if the disk fills while it writes overviews. It stores them twice for a time.
        tiles = (grid.height // COG_TILE + 1) * (grid.width // COG_TILE + 1)
        needed = 3 * sum(path.stat().st_size for path in blocks.values()) + 2**16
        needed += tiles * (8000 * len(classes) if self.probabilities else 2500)
        if needed > shutil.disk_usage(self.draft.parent).free:
            raise LandtraceError(
                f"Writing {self.final} may take {needed / 1e6:,.1f} MB, and its disk has less room."
                " Free some space and run again: the finished blocks are kept."
            )
        mosaic = self._describe(grid, blocks, classes, tags)
        try:
            with gdal_settings():
                rasterio.shutil.copy(
                    mosaic,
                    self.draft,
                    driver="COG",
                    blocksize=COG_TILE,
                    compress="DEFLATE",
                    level=4,
                    bigtiff="IF_SAFER",
                    resampling="AVERAGE" if self.probabilities else "NEAREST",
                    num_threads="ALL_CPUS",
                )
        except (RasterioError, CPLE_BaseError) as error:
            raise LandtraceError(
                f"Cannot write {self.final}: {error}. Is the disk full?"
            ) from error
        if not self.probabilities:
            write_attribute_table(self.draft, classes)

    def _describe(
        self,
        grid: Grid,
        blocks: Mapping[Box, Path],
        classes: Sequence[LandClass],
        tags: Mapping[str, str],
    ) -> str:
        """The blocks as one virtual raster."""

        def add(parent: ElementTree.Element, tag: str, text: object = None, **given: object) -> Any:
            element = ElementTree.SubElement(parent, tag, {k: str(v) for k, v in given.items()})
            element.text = None if text is None else str(text)
            return element

        root = ElementTree.Element(
            "VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height)
        )
        if grid.crs:
            add(root, "SRS", grid.crs.to_wkt(version="WKT2_2019"))
        if not grid.transform.is_identity:
            add(root, "GeoTransform", ",".join(map(repr, map(float, grid.transform.to_gdal()))))
        metadata = add(root, "Metadata")
        for key, text in tags.items():
            add(metadata, "MDI", text, key=key)
        kind = "Float32" if self.probabilities else "Byte"
        names = [entry.name for entry in classes] if self.probabilities else ["class"]
        for number, name in enumerate(names, 1):
            band = add(root, "VRTRasterBand", dataType=kind, band=number)
            add(band, "Description", name)
            add(band, "NoDataValue", "nan" if self.probabilities else NODATA)
            if not self.probabilities:
                add(band, "ColorInterp", "Palette")
                table, colours = add(band, "ColorTable"), {c.id: c.rgb for c in classes}
                for value in range(256):
                    red, green, blue = colours.get(value, (0, 0, 0))
                    add(table, "Entry", c1=red, c2=green, c3=blue, c4=255)
            for box, path in blocks.items():
                (height, width), source = box.shape, add(band, "SimpleSource")
                add(source, "SourceFilename", path)
                add(source, "SourceBand", number)
                add(source, "SrcRect", xOff=0, yOff=0, xSize=width, ySize=height)
                add(source, "DstRect", xOff=box.left, yOff=box.top, xSize=width, ySize=height)
        return ElementTree.tostring(root, encoding="unicode")
