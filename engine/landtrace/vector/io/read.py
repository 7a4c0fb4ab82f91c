"""Reading polygons from any vector file, and bringing them into another CRS."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyproj
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path

from landtrace.errors import InputError
from landtrace.vector.parallel import in_parts

COVERAGE_KEY = "LANDTRACE_COVERAGE"
_POLYGONAL = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


@dataclass(frozen=True)
class Polygons:
    """Valid polygons in `crs` (None: unknown), with their ids and attributes."""

    name: str
    geometries: NDArray[Any]
    crs: str | None
    ids: NDArray[Any] | None = None
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)

    def column(self, name: str) -> NDArray[Any] | None:
        """An attribute by name, in any letter case."""
        return next((v for k, v in self.columns.items() if k.casefold() == name.casefold()), None)

    def only(self, kept: NDArray[np.bool_]) -> "Polygons":
        columns = {name: column[kept] for name, column in self.columns.items()}
        ids = None if self.ids is None else self.ids[kept]
        return Polygons(self.name, self.geometries[kept], self.crs, ids, columns)

    def to_crs(self, crs: Any) -> "Polygons":
        """The same ground in `crs`. Without a CRS on either side, the coordinates are kept."""
        if not (self.crs and crs) or pyproj.CRS(self.crs).equals(pyproj.CRS(crs)):
            return self
        try:
            transformer = pyproj.Transformer.from_crs(self.crs, pyproj.CRS(crs), always_xy=True)
        except pyproj.exceptions.ProjError as error:
            raise InputError(f"{self.name} cannot be brought into the other data's CRS.") from error
        # A straight edge of some kilometres is a curve in another CRS.
        step = 0.002 if pyproj.CRS(self.crs).is_geographic else 200
        dense, lengths = self.geometries.copy(), np.nan_to_num(shapely.length(self.geometries))
        long = lengths > 2 * step
        dense[long] = shapely.segmentize(dense[long], np.maximum(step, lengths[long] / 20_000))
        moved = shapely.transform(dense, transformer.transform, interleaved=False)
        if not np.isfinite(shapely.get_coordinates(moved)).all():
            raise InputError(
                f"{self.name} lies outside the area of the other data's CRS. Check the CRS of both."
            )
        return replace(self, geometries=repaired(moved), crs=pyproj.CRS(crs).to_wkt())


def local_crs(polygons: Polygons) -> str | None:
    """A CRS in true ground metres around these polygons."""
    crs = pyproj.CRS(polygons.crs) if polygons.crs else None
    if crs is None or crs.geodetic_crs is None or not len(polygons.geometries):
        return polygons.crs
    middle = np.median(shapely.bounds(polygons.geometries)[:, :2], axis=0)
    degrees = pyproj.crs.GeographicCRS(datum=crs.geodetic_crs.datum)
    lon, lat = pyproj.Transformer.from_crs(crs, degrees, always_xy=True).transform(*middle)
    if not (abs(lon) <= 360 and abs(lat) <= 90):
        raise InputError(f"The coordinates of {polygons.name} are not on the Earth in its CRS.")
    centred = pyproj.crs.coordinate_operation.LambertAzimuthalEqualAreaConversion(lat, lon)
    return pyproj.crs.ProjectedCRS(centred, geodetic_crs=degrees).to_wkt()


def split_layer(location: str | Path) -> tuple[str, str | None]:
    """The file and layer of `FILE`, `FILE:LAYER` or QGIS's `FILE|layername=LAYER`."""
    text = str(location)
    match = re.fullmatch(r"(.+?\.\w+)(?::|\|layername=)(.+)", text)
    return (match[1], match[2]) if match and not Path(text).exists() else (text, None)


def check_path(path: str | Path) -> None:
    """Refuse a path that pyogrio would take for an archive's, and so read or write elsewhere."""
    whole = str(Path(path).absolute())
    if re.search("[!;]", whole) and ".zip" not in whole and vsi_path(whole) != whole:
        raise InputError(
            f"A vector file's path cannot have ! or ; in it, as {whole} has. Rename it."
        )


def polygon_layers(location: str | Path) -> list[str]:
    """The names of a file's layers that may hold polygons; none if it is not a vector file."""
    path = split_layer(location)[0]
    if Path(path).suffix.lower() in (".tif", ".tiff", ".png", ".jpg", ".jp2"):
        return []
    check_path(path)
    try:
        layers = pyogrio.list_layers(path)
    except DataSourceError:
        return []
    return [n for n, kind in layers if kind and not re.search("Point|LineString", kind)]


def choose_layer(location: str | Path, prefer: Sequence[str] = ()) -> tuple[str, str]:
    """A location's file and layer: the one named, the only one, or else one of `prefer`."""
    path, named = split_layer(location)
    layers = polygon_layers(path)
    if not layers:
        raise InputError(f"{path} is missing, damaged, or not a vector file with polygons.")
    wanted = [named.casefold()] if named else prefer
    fitting = (
        layers if len(layers) == 1 and not named else [n for n in layers if n.casefold() in wanted]
    )
    if not fitting:
        raise InputError(
            f"{path} has the polygon layers {', '.join(layers)}. Name one, as in"
            f" {path}:{layers[0]}."
        )
    return path, named if named in fitting else fitting[0]


def read_polygons(location: str | Path, prefer: Sequence[str] = ()) -> Polygons:
    """The polygons of the layer that `choose_layer` picks, repaired if they are invalid."""
    path, layer = choose_layer(location, prefer)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about measures, heights and open rings
            meta, ids, wkb, values = pyogrio.raw.read(path, layer, force_2d=True, return_fids=True)
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"Cannot read {location}: {error}") from error
    geometries = repaired(shapely.from_wkb(wkb, on_invalid="fix"))
    columns = dict(zip(meta["fields"], values, strict=True))
    polygons = Polygons(str(location), geometries, meta["crs"], ids, columns)
    return polygons.only(shapely.area(geometries) > 0)


def repaired(geometries: NDArray[Any]) -> NDArray[Any]:
    """Valid polygons or multipolygons; anything with no area becomes empty."""
    polygonal = np.isin(shapely.get_type_id(geometries), _POLYGONAL)
    odd = ~(in_parts(shapely.is_valid, geometries) & polygonal)
    geometries = geometries.copy()
    for index in np.flatnonzero(odd):
        valid = shapely.make_valid(geometries[index], method="structure", keep_collapsed=False)
        parts = shapely.get_parts(shapely.get_parts(valid))
        geometries[index] = shapely.union_all(parts[shapely.area(parts) > 0])
    return geometries


def coverage_sidecar(path: Path) -> Path:
    """Where formats without layer metadata keep their coverage."""
    return path.with_name(f"{path.name}.coverage")


def read_coverage(path: str, layer: str) -> Polygons | None:
    """The ground that was searched for a layer's polygons, if Landtrace recorded it."""
    record = (pyogrio.read_info(path, layer)["layer_metadata"] or {}).get(COVERAGE_KEY)
    if record is None and coverage_sidecar(Path(path)).is_file():
        record = coverage_sidecar(Path(path)).read_text("utf-8")
    if record is None:
        return None
    wkb, crs = record.split(";", 1)
    return Polygons(path, np.array([shapely.from_wkb(wkb)]), crs or None)
