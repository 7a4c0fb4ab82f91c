"""Carrying a review's work over from an earlier change list to a new one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from landtrace.labels.review import words
from landtrace.register.change_list import OWN_FIELDS, ChangeList, checksums
from landtrace.register.changes import Indices
from landtrace.style import DECISION, OLD_CHECK, OUTDATED, OWN_CHECK
from landtrace.vector.io.read import Polygons

LEAST_IOU = 0.4
"""Two outlines that no checksum ties together are one building if they overlap this much."""


@dataclass(frozen=True)
class Carried:
    """The new list, how many rows in it are `decided`, and how many are `outdated`."""

    changes: ChangeList
    decided: int = 0
    outdated: int = 0


def carry_over(fresh: ChangeList, earlier: ChangeList) -> Carried:
    """The fresh list with the user's work in it, best first.

    A row that was decided or redrawn stays whole, since the decision is about that outline. It
    takes the place of the same change to the same building; a change of another kind is left to
    be decided. Other rows hand what was typed into them to their building's fresh row. Whatever
    has no such row stays at the end, as outdated.
    """
    earlier = _named_as(earlier, fresh)
    added = [name for name in earlier.fields.column_names if name not in fresh.fields.column_names]
    attributes = [name for name in fresh.fields.column_names if name not in OWN_FIELDS]
    unrecorded = words(earlier.values(OLD_CHECK)) == ""
    redrawn = words(earlier.values(OWN_CHECK)) != np.array(
        checksums(earlier.shapes.geometries), str
    )
    pinned = redrawn | _filled(earlier, [DECISION]) | (unrecorded & _filled(earlier, attributes))
    worked = np.flatnonzero(pinned | _filled(earlier, added))
    earlier = earlier.take(worked)
    pinned = pinned[worked]
    shapes = earlier.shapes.to_crs(fresh.shapes.crs)
    rows = _same_buildings(earlier, shapes, fresh)
    current = (rows >= 0) & pinned
    for name in ("status", OLD_CHECK):
        before = words(earlier.values(name))
        now = words([*fresh.values(name), None])[rows]
        current &= (before == now) | ((before == "") & (now == "new"))

    # Of several rows for one building, the fresh row takes what the first has typed in it.
    heirs = ~np.isin(rows, rows[current]) & (rows >= 0)
    donors = np.flatnonzero(heirs)[np.lexsort((pinned[heirs], rows[heirs]))]
    donors = donors[np.unique(rows[donors], return_index=True)[1]]
    source = np.full(fresh.fields.num_rows, -1)
    source[rows[donors]] = donors
    fields = fresh.fields
    for name in added:
        values = earlier.fields[name].take(pa.array(source, mask=source < 0))
        fields = fields.append_column(earlier.fields.field(name), values)
    notes = list(zip(rows.tolist(), *map(earlier.values, added), strict=True))
    safe = {repr(notes[row]) for row in (*donors, *np.flatnonzero(pinned))}
    stays = pinned | np.array([repr(note) not in safe for note in notes], bool)
    by_hand = words(earlier.values(OWN_CHECK)) == ""
    outdated = ~current & ~by_hand

    scores = np.append(fresh.fields["score"].to_numpy(), 0)
    kept = _with(earlier.fields, OUTDATED, pa.array(outdated, pa.bool_()).cast(pa.int32()))
    kept = _with(kept, "score", pa.array(np.where(current, scores[rows], 0.0)))
    left = np.setdiff1d(np.arange(fields.num_rows), rows[current])
    places = np.append(left, np.where(current, rows, fields.num_rows)[stays])
    geometries = np.append(fresh.shapes.geometries[left], shapes.geometries[stays])
    joined = ChangeList(
        _stacked(fields.take(left), kept.filter(pa.array(stays, pa.bool_()))),
        Polygons(fresh.shapes.name, geometries, fresh.shapes.crs),
        holds_edits=bool(len(worked) or added),
    )
    return Carried(
        joined.take(places.argsort(kind="stable")),
        int(_filled(earlier, [DECISION]).sum()),
        int((outdated & stays).sum()),
    )


def _named_as(earlier: ChangeList, fresh: ChangeList) -> ChangeList:
    """Most formats take names that differ only in letter case for one field."""
    known = {name.casefold(): name for name in fresh.fields.column_names}
    names = [known.get(name.casefold(), name) for name in earlier.fields.column_names]
    return ChangeList(earlier.fields.rename_columns(names), earlier.shapes)


def _filled(changes: ChangeList, names: Sequence[str]) -> NDArray[np.bool_]:
    """The rows that have a value in any of these fields."""
    filled = np.zeros(changes.fields.num_rows, bool)
    for name in names:
        filled |= np.array([value not in (None, "") for value in changes.values(name)], bool)
    return filled


def _same_buildings(earlier: ChangeList, shapes: Polygons, fresh: ChangeList) -> Indices:
    """For each earlier row, the fresh row of the same building, or -1."""
    rows = np.full(len(shapes.geometries), -1)
    if not len(rows):
        return rows
    own, other = shapely.STRtree(fresh.shapes.geometries).query(shapes.geometries, "intersects")
    pairs = (shapes.geometries[own], shapely.make_valid(fresh.shapes.geometries[other]))
    shared = shapely.area(shapely.intersection(*pairs))
    ious = shared / (shapely.area(pairs[0]) + shapely.area(pairs[1]) - shared)
    order = ious.argsort()
    order = order[ious[order] >= LEAST_IOU]
    rows[own[order]] = other[order]  # the largest overlap comes last, and stays

    by_check = defaultdict(list)
    for row, check in enumerate(fresh.values(OLD_CHECK)):
        by_check[check].append(row)
    ids = fresh.values("register_id")
    keys = zip(earlier.values(OLD_CHECK), earlier.values("register_id"), strict=True)
    for row, (check, own_id) in enumerate(keys):
        if check and (copies := by_check.get(check)):
            rows[row] = next((copy for copy in copies if ids[copy] == own_id), copies[0])
    return rows


def _with(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    others = [other for other in table.column_names if other != name]
    return table.select(others).append_column(name, values)


def _stacked(upper: pa.Table, lower: pa.Table) -> pa.Table:
    """Both tables' rows in the upper one's fields, as text where their types cannot agree."""
    fields = []
    columns = []
    for field in upper.schema:
        above = upper[field.name]
        below = pa.chunked_array([pa.nulls(lower.num_rows, field.type)])
        if field.name in lower.column_names:
            below = lower[field.name]
        try:
            below = below.cast(field.type)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            field = pa.field(field.name, pa.string())
            above = above.cast(field.type)
            below = below.cast(field.type)
        fields.append(field)
        columns.append(pa.chunked_array([*above.chunks, *below.chunks], field.type))
    return pa.table(columns, schema=pa.schema(fields))
