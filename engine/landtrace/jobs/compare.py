"""`compare`: which buildings are new, missing or changed against a register."""

import logging
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray
from rasterio.crs import CRS

from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.labels.open import is_vector
from landtrace.legend import LandClass
from landtrace.options import CompareOptions
from landtrace.raster.classes import strips
from landtrace.raster.source import Source, gdal_settings
from landtrace.register.changes import STATUSES, find_changes
from landtrace.style import polygon_style
from landtrace.vector.io.area import AreaOfInterest, Outline, area_files, outlines
from landtrace.vector.io.layers import VectorOutput, WrittenLayer
from landtrace.vector.io.read import Polygons, choose_layer, local_crs, read_coverage, read_polygons
from landtrace.vector.io.write import Layer, VectorFile, wkb_column

log = logging.getLogger(__name__)

BUILDINGS = ("building", "buildings")


@dataclass(frozen=True)
class Comparison:
    """What `compare` wrote, and how many buildings have each status."""

    layers: list[WrittenLayer]
    counts: dict[str, int]
    not_compared: int
    seconds: float

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        outside = f"; {self.not_compared:,} on record lie outside the area" * bool(
            self.not_compared
        )
        return f"{self.layers[0].path}: {counts}{outside}."


def compare(
    found: str | Path,
    register: str | Path,
    output: str | Path | list[VectorOutput],
    *,
    aoi: AreaOfInterest = None,
    coverage_of: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Comparison:
    """Write the layer `changes`: each building on record, and each found one that is not.

    `coverage_of` is the layer whose recorded coverage counts, if `found` is an edited copy of it.
    `options` are the fields of `CompareOptions`.
    """
    started, settings = time.monotonic(), CompareOptions(**options)
    target = output[0] if isinstance(output, list) else VectorOutput(Path(output), "changes")
    layers = [choose_layer(location, BUILDINGS) for location in (found, register)]
    # A GeoPackage takes the new layer beside those that it has, so it may hold an input too.
    protected = [
        path
        for path, layer in layers
        if not path.lower().endswith(".gpkg") or layer == target.layer
    ]
    with gdal_settings(), Staging([*protected, *area_files(aoi)]) as staging:
        mapped, recorded = (_buildings(location) for location in (found, register))
        if bool(mapped.crs) != bool(recorded.crs):
            raise InputError(f"Of {found} and {register}, only one has a CRS. Assign the other's.")
        crs = recorded.crs and CRS.from_user_input(recorded.crs)
        file = VectorFile(target.path, [target.layer], crs or None, staging)
        ids = _ids(recorded, settings.id_field)
        metres = local_crs(mapped if len(mapped.geometries) else recorded)
        area = _area(
            [
                *outlines(aoi),
                *filter(None, [read_coverage(*choose_layer(coverage_of or found, BUILDINGS))]),
            ],
            metres,
        )
        progress("Comparing", 0.2)
        sides = (side.to_crs(metres).geometries for side in (mapped, recorded))
        changes = find_changes(next(sides), next(sides), area, settings, progress)
        on_record = changes.register >= 0
        new = Polygons(mapped.name, mapped.geometries[changes.found[~on_record]], mapped.crs)
        geometries = np.empty(len(on_record), object)
        geometries[on_record] = recorded.geometries[changes.register[on_record]]
        geometries[~on_record] = new.to_crs(recorded.crs).geometries
        multi = bool((shapely.get_num_geometries(geometries) > 1).any())
        kind = "MultiPolygon" if multi else "Polygon"
        other = shapely.get_type_id(geometries) != shapely.GeometryType[kind.upper()]
        if other.any():
            parts, owners = shapely.get_parts(geometries[other], return_index=True)
            geometries[other] = shapely.multipolygons(parts, indices=owners) if multi else parts
        table = pa.table(
            {
                "status": pa.array(changes.status, pa.string()),
                "overlap": changes.overlap.round(3),
                "register_id": ids.take(pa.array(changes.register, mask=~on_record)),
                "confidence": _confidence(mapped).take(
                    pa.array(changes.found, mask=changes.found < 0)
                ),
                "area_m2": changes.area.round(1),
                "geom": wkb_column(geometries),
            }
        )
        classes = [LandClass(n, *entry) for n, entry in enumerate(STATUSES.items())]
        file.write(
            [
                Layer(
                    target.layer,
                    table.schema,
                    table.to_batches,
                    polygon_style(classes, "status"),
                    kind,
                )
            ]
        )
    counts = Counter(changes.status.tolist())
    return Comparison(
        [WrittenLayer(target.path, target.layer, classes, len(table))],
        {status: counts[status] for status in STATUSES},
        len(recorded.geometries) - int(on_record.sum()),
        round(time.monotonic() - started, 3),
    )


def _buildings(location: str | Path) -> Polygons:
    """A layer's polygons; of a layer of Landtrace's with all classes, only the buildings."""
    polygons = read_polygons(location, BUILDINGS)
    names = polygons.column("class")
    if names is None or polygons.column("shape") is None:
        return polygons
    kinds = {name: LandClass(0, str(name), "").is_a("building") for name in set(names.tolist())}
    return (
        polygons.only(np.array([kinds[name] for name in names], bool))
        if any(kinds.values())
        else polygons
    )


def _ids(register: Polygons, field: str | None) -> pa.Array:
    column = register.column(field or "id")
    if field and column is None:
        raise InputError(
            f"--id-field is {field}, but {register.name} has the fields"
            f" {', '.join(register.columns) or '(none)'}."
        )
    ids = pa.array(register.ids if column is None else column, from_pandas=True)
    return ids.cast(pa.string()) if pa.types.is_null(ids.type) else ids


def _confidence(found: Polygons) -> pa.Array:
    column = found.column("confidence")
    if column is None or column.dtype.kind != "f":
        return pa.nulls(len(found.geometries), pa.float64())
    return pa.array(column, pa.float64(), from_pandas=True)


def _area(limits: list[Outline], crs: str | None) -> shapely.Geometry | None:
    """The ground within all of the limits, or None if there are none."""
    if not limits:
        log.warning(
            "The found buildings record no coverage and there is no --aoi, so all of the register"
            " is compared."
        )
        return None
    areas = []
    for limit in limits:
        if not isinstance(limit, Polygons):
            limit = read_polygons(limit) if is_vector(limit) else _valid_part(limit)
        areas.append(shapely.union_all(limit.to_crs(crs).geometries))
    area = shapely.intersection_all(areas)
    if not area.area:
        raise InputError("The area of interest is empty, or outside the ground that was mapped.")
    return area


def _valid_part(raster: str | Path) -> Polygons:
    """Where a raster is not nodata."""
    from landtrace.vector.polygonise.block import TracedBlock

    codebook = np.array([255, *[0] * 255], np.uint8)
    with Source(raster) as source:
        grid, parts = source.grid(), []
        for box in strips(source):
            valid: NDArray[Any] = source.read_mask(1, box).view(np.uint8)
            parts.append(TracedBlock.of(valid, codebook, box).coverage)
    covered = shapely.transform(shapely.union_all(parts), grid.to_map)
    return Polygons(str(raster), np.array([covered]), grid.crs and grid.crs.to_wkt())
