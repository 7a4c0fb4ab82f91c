"""Writing polygon layers in the format that a file's extension names."""

import shutil
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from landtrace.core.staging import Staging, move_into_place
from landtrace.errors import InputError, LandtraceError
from landtrace.vector.io import geopackage
from landtrace.vector.io.read import COVERAGE_KEY, check_path, coverage_sidecar
from landtrace.vector.outlines import Geometries

DRIVERS = {
    ".gpkg": "GPKG",
    ".fgb": "FlatGeobuf",
    ".geojson": "GeoJSON",
    ".json": "GeoJSON",
    ".shp": "ESRI Shapefile",
}
_LAYER_OPTIONS = {
    "GeoJSON": {"RFC7946": "YES", "COORDINATE_PRECISION": "11"},  # GDAL reprojects to WGS 84
    "ESRI Shapefile": {"ENCODING": "UTF-8", "2GB_LIMIT": "YES"},
}
_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")


@dataclass(frozen=True)
class Layer:
    """Features to write; `batches` have the `schema`, with WKB in the column `geom`."""

    name: str
    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]
    style: str
    geometry_type: str = "Polygon"


def wkb_column(geometries: Geometries) -> pa.Array:
    """Polygons as WKB, with shells counter-clockwise."""
    return pa.array(shapely.to_wkb(shapely.orient_polygons(geometries)), pa.binary())


class VectorFile:
    """A destination that is checked before the job starts, and replaced when it succeeds."""

    def __init__(
        self, path: Path, layers: Sequence[str], crs: CRS | None, staging: Staging
    ) -> None:
        if path.suffix.lower() not in DRIVERS:
            raise InputError(
                f"Polygons cannot be written to {path.name}. End the name in one of"
                f" {', '.join(DRIVERS)}."
            )
        check_path(path)
        self._driver, self._crs, self._names = DRIVERS[path.suffix.lower()], crs, layers
        if self._driver == "GeoJSON" and crs is None:
            raise InputError(f"{path.name} must be in WGS 84, and the input has no CRS. Use .gpkg.")
        if len({name.casefold() for name in layers}) < len(layers) or (
            len(layers) > 1 and self._driver != "GPKG"
        ):
            raise InputError(f"{path} is named for two outputs. Give each its own file.")
        self._draft = staging.draft(path, publish=self._publish)
        self._final = path
        self._write: Callable[[Path], None] | None = None
        if self._driver == "GPKG":
            geopackage.check_destination(path, layers)

    def write(self, layers: Sequence[Layer], coverage: shapely.Geometry | None = None) -> None:
        """Draft the layers. `coverage`, in their CRS, is the ground that was searched."""

        def write(path: Path) -> None:
            try:
                for layer in layers:
                    self._write_layer(path, layer, coverage)
            except (DataSourceError, DataLayerError, sqlite3.Error) as error:
                raise LandtraceError(f"Cannot write {self._final}: {error}") from error

        self._write = write
        if not self._shared:
            write(self._draft)

    @property
    def _shared(self) -> bool:
        return self._driver == "GPKG" and geopackage.in_use(self._final)

    def _write_layer(self, path: Path, layer: Layer, coverage: shapely.Geometry | None) -> None:
        packaged = self._driver == "GPKG"
        crs = self._crs and self._crs.to_wkt(version="WKT2_2019")
        record = None if coverage is None else f"{coverage.wkb_hex};{crs or ''}"
        described = {"DESCRIPTION": geopackage.description(layer.name)}
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(layer.schema, layer.batches()),
            str(path),
            layer=layer.name if packaged else path.stem,
            driver=self._driver,
            geometry_name="geom",
            geometry_type=layer.geometry_type,
            crs=crs,
            layer_metadata={COVERAGE_KEY: record} if packaged and record else None,
            dataset_options={"VERSION": "1.3"} if packaged else None,
            layer_options=described if packaged else _LAYER_OPTIONS.get(self._driver),
        )
        if packaged:
            geopackage.set_style(path, layer.name, layer.style)
        else:
            self._check_whole(path)
            path.with_suffix(".qml").write_text(layer.style, "utf-8")
            if record:
                coverage_sidecar(path).write_text(record, "utf-8")

    def _check_whole(self, path: Path) -> None:
        """These drivers do not report a disk that fills up while they close the file."""
        whole = shutil.disk_usage(path.parent).free > 0
        if whole and self._driver == "FlatGeobuf":  # it has freed its own scratch file since
            count = pyogrio.read_info(path)["features"]
            whole = count < 1 or len(pyogrio.raw.read(path, fids=[count - 1])[2]) == 1
        if not whole:
            raise LandtraceError(f"Cannot write {self._final}: its disk is full.")

    def _publish(self, draft: Path, final: Path) -> None:
        if self._shared and self._write:
            geopackage.check_destination(final, self._names)
            draft.unlink(missing_ok=True)
            geopackage.update(final, draft, self._write)
            return
        stale = [coverage_sidecar(final)]
        if self._driver == "ESRI Shapefile":
            stale += [final.with_suffix(suffix) for suffix in _SHAPEFILE_PARTS]
            draft = draft.with_suffix(".shp")
        elif final.with_suffix(".qml").exists():  # the user's own, or another file's
            draft.with_suffix(".qml").unlink(missing_ok=True)
        move_into_place(draft, final, stale)
