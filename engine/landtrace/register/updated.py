"""The updated register and its log, as layers."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.legend import LandClass, legend
from landtrace.register.change_list import ChangeList, attribute_names, free_name
from landtrace.register.update import ACTIONS, Step
from landtrace.style import polygon_style
from landtrace.vector.io.read import LOG_LAYER, Polygons
from landtrace.vector.io.stored import StoredLayer
from landtrace.vector.io.write import Layer

LOG_CLASSES = [LandClass(n, *entry) for n, entry in enumerate(ACTIONS.items())]
REGISTER_CLASSES = list(legend({1: "building"}))
_WKB_TYPES = {"Polygon": 3, "MultiPolygon": 6}


def updated_register(
    name: str, stored: StoredLayer, changes: ChangeList, steps: Sequence[Step], suffix: str
) -> Layer:
    """The stored rows with the steps taken. `suffix` is that of the change list's file."""
    wkb = stored.wkb.copy()
    for step in steps:
        if step.action == "reshaped" and step.row is not None:
            wkb[step.row] = _encoded(step.outline, stored.geometry_type, stored.wkb[step.row])
    removed = [step.row for step in steps if step.action == "removed"]
    kept = np.delete(np.arange(len(wkb)), np.array(removed, int))
    added = [step for step in steps if step.action == "added"]
    new_wkb = [_encoded(step.outline, stored.geometry_type, None) for step in added]
    geometries = [*wkb[kept], *new_wkb]
    taken = stored.fields.column_names
    id_name = free_name(stored.id_name or "fid", taken)
    geometry_name = free_name(stored.geometry_name or "geom", taken)
    ids = np.append(stored.ids[kept], _new_ids(stored, len(added)))
    table = pa.table({id_name: ids})
    typed = changes.take(np.array([step.change for step in added], int))
    listed_names = attribute_names(stored.fields.schema, suffix)
    for field in stored.fields.schema:
        old = stored.fields[field.name].take(kept)
        new = _typed_values(typed, listed_names.get(field.name, ""), field)
        table = table.append_column(field, pa.chunked_array([*old.chunks, new], field.type))
    table = table.append_column(geometry_name, pa.array(geometries, pa.large_binary()))
    return Layer(
        name,
        table.schema,
        table.to_batches,
        polygon_style(REGISTER_CLASSES, ""),
        _layer_type(stored.geometry_type, geometries),
        geometry_name=geometry_name,
        id_name=id_name,
    )


def update_log(
    stored: StoredLayer, register: Polygons, changes: ChangeList, steps: Sequence[Step]
) -> Layer:
    """A row for each step, with all that it took out of the register."""
    old = dict(zip(stored.rows_of(register.ids).tolist(), register.geometries, strict=True))
    new_ids = iter(_new_ids(stored, len(steps)).tolist())
    listed = changes.take(np.array([step.change for step in steps], int))
    rows = []
    for step, own_id, reason in zip(
        steps, listed.values("register_id"), listed.values("reason"), strict=True
    ):
        outline = old[step.row] if step.action == "removed" else step.outline
        row = {
            "action": step.action,
            "register_id": None if own_id is None else str(own_id),
            "note": step.note or reason,
            "geom": None if outline.is_empty else _encoded(outline, "MultiPolygon", None),
        }
        if step.action == "added":
            row["feature_id"] = next(new_ids)
        elif step.row is not None:
            values = {n: stored.fields[n][step.row].as_py() for n in stored.fields.column_names}
            row["feature_id"] = stored.ids[step.row]
            row["old_wkt"] = shapely.to_wkt(old[step.row], rounding_precision=-1)
            row["old_fields"] = json.dumps(values, default=str, ensure_ascii=False)
        rows.append(row)
    texts = dict.fromkeys(("register_id", "note", "old_wkt", "old_fields"), pa.string())
    schema = pa.schema(
        {"action": pa.string(), "feature_id": pa.int64(), **texts, "geom": pa.large_binary()}
    )
    table = pa.Table.from_pylist(rows, schema)
    style = polygon_style(LOG_CLASSES, "action")
    return Layer(LOG_LAYER, schema, table.to_batches, style, "MultiPolygon")


def _new_ids(stored: StoredLayer, count: int) -> NDArray[np.int64]:
    """They follow the highest there was, so that none is a removed building's."""
    ids: NDArray[np.int64] = stored.ids.max(initial=0) + 1 + np.arange(count)
    return ids


def _typed_values(added: ChangeList, name: str, field: pa.Field) -> pa.Array:
    """What the user has typed for the new buildings into one of the register's fields."""
    if name not in added.fields.column_names:
        return pa.nulls(len(added.shapes.geometries), field.type)
    values = added.fields[name].combine_chunks()
    try:
        return values.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"The field {name} of a new building in {added.shapes.name} does not fit the"
            f" register's: {error}. Correct it in the attribute table."
        ) from error


def _encoded(outline: shapely.Geometry, layer_type: str, old: bytes | None) -> bytes:
    """An outline as the layer stores them. With heights, it is level at the `old` one's mean."""
    parts = shapely.get_parts(outline)
    multi = layer_type.startswith("Multi") or len(parts) > 1
    outline = shapely.multipolygons(parts) if multi else parts[0]
    if layer_type.endswith(" Z"):
        before = shapely.from_wkb(old, on_invalid="fix") if _is_plain(old) else None
        heights = np.nan_to_num(shapely.get_coordinates(before, include_z=True)[:, 2])
        outline = shapely.force_3d(outline, heights.mean() if len(heights) else 0)
    wkb: bytes = shapely.to_wkb(outline, flavor="iso")
    return wkb


def _is_plain(wkb: bytes | None) -> bool:
    return wkb is not None and _type_of(wkb) in _WKB_TYPES.values()


def _type_of(wkb: bytes) -> int:
    """The WKB type, whatever its dimensions."""
    return int.from_bytes(wkb[1:5], "little" if wkb[0] else "big") % 2**16 % 1000


def _layer_type(declared: str, geometries: Sequence[Any]) -> str:
    """A Shapefile declares polygons and holds multipolygons too, which a GeoPackage may not."""
    held = {_type_of(wkb) for wkb in geometries if wkb}
    return declared if held <= {_WKB_TYPES.get(declared.removesuffix(" Z"))} else "Unknown"
