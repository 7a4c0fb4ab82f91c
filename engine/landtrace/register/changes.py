"""Matching found buildings to a register. All lengths are ground metres."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.core.progress import Progress
from landtrace.options import CompareOptions
from landtrace.register.duplicates import first_copies
from landtrace.register.proposals import clear_of, patched, united
from landtrace.vector.io.read import repaired
from landtrace.vector.parallel import in_parts, shared_areas

STATUSES = {"new": "#d7191c", "missing": "#2c7bb6", "changed": "#f39c12", "unchanged": "#7f8c8d"}
"""Each status, with its colour."""

LEAST_OVERLAP = 0.35
"""Two shapes are one building if they share this much of the smaller."""
LEAST_CHANGE = 0.15
"""What a building must gain or lose, beyond the tolerance, to have changed."""
LEAST_GROWTH = 1.6
"""Or the ratio of its areas, which shows a change all round that the tolerance would hide."""
LEAST_INSIDE = 0.9
"""How much of a building must lie in the area for it to be called missing."""

Shapes = NDArray[Any]
Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Changes:
    """One row a building. `register` and `found` index the two sides, or are -1.

    `overlap` is the share of the row's building that the other side covers. `proposed` is the
    outline of a new or changed building, and empty for the others.
    """

    status: NDArray[Any]
    register: Indices
    found: Indices
    overlap: Floats
    area: Floats
    proposed: Shapes


def find_changes(
    found: Shapes,
    register: Shapes,
    area: shapely.Geometry | None,
    options: CompareOptions,
    progress: Progress,
) -> Changes:
    """A row for each building on record within `area`, and for each new one.

    A building that is on record twice is compared once, and both rows get the result.
    """
    distinct_found = np.unique(first_copies(found))
    distinct, copy_of = np.unique(first_copies(register), return_inverse=True)
    changes = _compare(found[distinct_found], register[distinct], area, options, progress)
    on_record = changes.register >= 0
    row_of = np.full(len(distinct), -1)
    row_of[changes.register[on_record]] = np.flatnonzero(on_record)
    listed = np.flatnonzero(row_of[copy_of] >= 0)
    new_rows = np.flatnonzero(~on_record)
    rows = np.concatenate([row_of[copy_of[listed]], new_rows])
    return Changes(
        changes.status[rows],
        np.concatenate([listed, changes.register[new_rows]]),
        np.append(distinct_found, -1)[changes.found[rows]],
        changes.overlap[rows],
        np.concatenate([shapely.area(register[listed]), changes.area[new_rows]]),
        changes.proposed[rows],
    )


def _compare(
    found: Shapes,
    register: Shapes,
    area: shapely.Geometry | None,
    options: CompareOptions,
    progress: Progress,
) -> Changes:
    """`f` and `r` index the found and the recorded building of each pair of neighbours."""
    uncut_found = found
    uncut_register = register
    whole_found, whole_register = shapely.area(found), shapely.area(register)
    found, register = _within(found, area), _within(register, area)
    found_area, register_area = shapely.area(found), shapely.area(register)
    f, r = _pairs(found, register, options.tolerance + 1e-6)
    shared = shared_areas(found[f], register[r])
    progress("Comparing", 0.5)

    # A shed may lean off its footprint altogether, but is then as large and close by.
    smaller, larger = np.sort([found_area[f], register_area[r]], axis=0)
    same = shared >= LEAST_OVERLAP * smaller
    alike = ~same & (2 * smaller >= larger)
    apart = in_parts(_between_centres, found[f[alike]], register[r[alike]])
    same[alike] = apart <= 1.25 * options.tolerance
    covered = np.bincount(r, shared, len(register)) / np.maximum(register_area, 1e-9)
    explained = np.bincount(f, shared, len(found)) / np.maximum(found_area, 1e-9)
    # One roof may also lie across several footprints, or several roofs on one, each only in part.
    same |= (shared > 0) & (shared == _most(r, shared, len(register))[r]) & (covered[r] >= 0.5)
    match = np.full(len(register), -1)
    order = np.flatnonzero(same)[np.argsort(shared[same], kind="stable")]
    match[r[order]] = f[order]  # the largest overlap comes last, and stays
    is_known = np.isin(np.arange(len(found)), f[same]) | (explained >= 0.5)

    least = np.maximum(options.min_area, LEAST_CHANGE * register_area)
    doubtful = (match >= 0) & ((1 - covered) * register_area >= least)
    most = np.argsort(-shared, kind="stable")
    lost = _beyond(register, found, (r[most], f[most]), doubtful, least, options.tolerance)
    changed = shapely.area(lost) >= least
    lost[~changed] = shapely.Polygon()
    progress("Comparing", 0.7)
    doubtful = is_known & ((1 - explained) * found_area >= options.min_area)
    sizes = np.full(len(found), options.min_area)
    gained = _beyond(found, register, (f[most], r[most]), doubtful, sizes, options.tolerance)
    gains, owners = shapely.get_parts(gained, return_index=True)
    large = shapely.area(gains) >= options.min_area
    gains = gains[large]
    standing = np.flatnonzero(match[r] >= 0)
    gain, pair = _equal(owners[large], f[standing])
    to = r[standing[pair]]
    is_own = same[standing[pair]]
    # A gain is as far as the tolerance from every building that it borders, so ties are the rule.
    gaps = in_parts(shapely.distance, gains[gain], register[to]).round(3)
    order = np.lexsort((in_parts(_to_centre, register[to], gains[gain]), ~is_own, gaps, gain))
    best = order[np.unique(gain[order], return_index=True)[1]]
    changed |= np.bincount(to[best], shapely.area(gains[gain[best]]), len(register)) >= least
    alone = (
        same
        & (np.bincount(f[same], minlength=len(found))[f] == 1)
        & (np.bincount(r[same], minlength=len(register))[r] == 1)
    )
    resized = (larger >= LEAST_GROWTH * smaller) & (larger - smaller >= 2 * options.min_area)
    changed[r[alone & resized]] = True
    progress("Comparing", 0.9)

    inside = register_area / whole_register
    listed = np.flatnonzero(inside >= np.where(match >= 0, 0.5, LEAST_INSIDE))
    status = np.select([match < 0, changed], ["missing", "changed"], "unchanged")[listed]
    new = np.flatnonzero(
        ~is_known & (whole_found >= options.min_area) & (found_area >= 0.5 * whole_found)
    )
    changed &= match >= 0
    # A changed building's roofs are those that match it, and those that its gains are parts of.
    roof = np.append(f[same], owners[large][gain[best]])
    under = np.append(r[same], to[best])
    roof, under = np.unique(np.stack([roof, under])[:, changed[under]], axis=1)
    proposed = united(uncut_found[roof], under, len(register))
    elsewhere = np.bincount(f[same], minlength=len(found))[roof] > np.isin(
        roof * len(register) + under, f[same] * len(register) + r[same]
    )
    partly = changed & ((np.bincount(under, elsewhere, len(register)) > 0) | (inside < 0.99))
    own_gains = united(gains[gain[best]], to[best], len(register))[partly]
    differences = shapely.union(repaired(own_gains), repaired(lost[partly]))
    proposed[partly] = patched(
        uncut_register[partly], proposed[partly], differences, options.tolerance
    )
    neighbours = np.where(match >= 0, uncut_register, shapely.Polygon())
    outlines = np.append(proposed[listed], uncut_found[new])
    return Changes(
        np.concatenate([status, np.full(len(new), "new")]),
        np.concatenate([listed, np.full(len(new), -1)]),
        np.concatenate([match[listed], new]),
        np.concatenate([covered[listed], explained[new]]).clip(0, 1),
        np.concatenate([whole_register[listed], whole_found[new]]),
        clear_of(outlines, np.append(listed, np.full(len(new), -1)), neighbours),
    )


def _pairs(found: Shapes, register: Shapes, distance: float) -> Indices:
    """The indices of the shapes within `distance` of each other, in the order of `found`."""
    tree = shapely.STRtree(register)

    def near(rows: Indices) -> Indices:
        own, other = tree.query(found[rows], "dwithin", distance)
        return np.stack([rows[own], other])

    return in_parts(near, np.arange(len(found)))


def _between_centres(these: Shapes, those: Shapes) -> Floats:
    return _to_centre(shapely.centroid(these), those)


def _to_centre(these: Shapes, those: Shapes) -> Floats:
    distances: Floats = shapely.distance(these, shapely.centroid(those))
    return distances


def _equal(values: Indices, ascending: Indices) -> tuple[Indices, Indices]:
    """Every pair of indices at which the two hold the same value."""
    firsts, ends = (ascending.searchsorted(values, side) for side in ("left", "right"))
    own = np.arange(len(values)).repeat(ends - firsts)
    return own, firsts[own] + np.arange(len(own)) - own.searchsorted(own)


def _most(owners: Indices, values: Floats, count: int) -> Floats:
    most = np.zeros(count)
    np.maximum.at(most, owners, values)
    return most


def _within(shapes: Shapes, area: shapely.Geometry | None) -> Shapes:
    if area is None:
        return shapes
    shapely.prepare(area)
    clipped = np.where(shapely.intersects(area, shapes), shapes, shapely.Polygon())
    crossing = ~shapely.is_empty(clipped) & ~shapely.covers(area, clipped)
    clipped[crossing] = shapely.intersection(clipped[crossing], area)
    return clipped


def _beyond(
    shapes: Shapes,
    others: Shapes,
    pairs: tuple[Indices, Indices],
    wanted: NDArray[np.bool_],
    least: Floats,
    tolerance: float,
) -> Shapes:
    """Of each `wanted` shape, what is farther than `tolerance` from the others that it is
    paired with; or any part of it that holds that and is smaller than its `least`.
    """

    def without(shapes: Shapes, others: Shapes) -> Shapes:
        reach = shapely.buffer(others, tolerance, join_style="mitre", mitre_limit=1.5)
        rest: Shapes = shapely.difference(shapes, reach)
        return rest

    own, other = (side[wanted[pairs[0]]] for side in pairs)
    rest = np.where(wanted, shapes, shapely.Polygon())
    while len(own):  # each round takes one neighbour from every shape
        _, first = np.unique(own, return_index=True)
        rest[own[first]] = in_parts(without, rest[own[first]], others[other[first]])
        left = shapely.area(rest[own]) >= np.maximum(least[own], 1e-12)
        left[first] = False
        own, other = own[left], other[left]
    return rest
