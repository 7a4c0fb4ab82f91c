"""`compare`: which buildings are new, missing or changed against a register."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
from rasterio.crs import CRS

from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.jobs.verb import verb
from landtrace.labels.review import as_corrected
from landtrace.options import CompareOptions
from landtrace.raster.source import gdal_settings
from landtrace.register.buildings import BUILDINGS, confidences, read_buildings, register_ids
from landtrace.register.carry import Carried, carry_over
from landtrace.register.change_list import (
    CLASSES,
    ChangeList,
    Register,
    list_changes,
    proposed_outlines,
)
from landtrace.register.changes import STATUSES, find_changes
from landtrace.register.ground import check_matched, check_near, check_uncropped, compared_ground
from landtrace.register.ranking import rank
from landtrace.register.report import write_change_report
from landtrace.register.shift import common_shift, described, moved
from landtrace.style import CHANGE_LIST_FIELDS
from landtrace.vector.io.area import AreaOfInterest, area_files, outlines
from landtrace.vector.io.coverage import read_coverage
from landtrace.vector.io.layers import Destination, VectorOutput, WrittenLayer, plan_outputs
from landtrace.vector.io.read import choose_layer, local_crs
from landtrace.vector.io.revise import RevisedFile
from landtrace.vector.io.stored import StoredLayer, read_stored
from landtrace.vector.io.write import DRIVERS, Layer


@dataclass(frozen=True)
class Comparison:
    """What `compare` wrote, and how many buildings have each status.

    `shift` is how many metres east and north of the register the roofs lie. Of an earlier list,
    `decided` rows were carried over, and `outdated` ones kept although they no longer arise.
    """

    layers: list[WrittenLayer]
    counts: dict[str, int]
    not_compared: int
    seconds: float
    shift: tuple[float, float]
    decided: int
    outdated: int
    report: Path | None

    def summary(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items())
        outside = ""
        if self.not_compared:
            outside = f"; {self.not_compared:,} on record lie outside the area"
        lines = [f"{self.layers[0].path}: {counts}{outside}."]
        if any(self.shift):
            lines.append(f"Allowed for roofs that lie {described(self.shift)} of the register.")
        if self.decided or self.outdated:
            lines.append(
                f"Decisions carried over: {self.decided:,}. Rows kept that no longer arise:"
                f" {self.outdated:,}."
            )
        if self.report:
            lines.append(f"Report: {self.report}")
        return "\n".join(lines)


@verb(CompareOptions)
def compare(
    found: str | Path,
    register: str | Path,
    output: Destination,
    *,
    aoi: AreaOfInterest = None,
    probabilities: str | Path | None = None,
    report: str | Path | None = None,
    imagery: str | Path | None = None,
    coverage_of: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Comparison:
    """List the buildings that are new, missing or changed against a register, best first.

    If the output holds a change list already, its decisions, added fields and edited outlines
    are carried over.

    Args:
        found: The buildings that were mapped, as `FILE[:LAYER]`.
        register: The buildings on record, as `FILE[:LAYER]`.
        output: The file for the layer `changes`: `.gpkg`, `.fgb`, `.geojson` or `.shp`.
        aoi: The area to compare: a raster, a vector file as `FILE[:LAYER]`, or a shapely geometry
            or bounds (west, south, east, north) in the CRS of `found`.
        probabilities: The probabilities that were mapped with `found`, as evidence for the scores.
        report: An HTML page to write, with the counts and pictures of the leading changes.
        imagery: The photo, for the report's pictures.
        coverage_of: The layer whose recorded coverage counts, if `found` is a copy of it.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The layer that was written, how many buildings have each status, and the roofs' shift.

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
    if report and Path(report).suffix.lower() in DRIVERS:
        raise InputError(f"The report {report} is a web page. End its name in .html.")
    if imagery and not report:
        raise InputError("--imagery is for the report's pictures. Give --report too.")
    layers = [choose_layer(location, BUILDINGS) for location in (found, register)]
    # A GeoPackage takes the new layer beside those that it has, so it may hold an input too.
    protected = [
        path
        for path, layer in layers
        if not path.lower().endswith(".gpkg") or layer.casefold() == target.layer.casefold()
    ]
    inputs = [*protected, *area_files(aoi), *filter(None, (probabilities, imagery))]
    with gdal_settings(), Staging(inputs, settings.overwrite) as staging:
        mapped = as_corrected(read_buildings(found))
        recorded = _read_register(register, settings.id_field)
        own_crs = recorded.polygons.crs
        if bool(mapped.crs) != bool(own_crs):
            raise InputError(f"Of {found} and {register}, only one has a CRS. Assign the other's.")
        suffix = target.path.suffix.lower()
        list_crs = "EPSG:4326" if own_crs and DRIVERS.get(suffix) == "GeoJSON" else own_crs
        crs = CRS.from_user_input(list_crs) if list_crs else None
        file = RevisedFile(target.path, target.layer, crs, staging, CHANGE_LIST_FIELDS)
        page = staging.draft(report) if report else None

        metres = local_crs(mapped if len(mapped.geometries) else recorded.polygons)
        roofs = mapped.to_crs(metres)
        footprints = recorded.polygons.to_crs(metres)
        shift = common_shift(roofs.geometries, footprints.geometries)
        footprints = moved(footprints, shift)
        coverage = read_coverage(*choose_layer(coverage_of or found, BUILDINGS))
        limits = outlines(aoi, mapped.crs)
        area = compared_ground(roofs, footprints, coverage, limits)
        check_near(roofs, footprints, area)
        progress("Comparing", 0.2)
        changes = find_changes(roofs.geometries, footprints.geometries, area, settings, progress)
        check_matched(roofs, footprints, changes)
        if coverage and not limits:
            left = pyogrio.read_info(*layers[0], force_feature_count=True)["features"]
            check_uncropped(roofs, footprints, changes, coverage.features - left)

        confidence = np.append(confidences(mapped), np.nan)[changes.found]
        least_area = max(settings.min_area, coverage.min_area if coverage else 0)
        ranking = rank(changes, roofs, footprints, confidence, probabilities, least_area)
        proposed = proposed_outlines(changes, mapped, roofs, list_crs)
        fresh = list_changes(changes, ranking, proposed, confidence, recorded, shift, suffix)
        if page:
            facts = _facts(layers[0][0], layers[1][0], shift, settings)
            ids = recorded.ids.to_pylist()
            write_change_report(page, changes, ranking, footprints, ids, imagery, facts)
        carried = Carried(fresh)

        def revision(earlier: StoredLayer | None) -> Layer:
            nonlocal carried
            carried = carry_over(fresh, ChangeList.read(earlier)) if earlier else Carried(fresh)
            return carried.changes.layer(target.layer)

        file.revise(revision)
    counts = Counter(ranking.status.tolist())
    return Comparison(
        [WrittenLayer(target.path, target.layer, CLASSES, carried.changes.fields.num_rows)],
        {status: counts[status] for status in STATUSES},
        len(footprints.geometries) - int(np.count_nonzero(changes.register >= 0)),
        round(time.monotonic() - started, 3),
        shift,
        carried.decided,
        carried.outdated,
        Path(report) if report else None,
    )


def _target(output: Destination) -> VectorOutput:
    if isinstance(output, str | Path):
        return VectorOutput(Path(output), "changes")
    planned = plan_outputs(output, CLASSES)
    if len(planned) != 1:
        raise InputError(f"output names {len(planned)} layers; the changes are one.")
    return next(iter(planned))


def _read_register(location: str | Path, id_field: str | None) -> Register:
    polygons = read_buildings(location)
    stored = read_stored(*choose_layer(location, BUILDINGS))
    attributes = stored.fields.take(stored.rows_of(polygons.ids))
    return Register(polygons, register_ids(polygons, id_field), attributes)


def _facts(
    found: str, register: str, shift: tuple[float, float], options: CompareOptions
) -> dict[str, str]:
    """File names only: the page is for a client, who need not see the analyst's folders."""
    return {
        "Found buildings": Path(found).name,
        "Register": Path(register).name,
        "Roofs lie": f"{described(shift)} of the register" if any(shift) else "",
        "Smallest change": f"{options.min_area:g} m²",
        "Roof lean tolerated": f"{options.tolerance:g} m",
    }
