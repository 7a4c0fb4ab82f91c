"""What the accuracy report says in words: its summary, its sources and its scale bars."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyproj

from landtrace.accuracy.matching import Map
from landtrace.labels.raster import RasterLabels
from landtrace.legend import BACKGROUND
from landtrace.raster.classmap import origin_of
from landtrace.raster.grid import Grid
from landtrace.raster.source import Source
from landtrace.vector.io.coverage import read_coverage
from landtrace.vector.io.read import split_layer

LONGEST_BAR = 0.3
"""As a share of the picture's width."""


@dataclass(frozen=True)
class ScaleBar:
    """`share` is its length over the picture's width."""

    label: str
    share: float


def scale_bar(grid: Grid) -> ScaleBar:
    """A bar of a round length on the ground, for a picture of the grid; in pixels with no CRS."""
    metres = grid.width * grid.ground_size[1]
    known = math.isfinite(metres) and metres > 0
    width = metres if known else grid.width
    longest = LONGEST_BAR * width
    unit = 10.0 ** math.floor(math.log10(longest))
    length = max((step * unit for step in (2, 5) if step * unit <= longest), default=unit)
    if not known:
        label = f"{length:g} pixels"
    elif length >= 1000:
        label = f"{length / 1000:g} km"
    else:
        label = f"{length:g} m"
    return ScaleBar(label, length / width)


def summary(classes: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """A few plain sentences for each class that has scores, from `Assessment.classes`."""
    return {
        name: " ".join([_area_sentence(name, row), *_object_sentences(row["objects"])])
        for name, row in classes.items()
        if name != BACKGROUND and row["iou"] is not None
    }


def _area_sentence(name: str, row: Mapping[str, Any]) -> str:
    if row["recall"] is None:
        return "The reference has none, so all that the map shows of it is false."
    if row["precision"] is None:
        return "The map shows none of what the reference has."
    return (
        f"The map finds {_percent(row['recall'])} of the reference's {name} area, and"
        f" {_percent(row['precision'])} of what it shows as {name} is right."
    )


def _object_sentences(objects: Mapping[str, Any] | None) -> Iterator[str]:
    if not (objects and objects["reference"] and objects["predicted"]):
        return
    found = round(objects["recall"] * objects["reference"])
    unmatched = round((1 - objects["precision"]) * objects["predicted"])
    others = f"{unmatched:,} more with no match in the reference" if unmatched else "no others"
    yield f"Counted one by one, it finds {found:,} of {objects['reference']:,}, and shows {others}."
    if objects["position_error_m"] is not None:
        yield f"Matched outlines lie {objects['position_error_m']:.2f} m apart on average."


def _percent(share: float) -> str:
    """Only all is 100%, and only nothing is 0%."""
    if 0.995 <= share < 1:
        return "over 99%"
    if 0 < share <= 0.005:
        return "under 1%"
    return f"{share:.0%}"


def recorded_origin(side: Map, key: str) -> str:
    """What Landtrace recorded with a map under `classmap.MODEL` or `classmap.IMAGERY`, if any."""
    if isinstance(side, RasterLabels):
        with Source(side.location) as source:
            return origin_of(source.dataset.tags()).get(key, "")
    layers = {split_layer(part.name) for parts in side.polygons.values() for part in parts}
    coverages = [read_coverage(path, layer) for path, layer in layers if layer]
    names = {coverage.origin.get(key, "") for coverage in coverages if coverage}
    return ", ".join(sorted(names - {""}))


def crs_names(side: Map) -> str:
    """Such as "WGS 84 / UTM zone 33N (EPSG:32633)"."""
    if isinstance(side, RasterLabels):
        systems = {side.grid.crs.to_wkt() if side.grid.crs else None}
    else:
        systems = {part.crs for parts in side.polygons.values() for part in parts}
    return ", ".join(sorted({_crs_name(crs) for crs in systems}))


def _crs_name(text: str | None) -> str:
    if not text:
        return "none"
    crs = pyproj.CRS(text)
    code = crs.to_authority()
    return f"{crs.name} ({':'.join(code)})" if code else crs.name
