"""Raster layers: as files where the engine can read them, and else as pixels that QGIS fetches."""

import math
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsDistanceArea,
    QgsPointXY,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsRasterBlockFeedback,
    QgsRasterFileWriter,
    QgsRasterLayer,
    QgsRasterNuller,
    QgsRasterPipe,
    QgsRectangle,
)
from qgis.PyQt.QtCore import Qt, QThread

from ..api import QgsProcessingException, present
from ..shared import tr

MARGIN = 64
"""The model's pixels of context that are fetched around an extent."""
MAX_WEB_PIXELS = 2_000_000_000
USUAL_PIXEL_SIZE = 0.5


def wkt_of(crs: QgsCoordinateReferenceSystem) -> str | None:
    return crs.toWkt(Qgis.CrsWktVariant.Preferred) if crs.isValid() else None


def file_stem(layer_name: str) -> str:
    """For a layer's temporary copy, so that messages and reports show which layer it is."""
    return "".join(c if c.isalnum() else "_" for c in layer_name)[:60] or "layer"


class RasterInput:
    """What is needed of a raster layer, taken on the layer's own thread.

    `location` is what the engine can open, or None. `options` are the CRS and nodata value that
    the user has set on the layer.
    """

    def __init__(self, layer: QgsRasterLayer) -> None:
        provider = present(layer.dataProvider())
        source = layer.source()
        self.name = layer.name()
        self.crs = layer.crs()
        self._is_file = layer.providerType() == "gdal"
        self._pipe = QgsRasterPipe()
        self._pipe.set(provider.clone())
        self._pipe.moveToThread(None)
        self.options: dict[str, Any] = {}
        if self.crs.isValid() and self.crs != provider.crs():
            self.options["crs"] = wkt_of(self.crs)
        bands = range(1, min(3, provider.bandCount()) + 1)
        tagged = {provider.sourceNoDataValue(b) for b in bands if provider.sourceHasNoDataValue(b)}
        in_use = tagged if provider.useSourceNoDataValue(1) else set()
        ranges = {(r.min(), r.max()) for b in bands for r in provider.userNoDataValues(b)}
        values = {value for pair in ranges for value in pair} | {
            v for v in in_use if not math.isnan(v)
        }
        if ranges and len(values) == 1:
            self.options["nodata"] = values.pop()
        elif tagged and not in_use and not ranges:
            self.options["nodata"] = "none"
        only_qgis = "|" in source or "authcfg=" in source or source.startswith("/vsimem/")
        self.location = (
            source if self._is_file and not only_qgis and not (ranges and values) else None
        )

    def for_classes(self, *, own_crs: bool = False) -> "RasterInput":
        """Have QGIS hand over the pixels if the job has no option for what is set on the layer."""
        if "nodata" in self.options or (own_crs and "crs" in self.options):
            self.location = None
        return self

    @property
    def has_grid(self) -> bool:
        """Whether the layer has pixels of its own, unlike a web map."""
        return bool(present(self._pipe.provider()).xSize() > 0)

    def fetch(
        self,
        extent: QgsRectangle | None,
        pixel_size: float | None,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> str:
        """Write the layer's pixels around `extent`, in its CRS, to a file, and return its path.

        A layer with no grid of its own is fetched at `pixel_size` metres.
        """
        provider = present(self._pipe.provider())
        bounds, columns, rows = self._grid(extent, pixel_size or USUAL_PIXEL_SIZE, context)
        feedback.pushInfo(tr("Fetching {0} by {1} pixels of {2}.").format(columns, rows, self.name))
        self._pipe.moveToThread(QThread.currentThread())
        nuller = QgsRasterNuller()
        for band in range(1, provider.bandCount() + 1):
            nuller.setNoData(band, provider.userNoDataValues(band))
        self._pipe.insert(1, nuller)
        path = QgsProcessingUtils.generateTempFilename(f"{file_stem(self.name)}.tif", context)
        writer = QgsRasterFileWriter(path)
        watcher = QgsRasterBlockFeedback()
        writer.setMaxTileWidth(2048)
        writer.setMaxTileHeight(2048)
        options = ["TILED=YES", "COMPRESS=DEFLATE", "ZLEVEL=1", "BIGTIFF=IF_SAFER"]
        set_options = getattr(writer, "setCreationOptions", None) or writer.setCreateOptions
        set_options(options)  # it was renamed in QGIS 3.44
        direct: Any = (Qt.ConnectionType.DirectConnection,)  # this thread runs no event loop
        feedback.canceled.connect(watcher.cancel, *direct)
        watcher.progressChanged.connect(feedback.setProgress, *direct)
        transforms = context.transformContext()
        outcome = writer.writeRaster(
            self._pipe, columns, rows, bounds, self.crs, transforms, watcher
        )
        if feedback.isCanceled():
            raise QgsProcessingException(tr("Cancelled."))
        if outcome != Qgis.RasterFileWriterResult.Success or (self._is_file and watcher.errors()):
            cause = next(iter(watcher.errors()), outcome)
            raise QgsProcessingException(tr("QGIS cannot read {0}: {1}").format(self.name, cause))
        if watcher.errors():
            feedback.pushWarning(
                tr("Some tiles are missing; they are nodata: {0}").format(watcher.errors()[0])
            )
        return path

    def _grid(
        self, extent: QgsRectangle | None, metres: float, context: QgsProcessingContext
    ) -> tuple[QgsRectangle, int, int]:
        provider = present(self._pipe.provider())
        whole = provider.extent()
        if extent is None and not self.has_grid:
            raise QgsProcessingException(
                tr(
                    "{0} is a web layer with no pixels of its own. Give an extent or a mask."
                ).format(self.name)
            )
        wanted = whole if extent is None else extent.intersect(whole)
        if wanted.isEmpty():
            raise QgsProcessingException(
                tr("The extent or mask does not overlap {0}.").format(self.name)
            )
        if self.has_grid:
            width, height = whole.width() / provider.xSize(), whole.height() / provider.ySize()
            margin = MARGIN * max(width, height, *self._units(wanted.center(), metres, context))
            origin = whole
        else:
            width, height = self._units(wanted.center(), metres, context)
            margin = MARGIN * width
            origin = wanted
        around = wanted.buffered(margin).intersect(whole)
        left, right = (
            (x - origin.xMinimum()) / width for x in (around.xMinimum(), around.xMaximum())
        )
        top, bottom = (
            (origin.yMaximum() - y) / height for y in (around.yMaximum(), around.yMinimum())
        )
        first_column, first_row = math.floor(left + 1e-6), math.floor(top + 1e-6)
        columns, rows = math.ceil(right - 1e-6) - first_column, math.ceil(bottom - 1e-6) - first_row
        if columns * rows > MAX_WEB_PIXELS and not self.has_grid:
            raise QgsProcessingException(
                tr("The extent would take {0} by {1} pixels of {2}. Choose a smaller one.").format(
                    columns, rows, self.name
                )
            )
        west, north = (
            origin.xMinimum() + first_column * width,
            origin.yMaximum() - first_row * height,
        )
        return (
            QgsRectangle(west, north - rows * height, west + columns * width, north),
            columns,
            rows,
        )

    def _units(
        self, at: QgsPointXY, metres: float, context: QgsProcessingContext
    ) -> tuple[float, float]:
        """How many map units make so many ground metres, eastwards and northwards."""
        ruler = QgsDistanceArea()
        ruler.setSourceCrs(self.crs, context.transformContext())
        ruler.setEllipsoid(self.crs.ellipsoidAcronym())
        step = 1e-4 if self.crs.isGeographic() else 10.0
        east, north = (
            metres * step / (ruler.measureLine(at, to) or step)
            for to in (QgsPointXY(at.x() + step, at.y()), QgsPointXY(at.x(), at.y() + step))
        )
        return (north, north) if abs(east / north - 1) < 0.01 else (east, north)
