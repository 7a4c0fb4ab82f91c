"""Reading polygons from any vector file, and bringing them into another CRS."""

import logging
import os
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
from landtrace.vector.io.features import check_readable, enclosed, refuse_open
from landtrace.vector.parallel import in_parts

log = logging.getLogger(__name__)

LOG_LAYER = "landtrace_log"
"""It lies beside an updated register, and is read only when it is named."""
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
        dense = self.geometries.copy()
        lengths = np.nan_to_num(shapely.length(dense))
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
    path, layer = (match[1], match[2]) if match and not Path(text).exists() else (text, None)
    if path.startswith("//"):  # QGIS's spelling of a network share; pyogrio would drop the server
        path = os.path.realpath(path)
    return path, layer


def check_path(path: str | Path) -> None:
    """Refuse a path that pyogrio would take for an archive's, and so read or write elsewhere."""
    whole = str(Path(path).absolute())
    if re.search("[!;]", whole) and ".zip" not in whole and vsi_path(whole) != whole:
        raise InputError(
            f"A vector file's path cannot have ! or ; in it, as {whole} has. Rename it."
        )


def layer_types(location: str | Path) -> dict[str, str]:
    """The geometry type of each layer that has one; none if it is not a vector file."""
    path = split_layer(location)[0]
    if Path(path).suffix.lower() in (".tif", ".tiff", ".png", ".jpg", ".jp2"):
        return {}
    check_path(path)
    try:
        return {name: kind for name, kind in pyogrio.list_layers(path) if kind}
    except DataSourceError:
        return {}


def polygon_layers(location: str | Path) -> list[str]:
    """The layers that may hold polygons; if there are none, those of lines, which may be closed."""
    held = layer_types(location).items()
    types = {name: kind for name, kind in held if "Point" not in kind and name != LOG_LAYER}
    return [name for name, kind in types.items() if "LineString" not in kind] or list(types)


def choose_layer(location: str | Path, prefer: Sequence[str] = ()) -> tuple[str, str]:
    """A location's file and layer: the one named, one of `prefer`, or else the only one."""
    path, named = split_layer(location)
    types = layer_types(path)
    if not types:
        raise InputError(f"{path} is missing, damaged, or not a vector file with polygons.")
    if named in types:
        return path, str(named)
    layers = polygon_layers(path)
    if not layers:
        raise InputError(f"{path} holds only points. Give a layer of polygons.")
    wanted = [named.casefold()] if named else prefer
    others = [name for name, kind in types.items() if "Point" not in kind]
    fitting = [name for name in (*layers, *others) if name.casefold() in wanted]
    if not fitting and (named or len(layers) > 1):
        raise InputError(
            f"{path} has the polygon layers {', '.join(layers)}. Name one, as in"
            f" {path}:{layers[0]}."
        )
    return path, (fitting or layers)[0]


def read_polygons(
    location: str | Path, prefer: Sequence[str] = (), *, skip_others: bool = False
) -> Polygons:
    """The polygons of the layer that `choose_layer` picks, repaired if they are invalid.

    A closed line is the polygon that it encloses. Points and open lines are refused, or left out
    with `skip_others`. Rows with no geometry are left out.
    """
    path, layer = choose_layer(location, prefer)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about measures, heights and open rings
            meta, ids, wkb, values = pyogrio.raw.read(path, layer, force_2d=True, return_fids=True)
            columns = dict(zip(meta["fields"], values, strict=True))
            columns |= _nullable_integers(path, layer, meta, columns)
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"Cannot read {location}: {error}") from error
    except UnicodeDecodeError as error:
        remedy = "Save it again from QGIS, after choosing its real encoding there"
        if path.lower().endswith(".shp"):
            remedy = f"Write its real encoding, such as CP1250, in {Path(path).stem}.cpg"
        raise InputError(
            f"{path} has text that is not {error.encoding.upper()}: {error.object[:40]!r}."
            f" {remedy}."
        ) from error
    geometries = shapely.from_wkb(wkb, on_invalid="fix")
    check_readable(path, layer, ids, wkb, geometries)
    geometries = enclosed(geometries)
    if not skip_others:
        refuse_open(str(location), ids, geometries)
    geometries = repaired(geometries)
    kept = shapely.area(geometries) > 0
    if not kept.all():
        log.info("Leaving out %d features of %s that have no area.", (~kept).sum(), location)
    return Polygons(str(location), geometries, meta["crs"], ids, columns).only(kept)


def _nullable_integers(
    path: str, layer: str, meta: dict[str, Any], columns: dict[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """The integer fields with NULLs as masked arrays; pyogrio gives floats, which round ids."""
    names = [
        name
        for name, dtype in zip(meta["fields"], meta["dtypes"], strict=True)
        if dtype.startswith("int") and columns[name].dtype.kind == "f"
    ]
    if not names:
        return {}
    table = pyogrio.read_arrow(path, layer, columns=names, read_geometry=False)[1]
    return {
        name: np.ma.array(table[name].fill_null(0).to_numpy(), mask=np.isnan(columns[name]))
        for name in names
    }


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
