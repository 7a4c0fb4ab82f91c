"""`compare`: which buildings are new, missing or changed against a register."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from rasterio.crs import CRS

from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.jobs.verb import verb
from landtrace.legend import LandClass
from landtrace.options import CompareOptions
from landtrace.raster.source import gdal_settings
from landtrace.register.buildings import BUILDINGS, confidences, read_buildings, register_ids
from landtrace.register.changes import STATUSES, Changes, find_changes
from landtrace.register.ground import check_matched, check_near, check_uncropped, compared_ground
from landtrace.style import polygon_style
from landtrace.vector.io.area import AreaOfInterest, area_files, outlines
from landtrace.vector.io.coverage import read_coverage
from landtrace.vector.io.layers import Destination, VectorOutput, WrittenLayer, plan_outputs
from landtrace.vector.io.read import Polygons, choose_layer, local_crs
from landtrace.vector.io.write import Layer, VectorFile, wkb_column
from landtrace.vector.outlines import Outlines

CLASSES = [LandClass(n, *entry) for n, entry in enumerate(STATUSES.items())]


@dataclass(frozen=True)
class Comparison:
    """What `compare` wrote, and how many buildings have each status."""

    layers: list[WrittenLayer]
    counts: dict[str, int]
    not_compared: int
    seconds: float

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        outside = ""
        if self.not_compared:
            outside = f"; {self.not_compared:,} on record lie outside the area"
        return f"{self.layers[0].path}: {counts}{outside}."


@verb(CompareOptions)
def compare(
    found: str | Path,
    register: str | Path,
    output: Destination,
    *,
    aoi: AreaOfInterest = None,
    coverage_of: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Comparison:
    """List the buildings that are new, missing or changed against a register.

    Args:
        found: The buildings that were mapped, as `FILE[:LAYER]`.
        register: The buildings on record, as `FILE[:LAYER]`.
        output: The file for the layer `changes`: `.gpkg`, `.fgb`, `.geojson` or `.shp`.
        aoi: The area to compare: a raster, a vector file as `FILE[:LAYER]`, or a shapely geometry
            or bounds (west, south, east, north) in the CRS of `found`.
        coverage_of: The layer whose recorded coverage counts, if `found` is a copy of it.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The layer that was written, and how many buildings have each status.

    Raises:
        InputError: The two are not of one place, a file or option cannot be used, or the output
            would replace your work.
        LandtraceError: The job failed, for instance on a full disk.

    Example:
        >>> import landtrace
        >>> truth = landtrace.demo("town").truth
        >>> _ = landtrace.vectorise(truth, "register.gpkg", classes={1: "building"})
        >>> result = landtrace.compare("town/polygons.gpkg", "register.gpkg", "changes.gpkg")
        >>> list(result.counts)
        ['new', 'missing', 'changed', 'unchanged']
    """
    started = time.monotonic()
    settings = CompareOptions(**options)
    target = _target(output)
    layers = [choose_layer(location, BUILDINGS) for location in (found, register)]
    # A GeoPackage takes the new layer beside those that it has, so it may hold an input too.
    protected = [
        path
        for path, layer in layers
        if not path.lower().endswith(".gpkg") or layer.casefold() == target.layer.casefold()
    ]
    with gdal_settings(), Staging([*protected, *area_files(aoi)], settings.overwrite) as staging:
        mapped = read_buildings(found)
        recorded = read_buildings(register)
        if bool(mapped.crs) != bool(recorded.crs):
            raise InputError(f"Of {found} and {register}, only one has a CRS. Assign the other's.")
        crs = CRS.from_user_input(recorded.crs) if recorded.crs else None
        file = VectorFile(target.path, [target.layer], crs, staging)
        ids = register_ids(recorded, settings.id_field)
        metres = local_crs(mapped if len(mapped.geometries) else recorded)
        sides = (mapped.to_crs(metres), recorded.to_crs(metres))
        coverage = read_coverage(*choose_layer(coverage_of or found, BUILDINGS))
        limits = outlines(aoi, mapped.crs)
        area = compared_ground(*sides, coverage, limits)
        check_near(*sides, area)
        progress("Comparing", 0.2)
        changes = find_changes(sides[0].geometries, sides[1].geometries, area, settings, progress)
        check_matched(*sides, changes)
        if coverage and not limits:
            left = pyogrio.read_info(*layers[0], force_feature_count=True)["features"]
            check_uncropped(*sides, changes, coverage.features - left)
        file.write([_layer(target.layer, changes, mapped, recorded, ids)])
    counts = Counter(changes.status.tolist())
    return Comparison(
        [WrittenLayer(target.path, target.layer, CLASSES, len(changes.status))],
        {status: counts[status] for status in STATUSES},
        len(recorded.geometries) - int(np.count_nonzero(changes.register >= 0)),
        round(time.monotonic() - started, 3),
    )


def _target(output: Destination) -> VectorOutput:
    if isinstance(output, str | Path):
        return VectorOutput(Path(output), "changes")
    planned = plan_outputs(output, CLASSES)
    if len(planned) != 1:
        raise InputError(f"output names {len(planned)} layers; the changes are one.")
    return next(iter(planned))


def _layer(
    name: str, changes: Changes, found: Polygons, register: Polygons, ids: pa.Array
) -> Layer:
    """The changes as features in the register's CRS."""
    on_record = changes.register >= 0
    new = Polygons(found.name, found.geometries[changes.found[~on_record]], found.crs)
    geometries = np.empty(len(on_record), object)
    geometries[on_record] = register.geometries[changes.register[on_record]]
    geometries[~on_record] = new.to_crs(register.crs).geometries
    parts = shapely.get_num_geometries(geometries).astype(np.int64)
    multi = bool((parts > 1).any())
    table = pa.table(
        {
            "status": pa.array(changes.status, pa.string()),
            "overlap": changes.overlap.round(3),
            "register_id": ids.take(pa.array(changes.register, mask=~on_record)),
            "confidence": confidences(found).take(pa.array(changes.found, mask=changes.found < 0)),
            "area_m2": changes.area.round(1),
            "geom": wkb_column(
                Outlines.of(shapely.get_parts(geometries)), parts if multi else None
            ),
        }
    )
    style = polygon_style(CLASSES, "status")
    return Layer(
        name, table.schema, table.to_batches, style, "MultiPolygon" if multi else "Polygon"
    )
