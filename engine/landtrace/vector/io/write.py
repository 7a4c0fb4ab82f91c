"""Writing polygon layers in the format that a file's extension names."""

import shutil
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from landtrace.core.files import checksum, has_content
from landtrace.core.staging import Staging, foreign
from landtrace.errors import InputError, LandtraceError
from landtrace.vector.io import geopackage
from landtrace.vector.io.read import check_path
from landtrace.vector.io.record import EDITED, OLD_SIDECAR, SIDECAR, Record, edited, styled_classes
from landtrace.vector.outlines import Ints, Outlines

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
_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
_SHAPEFILE_CACHES = (".qix", ".sbn", ".sbx", ".qpj")
_STYLE = ".qml"
_MULTIPOLYGON_HEADER = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("parts", "<u4")])


@dataclass(frozen=True)
class Layer:
    """Features to write; `batches` have the `schema`, with WKB in the column `geometry_name`.

    In a GeoPackage, the column `id_name` holds the feature ids. An `ordered` layer keeps the order
    of its rows in every format. One that `holds_edits` of the user's is protected as edited.
    """

    name: str
    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]
    style: str
    geometry_type: str = "Polygon"
    geometry_name: str = "geom"
    id_name: str = "fid"
    ordered: bool = False
    holds_edits: bool = False
    origin: dict[str, str] | None = None


def wkb_column(outlines: Outlines, parts: Ints | None = None) -> pa.Array:
    """Polygons as WKB, with shells counter-clockwise.

    With `parts`, so many polygons in a row make each multipolygon.
    """
    wkb, starts = outlines.wkb()
    if parts is not None:
        headers = np.empty(len(parts), _MULTIPOLYGON_HEADER)
        headers["little_endian"] = 1
        headers["type"] = shapely.GeometryType.MULTIPOLYGON
        headers["parts"] = parts
        starts = starts[np.append(0, parts.cumsum())]
        wkb = np.insert(wkb, starts[:-1].repeat(headers.itemsize), headers.view(np.uint8))
        starts = starts + headers.itemsize * np.arange(len(starts))
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(wkb)]
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)


class VectorFile:
    """A destination that is checked before the job starts, and replaced when it succeeds."""

    PUBLISHES_LATE = False
    """Whether `_update` is to run for every format, and not for GeoPackages alone."""

    def __init__(
        self, path: Path, layers: Sequence[str], crs: CRS | None, staging: Staging
    ) -> None:
        if path.suffix.lower() not in DRIVERS:
            raise InputError(
                f"Polygons cannot be written to {path.name}. End the name in one of"
                f" {', '.join(DRIVERS)}."
            )
        check_path(path)
        self._driver = DRIVERS[path.suffix.lower()]
        self._crs = crs
        self._names = layers
        self._final = path.resolve()
        self._overwrite = staging.overwrite
        if self._driver == "GeoJSON" and crs is None:
            raise InputError(f"{path.name} must be in WGS 84, and the input has no CRS. Use .gpkg.")
        if len({name.casefold() for name in layers}) < len(layers) or (
            len(layers) > 1 and self._driver != "GPKG"
        ):
            raise InputError(f"{path} is named for two outputs. Give each its own file.")
        self._write: Callable[[Path], None] | None = None
        self._parts = _SHAPEFILE_PARTS if self._driver == "ESRI Shapefile" else ()
        if self._driver == "GPKG":
            geopackage.check_names(layers)
            self._draft = staging.draft(path, check=self._check_package, update=self._update)
        else:
            suffixes = (*self._parts, *_SHAPEFILE_CACHES) if self._parts else ()
            sidecars = [self._final.with_suffix(suffix).name for suffix in suffixes]
            sidecars += [self._final.name + suffix for suffix in (SIDECAR, OLD_SIDECAR)]
            update = self._update if self.PUBLISHES_LATE else None
            self._draft = staging.draft(path, sidecars, check=self._check_files, update=update)

    def write(
        self, layers: Sequence[Layer], coverage: shapely.Geometry | None = None, min_area: float = 0
    ) -> None:
        """Draft the layers.

        `coverage`, in their CRS, is the ground that was searched for polygons of `min_area`.
        """
        self._write = lambda path: self._write_layers(path, layers, coverage, min_area)
        if not self._shared:
            self._write(self._draft)

    def _write_layers(
        self,
        path: Path,
        layers: Sequence[Layer],
        coverage: shapely.Geometry | None = None,
        min_area: float = 0,
    ) -> None:
        try:
            for layer in layers:
                self._write_layer(path, layer, coverage, min_area)
        except (DataSourceError, DataLayerError, sqlite3.Error) as error:
            raise LandtraceError(f"Cannot write {self._final}: {error}") from error

    @property
    def _shared(self) -> bool:
        return self._driver == "GPKG" and geopackage.is_geopackage(self._final)

    def _check_package(self) -> None:
        if self._shared:
            if self._write is None:  # once there is something to write, `_update` checks its copy
                geopackage.check_layers(self._final, self._names, self._overwrite)
        elif has_content(self._final) and not self._overwrite:
            raise geopackage.unusable(self._final, "it is another kind of file")

    def _check_files(self) -> None:
        checksums = Record.beside(self._final).checksums
        for path in filter(has_content, self._files_of(self._final)):
            if checksums.get(path.suffix.lower()) == checksum(path):
                continue
            if checksums and self._final.exists():
                raise edited(self._final)
            if not self._overwrite:
                raise foreign(path)

    def _files_of(self, path: Path) -> list[Path]:
        """The files that hold a layer's data."""
        return [path, *(path.with_suffix(suffix) for suffix in self._parts)]

    def _update(self) -> bool:
        """Write the layers into the GeoPackage that is there, if there is one."""
        write = self._write
        assert write is not None

        def check_and_write(copy: Path) -> None:
            geopackage.check_layers(self._final, self._names, self._overwrite, copy)
            write(copy)

        if self._shared:
            geopackage.update(self._final, self._draft, check_and_write)
            return True
        if not self._draft.exists():  # the user has removed the GeoPackage meanwhile
            write(self._draft)
        return False

    def _write_layer(
        self, path: Path, layer: Layer, coverage: shapely.Geometry | None, min_area: float
    ) -> None:
        packaged = self._driver == "GPKG"
        crs = self._crs.to_wkt(version="WKT2_2019") if self._crs else None
        record = Record()
        if coverage is not None:
            count = sum(map(len, layer.batches()))
            ground = f"{coverage.wkb_hex};{crs or ''}"
            record = Record(
                ground,
                styled_classes(layer.style),
                count,
                min_area=min_area,
                origin=layer.origin or {},
            )
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(layer.schema, layer.batches()),
            str(path),
            layer=layer.name if packaged else path.stem,
            driver=self._driver,
            geometry_name=layer.geometry_name,
            geometry_type=layer.geometry_type,
            crs=crs,
            layer_metadata=record.metadata() if packaged else None,
            dataset_options={"VERSION": "1.3"} if packaged else None,
            layer_options=self._layer_options(layer),
        )
        if packaged:
            geopackage.set_style(path, layer.name, layer.geometry_name, layer.style)
            geopackage.seal(path, layer.name, layer.holds_edits)
            return
        if self._parts:
            path.with_suffix(".shp").replace(path)  # GDAL makes any extension lower-case
        self._check_whole(path)
        if self._may_replace_style():
            path.with_suffix(_STYLE).write_text(layer.style, "utf-8")
        files = filter(Path.exists, [*self._files_of(path), path.with_suffix(_STYLE)])
        checksums = {file.suffix.lower(): checksum(file) for file in files}
        if layer.holds_edits:
            checksums[path.suffix.lower()] = EDITED
        replace(record, checksums=checksums).write_beside(path)

    def _layer_options(self, layer: Layer) -> dict[str, str]:
        if self._driver == "GPKG":
            return {"FID": layer.id_name, "GEOMETRY_NAME": layer.geometry_name}
        if self._driver == "FlatGeobuf":  # its index sorts the rows by place
            return {"SPATIAL_INDEX": "NO" if layer.ordered else "YES"}
        return _LAYER_OPTIONS[self._driver]

    def _may_replace_style(self) -> bool:
        """A style of this name may be the user's own, or another file's, such as the photo's."""
        style = self._final.with_suffix(_STYLE)
        own = Record.beside(self._final).checksums.get(_STYLE)
        return not style.exists() or (style.is_file() and checksum(style) == own)

    def _check_whole(self, path: Path) -> None:
        """These drivers do not report a disk that fills up while they close the file."""
        whole = shutil.disk_usage(path.parent).free > 0
        if whole and self._driver == "FlatGeobuf":  # it has freed its own scratch file since
            count = pyogrio.read_info(path)["features"]
            whole = count < 1 or len(pyogrio.raw.read(path, fids=[count - 1])[2]) == 1
        if not whole:
            raise LandtraceError(f"Cannot write {self._final}: its disk is full.")
