"""The ground on which a map and a register are compared. All geometries are in ground metres."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.labels.open import is_vector
from landtrace.raster.source import Source
from landtrace.register.change_list import ChangeList, checksums
from landtrace.register.changes import Changes
from landtrace.style import OLD_CHECK
from landtrace.vector.io.area import Outline, polygons_of
from landtrace.vector.io.coverage import Coverage
from landtrace.vector.io.read import Polygons
from landtrace.vector.polygonise.block import TracedBlock

log = logging.getLogger(__name__)

FAR_METRES = 1000
"""A register that comes no nearer than this to the mapped ground is not about that ground."""
SURROUNDINGS_METRES = 200
TELLING = 20
"""So many buildings that go wrong in the same way are no chance."""


def compared_ground(
    found: Polygons, register: Polygons, coverage: Coverage | None, limits: Sequence[Outline]
) -> shapely.Geometry | None:
    """What lies within the coverage and all of the limits.

    With neither, it is the found buildings' surroundings, or None for everywhere if there are none.
    """
    areas = [shapely.union_all(_polygons(limit).to_crs(found.crs).geometries) for limit in limits]
    if coverage and not coverage.is_stale(found):
        areas.append(_with_additions(coverage, found, register))
    elif coverage and not limits:
        raise InputError(
            f"{found.name} has buildings beyond the ground that Landtrace mapped for it, so it has"
            " been merged or replaced since. Give the ground to compare with --aoi."
        )
    if not areas and not len(found.geometries):
        return None
    if not areas:
        log.info(
            "The found buildings record no coverage and there is no --aoi, so the ground within"
            " %d m of their convex hull is compared.",
            SURROUNDINGS_METRES,
        )
        return _hull(found).buffer(SURROUNDINGS_METRES)
    area = shapely.intersection_all(areas)
    if not area.area:
        raise InputError("The area of interest is empty, or outside the ground that was mapped.")
    return area


def check_near(found: Polygons, register: Polygons, area: shapely.Geometry | None) -> None:
    """Refuse a register of another place, against which every building would be new."""
    if area is None or not len(register.geometries):
        return
    boxes = [shapely.box(*shapely.total_bounds(side)) for side in (area, register.geometries)]
    if (metres := shapely.distance(*boxes)) > FAR_METRES:
        raise InputError(
            f"{register.name} lies {metres / 1000:,.1f} km from the ground of {found.name}. Check"
            " that it is the right register, and the CRS of both."
        )


def check_matched(found: Polygons, register: Polygons, changes: Changes) -> None:
    """Refuse two well-filled layers with no building in common: one of them is shifted."""
    new = np.count_nonzero(changes.status == "new")
    missing = np.count_nonzero(changes.status == "missing")
    if min(new, missing) >= TELLING and new + missing == len(changes.status):
        raise InputError(
            f"None of the {new:,} buildings in {found.name} is among the {missing:,} of"
            f" {register.name}. Check the CRS of both."
        )


def check_uncropped(found: Polygons, register: Polygons, changes: Changes, deleted: int) -> None:
    """Refuse a layer that was cut down to part of its coverage, where the rest would be missing.

    It shows in that the `deleted` features are about as many as the missing buildings that lie
    clear of all that is left.
    """
    if 2 * deleted < TELLING:
        return
    missing = register.geometries[changes.register[changes.status == "missing"]]
    left = _hull(found)
    shapely.prepare(left)
    beyond = np.count_nonzero(~shapely.intersects(left, missing))
    if TELLING <= beyond <= 2 * deleted and 2 * beyond >= len(missing):
        raise InputError(
            f"{found.name} has lost {deleted:,} features since it was mapped, and {beyond:,}"
            " buildings on record lie clear of the rest, so it has been cut down to a part. Give"
            " the ground to compare with --aoi."
        )


def check_listed(changes: ChangeList, register: Polygons) -> None:
    """Refuse a register that has none of the many outlines that a change list was made from."""
    listed = set(changes.values(OLD_CHECK)) - {None, ""}
    if len(listed) >= TELLING and listed.isdisjoint(checksums(register.geometries)):
        raise InputError(
            f"{register.name} has none of the {len(listed):,} outlines that {changes.shapes.name}"
            " was compared with. Give that register, in the CRS that it had, or compare again."
        )


def _hull(polygons: Polygons) -> shapely.Geometry:
    return shapely.convex_hull(shapely.geometrycollections(polygons.geometries))


def _with_additions(coverage: Coverage, found: Polygons, register: Polygons) -> shapely.Geometry:
    """The coverage, with the buildings that were drawn beyond it and those on record there."""
    (ground,) = coverage.ground.to_crs(found.crs).geometries
    added = found.geometries[coverage.outside(found)]
    if not len(added):
        return ground
    beneath = shapely.STRtree(added).query(register.geometries, "intersects")[0]
    return shapely.union_all([ground, *added, *register.geometries[beneath]])


def _polygons(limit: Outline) -> Polygons:
    if isinstance(limit, Polygons) or is_vector(limit):
        return polygons_of(limit)
    return _valid_part(limit)


def _valid_part(raster: str | Path) -> Polygons:
    """Where a raster is not nodata."""
    codebook = np.zeros(256, np.uint8)
    codebook[0] = 255
    parts = []
    with Source(raster) as source:
        grid = source.grid()
        for box in source.scan():
            valid: NDArray[Any] = source.read_mask(1, box).view(np.uint8)
            parts.append(TracedBlock.of(valid, codebook, box).coverage)
    covered = shapely.transform(shapely.union_all(parts), grid.to_map)
    return Polygons(str(raster), np.array([covered]), grid.crs.to_wkt() if grid.crs else None)
