"""A layer's rows exactly as they are stored, for jobs that write them out again."""

import logging
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from landtrace.errors import InputError
from landtrace.vector.io.read import Polygons, repaired

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredLayer:
    """Every row, with or without a geometry. `wkb` keeps heights, curves and faults.

    `id_name` and `geometry_name` are empty in formats that have no such columns.
    """

    name: str
    fields: pa.Table
    ids: NDArray[np.int64]
    wkb: NDArray[Any]
    crs: str | None
    geometry_type: str
    id_name: str
    geometry_name: str

    def polygons(self) -> Polygons:
        """A valid, flat polygon for every row; an empty one where it has no area."""
        try:
            shapes = shapely.force_2d(shapely.from_wkb(self.wkb, on_invalid="fix"))
        except NotImplementedError as error:
            raise InputError(
                f"{self.name} has curved outlines. Straighten them in QGIS, with Segmentize."
            ) from error
        shapes[shapely.is_missing(shapes)] = shapely.Polygon()
        return Polygons(self.name, repaired(shapes), self.crs, self.ids)

    def rows_of(self, ids: NDArray[Any] | None) -> NDArray[np.intp]:
        """The rows that have these feature ids."""
        assert ids is not None
        order = self.ids.argsort()
        return order[self.ids.searchsorted(ids, sorter=order)]


def read_stored(path: str | Path, layer: str | None) -> StoredLayer:
    """Times are read as text, so that each keeps its own time zone, or its lack of one."""
    try:
        meta, table = _read(path, layer, None)
    except (pa.ArrowInvalid, UnicodeDecodeError) as error:
        if Path(path).suffix.lower() != ".shp":
            raise InputError(f"{path} has text that is not UTF-8. Save it again.") from error
        log.warning(
            "%s names no encoding, so its text is read as Latin-1. If that is wrong, write the real"
            " one, such as CP1250, in %s.cpg.",
            path,
            Path(path).stem,
        )
        meta, table = _read(path, layer, "ISO-8859-1")
    last = table.num_columns - 1  # the ids come first, and the geometries last
    columns = [_plain(table.field(n), table.column(n)) for n in range(1, last)]
    fields = table.select([])
    for field, column in columns:
        fields = fields.append_column(field, column)
    return StoredLayer(
        str(path),
        fields,
        table.column(0).to_numpy(),
        table.column(last).to_numpy(),
        meta["crs"],
        meta["geometry_type"],
        meta["fid_column"].removeprefix("OGC_FID"),  # GDAL's name for ids that have none
        meta["geometry_name"] or "",
    )


def _read(path: str | Path, layer: str | None, encoding: str | None) -> tuple[Any, pa.Table]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about measures
            meta, table = pyogrio.read_arrow(
                path, layer, encoding, return_fids=True, datetime_as_string=True
            )
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    table.validate(full=True)
    return meta, table


def _plain(field: pa.Field, column: pa.ChunkedArray) -> tuple[pa.Field, pa.Array]:
    """A field that may be empty, and its values; of a list of coded values, the codes."""
    values = column.combine_chunks()
    if pa.types.is_dictionary(field.type):
        return pa.field(field.name, field.type.index_type), values.indices
    return field.with_nullable(True), values


def field_names(path: str | Path, layer: str | None) -> list[str]:
    """A layer's fields; none if there is no such layer."""
    try:
        return list(pyogrio.read_info(path, layer)["fields"])
    except (DataSourceError, DataLayerError):
        return []
