"""What a review's decisions say about the ground."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.style import ACCEPT, CHANGE_LIST_FIELDS, DECISION, OLD_OUTLINE, OUTDATED, REJECT
from landtrace.vector.io.read import Polygons, local_crs, repaired

LEAN_METRES = 2
"""So near to a building's right outline, its wrong one may still lie on the roof."""


def words(values: Iterable[object]) -> NDArray[np.str_]:
    """Values as they are compared: in lower case, with no stray spaces, and empty for NULL."""
    return np.array([v.strip().casefold() if isinstance(v, str) else "" for v in values], str)


def checked_decisions(name: str, values: Iterable[object]) -> NDArray[np.str_]:
    """Each row's decision. A mistyped one is refused, since it would count as none."""
    decisions = words(values)
    if others := sorted(set(decisions.tolist()) - {ACCEPT, REJECT, ""}):
        raise InputError(
            f"{name} has the {DECISION} {others[0]!r}; expected {ACCEPT}, {REJECT} or nothing."
            " Correct it in the attribute table."
        )
    return decisions


def is_change_list(polygons: Polygons) -> bool:
    return all(name in polygons.columns for name in CHANGE_LIST_FIELDS)


def decisions_of(polygons: Polygons) -> NDArray[np.str_]:
    """Each row's decision; all are empty if the layer has no such field, or one for other ends."""
    column = polygons.column(DECISION)
    if column is None or not (
        is_change_list(polygons) or np.isin(words(column), (ACCEPT, REJECT)).any()
    ):
        return np.full(len(polygons.geometries), "")
    return checked_decisions(polygons.name, column)


def as_corrected(polygons: Polygons) -> Polygons:
    """A layer as a map: what was found, less what a review has put right."""
    decisions = decisions_of(polygons)
    if not is_change_list(polygons):
        return polygons.only(decisions != REJECT)
    outdated = polygons.column(OUTDATED)
    current = True if outdated is None else np.ma.filled(outdated, 0) != 1
    return buildings_of(polygons, np.where((decisions == "") & current, ACCEPT, decisions))


def buildings_of(changes: Polygons, decisions: NDArray[np.str_]) -> Polygons:
    """The outlines that a change list's decisions confirm."""
    status = words(changes.columns["status"])
    confirmed = np.where(status == "missing", decisions == REJECT, decisions == ACCEPT)
    as_recorded = (status == "changed") & (decisions == REJECT)
    shapes = np.concatenate([changes.geometries[confirmed], _old(changes, as_recorded)])
    return Polygons(changes.name, shapes[shapely.area(shapes) > 0], changes.crs)


def non_buildings_of(changes: Polygons, decisions: NDArray[np.str_]) -> Polygons:
    """The ground on which a change list's decisions say that no building stands.

    To reject an `unchanged` row does not say what is wrong with it, so that marks nothing.
    """
    status = words(changes.columns["status"])
    false = np.isin(status, ("new", "")) & (decisions == REJECT)
    gone = (status == "missing") & (decisions == ACCEPT)
    changed = (status == "changed") & (decisions != "")
    accepted = decisions[changed] == ACCEPT
    proposed = changes.geometries[changed]
    old = _old(changes, changed)
    metres = local_crs(changes)
    right, wrong = (
        Polygons(changes.name, np.where(accepted, *sides), changes.crs).to_crs(metres)
        for sides in ((proposed, old), (old, proposed))
    )
    known = shapely.area(right.geometries) > 0
    reach = shapely.buffer(right.geometries, LEAN_METRES, join_style="mitre")
    rest = shapely.difference(wrong.geometries, reach)[known]
    parts = replace(wrong, geometries=rest[shapely.area(rest) > 0]).to_crs(changes.crs)
    shapes = np.concatenate([changes.geometries[false | gone], parts.geometries])
    return Polygons(changes.name, shapes, changes.crs)


def _old(changes: Polygons, rows: NDArray[np.bool_]) -> NDArray[Any]:
    """The outlines on record of these rows; empty where the format had no room for one."""
    column = changes.column(OLD_OUTLINE)
    texts = np.full(rows.sum(), None) if column is None else column[rows].astype(object)
    shapes = shapely.from_wkt(texts, on_invalid="ignore")
    shapes[shapely.is_missing(shapes)] = shapely.Polygon()
    return repaired(shapes)
