"""The change list as a layer: its fields, and the checksums that tie its rows to buildings."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from landtrace.legend import LandClass
from landtrace.register.changes import STATUSES, Changes
from landtrace.register.ranking import Ranking
from landtrace.register.shift import moved
from landtrace.style import DECISION, OLD_CHECK, OLD_OUTLINE, OUTDATED, OWN_CHECK, polygon_style
from landtrace.vector.io.read import Polygons
from landtrace.vector.io.stored import StoredLayer
from landtrace.vector.io.write import Layer, wkb_column
from landtrace.vector.outlines import Outlines

CLASSES = [LandClass(n, *entry) for n, entry in enumerate(STATUSES.items())]
SHIFT = ("shift_e_m", "shift_n_m")
OWN_FIELDS = (
    *("status", "score", DECISION, "reason", "register_id", "area_m2", "gained_m2", "lost_m2"),
    *("overlap", "confidence", OUTDATED, *SHIFT, OLD_OUTLINE, OLD_CHECK, OWN_CHECK),
)
_ATTRIBUTES_AT = OWN_FIELDS.index(OUTDATED)
_SHAPEFILE_NAME = 10
_SHAPEFILE_TEXT = 254
_GEOJSON_DECIMALS = 9


@dataclass(frozen=True)
class ChangeList:
    """A row of `fields` for each of the `shapes`, which lie where the photo shows them."""

    fields: pa.Table
    shapes: Polygons
    holds_edits: bool = False

    @classmethod
    def read(cls, stored: StoredLayer) -> "ChangeList":
        names = ["register_id" if n == "register_i" else n for n in stored.fields.column_names]
        return cls(stored.fields.rename_columns(names), stored.polygons())

    def values(self, name: str) -> list[Any]:
        """A field's values; all None if the user has deleted the field."""
        held = name in self.fields.column_names
        return self.fields[name].to_pylist() if held else [None] * len(self.shapes.geometries)

    def take(self, rows: NDArray[np.intp]) -> "ChangeList":
        shapes = Polygons(self.shapes.name, self.shapes.geometries[rows], self.shapes.crs)
        return replace(self, fields=self.fields.take(rows), shapes=shapes)

    def layer(self, name: str) -> Layer:
        geometries = self.shapes.geometries
        parts = shapely.get_num_geometries(geometries).astype(np.int64)
        multi = bool((parts > 1).any())
        solid = ~shapely.is_empty(geometries)
        outlines = Outlines.of(shapely.get_parts(geometries[solid]))
        wkb = wkb_column(outlines, parts[solid] if multi else None)
        table = self.fields.append_column(
            "geom", wkb.take(pa.array(solid.cumsum() - 1, mask=~solid))
        )
        return Layer(
            name,
            table.schema,
            table.to_batches,
            polygon_style(CLASSES, "status"),
            "MultiPolygon" if multi else "Polygon",
            ordered=True,
            holds_edits=self.holds_edits,
        )


@dataclass(frozen=True)
class Register:
    """The buildings on record, with a row of `attributes` and one of the `ids` each."""

    polygons: Polygons
    ids: pa.Array
    attributes: pa.Table


def proposed_outlines(
    changes: Changes, found: Polygons, in_metres: Polygons, crs: str | None
) -> Polygons:
    """Each row's proposal in `crs`. One that is a found building as it is keeps its coordinates."""
    shapes = changes.proposed.copy()
    matched = np.append(in_metres.geometries, shapely.Point())[changes.found]
    whole = shapely.equals_identical(shapes, matched)
    drawn = ~whole & ~shapely.is_empty(shapes)
    shapes[drawn] = Polygons(found.name, shapes[drawn], in_metres.crs).to_crs(crs).geometries
    originals = found.geometries[changes.found[whole]]
    shapes[whole] = Polygons(found.name, originals, found.crs).to_crs(crs).geometries
    return Polygons(found.name, shapes, crs)


def list_changes(
    changes: Changes,
    ranking: Ranking,
    proposed: Polygons,
    confidence: NDArray[np.float64],
    register: Register,
    shift: tuple[float, float],
    suffix: str,
) -> ChangeList:
    """The rows, best first, for a file with this `suffix` in the CRS of `proposed`."""
    crs = proposed.crs
    on_record = changes.register >= 0
    rows = pa.array(changes.register, mask=~on_record)
    listed = register.polygons.geometries[changes.register[on_record]]
    old = np.full(len(on_record), None)
    old[on_record] = (
        moved(Polygons(proposed.name, listed, register.polygons.crs), shift).to_crs(crs).geometries
    )
    redrawn = np.isin(ranking.status, ("new", "changed"))
    shapes = old.copy()
    shapes[redrawn] = proposed.geometries[redrawn]
    if suffix.endswith("json"):  # as they will be read back, for the checksum's sake
        shapes = shapely.transform(shapes, lambda points: points.round(_GEOJSON_DECIMALS))
    old[~redrawn] = None
    texts = shapely.to_wkt(old, rounding_precision=9)
    if suffix == ".shp":
        texts[[len(text or "") > _SHAPEFILE_TEXT for text in texts]] = None
    old_checks = np.full(len(on_record), None)
    old_checks[on_record] = checksums(listed)
    columns = [
        pa.array(ranking.status, pa.string()),
        ranking.score,
        pa.nulls(len(shapes), pa.string()),
        pa.array(ranking.reason, pa.string()),
        register.ids.take(rows),
        changes.area.round(1),
        ranking.gained.round(1),
        ranking.lost.round(1),
        changes.overlap.round(3),
        pa.array(confidence, from_pandas=True),
        np.zeros(len(shapes), np.int32),
        *(np.full(len(shapes), metres) for metres in shift),
        *(pa.array(values, pa.string()) for values in (texts, old_checks, checksums(shapes))),
    ]
    fields = pa.table(columns, names=OWN_FIELDS)
    names = attribute_names(register.attributes.schema, suffix)
    for place, (own, name) in enumerate(names.items(), _ATTRIBUTES_AT):
        field = register.attributes.field(own)
        kind = {k: v for k, v in (field.metadata or {}).items() if k.endswith(b"type")}
        listed_field = pa.field(name, field.type, metadata=kind)  # no defaults, and not unique
        fields = fields.add_column(place, listed_field, register.attributes[own].take(rows))
    return ChangeList(fields, Polygons(proposed.name, shapes, crs)).take(ranking.order)


def attribute_names(schema: pa.Schema, suffix: str) -> dict[str, str]:
    """The name in the change list of each of a register's fields that every format can hold."""
    limit = _SHAPEFILE_NAME if suffix == ".shp" else None
    reserved = [name[:limit] for name in (*OWN_FIELDS, "fid", "geom")]
    names: dict[str, str] = {}
    for field in schema:
        if not (pa.types.is_nested(field.type) or pa.types.is_binary(field.type)):
            name = f"reg_{field.name}" if field.name[:limit].casefold() in reserved else field.name
            names[field.name] = free_name(name, [*reserved, *names.values()], limit)
    return names


def free_name(name: str, taken: Collection[str], limit: int | None = None) -> str:
    """The name, cut to `limit` bytes, and numbered if it is taken in any letter case."""
    used = {other.casefold() for other in taken}
    endings = (f"_{number}" if number > 1 else "" for number in count(1))
    candidates = (
        name.encode()[: limit and limit - len(ending)].decode(errors="ignore") + ending
        for ending in endings
    )
    return next(candidate for candidate in candidates if candidate.casefold() not in used)


def checksums(shapes: NDArray[Any]) -> Sequence[str]:
    """Of each outline's corners, whichever way round and from whichever corner they are stored."""
    points = shapely.get_coordinates(shapely.normalize(shapes)) + 0.0
    ends = np.append(0, shapely.get_num_coordinates(shapes).cumsum()).tolist()
    return [hashlib.blake2b(points[a:b], digest_size=8).hexdigest() for a, b in pairwise(ends)]
