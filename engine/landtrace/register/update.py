"""What each accepted change does to the register as it is now."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.labels.review import checked_decisions, words
from landtrace.register.change_list import SHIFT, ChangeList, checksums
from landtrace.register.changes import LEAST_OVERLAP, STATUSES
from landtrace.register.shift import moved
from landtrace.style import ACCEPT, DECISION, OLD_CHECK
from landtrace.vector.io.read import Polygons
from landtrace.vector.io.stored import StoredLayer

Action = Literal["added", "removed", "reshaped", "already done", "conflict"]
ACTIONS: dict[Action, str] = {
    "added": "#1a9641",
    "removed": "#2c7bb6",
    "reshaped": "#f39c12",
    "already done": "#7f8c8d",
    "conflict": "#d7191c",
}
"""Each action, with its colour."""
SAME_IOU = 0.99


@dataclass(frozen=True)
class Step:
    """`change` is a row of the list, and `row` one of the stored register's, if any.

    `outline` is the change's, moved onto the register and in its CRS.
    """

    change: int
    action: Action
    outline: shapely.Geometry
    row: int | None = None
    note: str | None = None


def plan_update(changes: ChangeList, register: Polygons, stored: StoredLayer) -> list[Step]:
    """A step for each accepted change. Removals come first, as they make room for the others."""
    decisions = checked_decisions(changes.shapes.name, changes.values(DECISION))
    status = words(changes.values("status"))
    accepted = np.flatnonzero((decisions == ACCEPT) & (status != "unchanged"))
    if unknown := sorted(set(status[accepted].tolist()) - {*STATUSES, ""}):
        raise InputError(
            f"{changes.shapes.name} has the status {unknown[0]!r}; expected"
            f" {', '.join(STATUSES)} or nothing. Correct it in the attribute table."
        )
    listed = changes.take(accepted)
    outlines = _on_register(changes, accepted).to_crs(register.crs).geometries
    planner = _Planner(register, stored)
    checks = listed.values(OLD_CHECK)
    ids = listed.values("register_id")
    kinds = status[accepted]
    for n in np.lexsort((kinds != "changed", kinds != "missing")):
        step = Step(int(accepted[n]), "conflict", outlines[n])
        if kinds[n] in ("missing", "changed"):
            planner.alter(step, kinds[n] == "missing", checks[n], ids[n])
        else:
            planner.add(step)
    return planner.steps


def _on_register(changes: ChangeList, rows: NDArray[np.intp]) -> Polygons:
    """These rows' outlines less the roofs' shift. One that was drawn by hand takes the usual."""
    shifts = np.array([changes.values(name) for name in SHIFT], float).T
    known = ~np.isnan(shifts).any(axis=1)
    shifts[~known] = np.median(shifts[known], axis=0) if known.any() else 0
    outlines = changes.take(rows).shapes
    solid = ~shapely.is_empty(outlines.geometries)
    outlines.geometries[solid] = moved(outlines.only(solid), -shifts[rows][solid]).geometries
    return outlines


class _Planner:
    """Takes the changes one by one, each against the register as the earlier ones leave it."""

    def __init__(self, register: Polygons, stored: StoredLayer) -> None:
        self.steps: list[Step] = []
        self._stored = stored
        self._shapes = register.geometries
        self._rows = stored.rows_of(register.ids)
        self._tree = shapely.STRtree(register.geometries)
        self._by_check = defaultdict(list)
        for index, check in enumerate(checksums(register.geometries)):
            self._by_check[check].append(index)
        self._altered: dict[int, Action] = {}
        self._drawn: list[shapely.Geometry] = []

    def alter(self, step: Step, remove: bool, check: str | None, own_id: object) -> None:
        """Remove or reshape the building whose outline has the checksum `check`."""
        copies = self._by_check.get(check or "", [])
        named = [index for index in copies if self._has_id(index, own_id)]
        free = [index for index in named or copies if index not in self._altered]
        if not copies:
            self._note_difference(step, remove)
        elif not free and not remove and self._altered[(named or copies)[0]] == "reshaped":
            self.add(step)  # the outline was split in two during the review
        elif not free:
            self._note(step, "conflict", "Another accepted change alters the same building.")
        elif not remove and step.outline.is_empty:
            self._note(step, "conflict", "The change has no outline.")
        else:
            action: Action = "removed" if remove else "reshaped"
            self._altered[free[0]] = action
            self._drawn += [] if remove else [step.outline]
            self.steps.append(replace(step, action=action, row=int(self._rows[free[0]])))

    def add(self, step: Step) -> None:
        if step.outline.is_empty:
            self._note(step, "conflict", "The change has no outline.")
        elif _has_same(step.outline, standing := self._standing(step.outline)):
            self._note(step, "already done", "The register has this outline.")
        elif _collides(step.outline, standing):
            self._note(step, "conflict", "The register now has a building here.")
        elif _collides(step.outline, np.array(self._drawn, object)):
            self._note(step, "conflict", "Another accepted change puts a building here.")
        else:
            self._drawn.append(step.outline)
            self.steps.append(replace(step, action="added"))

    def _note_difference(self, step: Step, remove: bool) -> None:
        """The outline that was decided on is no longer on record."""
        standing = self._standing(step.outline)
        if remove and not _collides(step.outline, standing):
            self._note(step, "already done", "The register has no building here any more.")
        elif not remove and _has_same(step.outline, standing):
            self._note(step, "already done", "The register has this outline.")
        else:
            self._note(
                step, "conflict", "The building was redrawn or deleted since the comparison."
            )

    def _note(self, step: Step, action: Action, note: str) -> None:
        self.steps.append(replace(step, action=action, note=note))

    def _standing(self, outline: shapely.Geometry) -> NDArray[Any]:
        near = [index for index in self._tree.query(outline) if index not in self._altered]
        return self._shapes[near]

    def _has_id(self, index: int, own_id: object) -> bool:
        """Tells copies of one outline apart. The id is a field's value, or else the feature id."""
        row = self._rows[index]
        values = [column[row].as_py() for column in self._stored.fields.columns]
        return own_id is not None and own_id in (*values, self._stored.ids[row])


def _collides(outline: shapely.Geometry, others: NDArray[Any]) -> bool:
    others = others[shapely.intersects(outline, others)]
    shared = shapely.area(shapely.intersection(outline, others))
    return bool((shared >= LEAST_OVERLAP * np.minimum(outline.area, shapely.area(others))).any())


def _has_same(outline: shapely.Geometry, others: NDArray[Any]) -> bool:
    shared = shapely.area(shapely.intersection(outline, others))
    return bool((shared >= SAME_IOU * (outline.area + shapely.area(others) - shared)).any())
