"""Labels as polygons, burnt by pixel centre."""

import os
import re
import reprlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.labels.base import Codes
from landtrace.labels.review import (
    as_corrected,
    buildings_of,
    decisions_of,
    is_change_list,
    non_buildings_of,
)
from landtrace.legend import BACKGROUND, NODATA, class_key, singular
from landtrace.options import AssessOptions, LabelOptions
from landtrace.raster.grid import Box, Grid
from landtrace.style import ACCEPT, REJECT
from landtrace.vector.io.area import burn, in_pixels, outline_of, pixels_of
from landtrace.vector.io.coverage import read_coverage
from landtrace.vector.io.read import (
    Polygons,
    choose_layer,
    polygon_layers,
    read_polygons,
    split_layer,
)

UNKNOWN = ""
"""The key of polygons whose class field is empty."""
_NEGATIVE = re.compile(
    r"(not|non?)[ _-]?(a[ _-])?(building|water)s?|not an? .+|false[ _-]positives?"
)

LabelFiles = str | Path | Sequence[str | Path] | Mapping[str, str | Path | Sequence[str | Path]]
"""One or more `[NAME=]FILE[:LAYER]`, or each class's name with its file or files."""


def label_specs(labels: LabelFiles) -> list[str]:
    """Labels in any of their forms as a list of `[NAME=]FILE[:LAYER]`."""
    if not isinstance(labels, Mapping):
        return _locations(labels)
    for name in labels:
        if not (isinstance(name, str) and re.fullmatch(r"[^=|]+", name.strip())):
            raise InputError(f"The labels have the class {name!r}; expected a name without = or |.")
    return [f"{name}={file}" for name, files in labels.items() for file in _locations(files)]


def _locations(files: object) -> list[str]:
    listed: list[Any] = list(files) if isinstance(files, list | tuple) else [files]
    if not all(isinstance(file, str | os.PathLike) for file in listed):
        raise InputError(
            f"The labels are {reprlib.repr(files)}; expected a file, a list of files, or a mapping"
            " from class to file."
        )
    return [os.fspath(file) for file in listed]


def split_name(spec: str | Path) -> tuple[str | None, str]:
    """The class and the location of `[NAME=]FILE[:LAYER]`."""
    text = str(spec)
    match = re.fullmatch(r"([^=|]+)=(.+)", text)
    named = match and not Path(split_layer(text)[0]).exists()
    return (class_key(match[1]), match[2]) if match and named else (None, text)


class VectorLabels:
    """From `specs` of the form `[NAME=]FILE[:LAYER]`. What no polygon covers is background.

    Without a name, the class is in the class field, or else it is the layer's name.
    `coverage` is the ground that Landtrace searched, and `searched` the classes, if it says so.

    Of a layer with a review's decisions, training gets the decided rows alone, as examples and
    counter-examples, and `reviewed` is True. An assessment gets the map as they correct it.
    """

    def __init__(self, specs: Sequence[str | Path], options: LabelOptions) -> None:
        self.name = ", ".join(split_name(spec)[1] for spec in specs)
        self.files = [split_layer(split_name(spec)[1])[0] for spec in specs]
        self.polygons: dict[str, list[Polygons]] = defaultdict(list)
        self.coverage: list[Polygons] = []
        self.searched: set[str] = set()
        self.has_class_field = False
        self.reviewed = False
        self._ids = {class_key(name): value for value, name in (options.classes or {}).items()}
        for spec in specs:
            name, location = split_name(spec)
            path, layer = split_layer(location)
            whole = name is None and layer is None and polygon_layers(path)
            for chosen in whole or [choose_layer(location, [name] if name else [])[1]]:
                polygons = read_polygons(f"{path}|layername={chosen}")
                polygons = replace(polygons, name=f"{path}:{chosen}")
                self._add_layer(name, polygons, path, chosen, options)
                coverage = read_coverage(path, chosen)
                if coverage and name is None:
                    self.searched |= {class_key(entry) for entry in coverage.classes}
                if coverage and len(specs) == 1 and not coverage.is_stale(polygons):
                    self.coverage.append(coverage.ground)
        for key in list(self.polygons):
            if (stem := singular(key, self.polygons)) != key:
                self.rename(key, stem)

    @property
    def classes(self) -> dict[str, int | None]:
        keys = sorted({BACKGROUND, *self.polygons} - {UNKNOWN})
        return {key: self._ids.get(key) for key in keys}

    @property
    def origins(self) -> dict[str, str]:
        return {key: ", ".join(p.name for p in parts) for key, parts in self.polygons.items()}

    def rename(self, old: str, new: str) -> None:
        self.polygons[new] += self.polygons.pop(old)
        self.searched.discard(old)

    def on(self, grid: Grid) -> "_Placed":
        return _Placed(self, grid)

    def close(self) -> None:
        pass

    def _add_layer(
        self, name: str | None, polygons: Polygons, path: str, layer: str, options: LabelOptions
    ) -> None:
        listed = is_change_list(polygons)
        name = name or ("building" if listed else None)
        decisions = decisions_of(polygons)
        if isinstance(options, AssessOptions):
            self._add(name, as_corrected(polygons), path, layer, options)
        elif (decisions != "").any():
            self.reviewed = True
            if listed:
                examples = buildings_of(polygons, decisions)
                counter_examples = non_buildings_of(polygons, decisions)
            else:
                examples = polygons.only(decisions == ACCEPT)
                counter_examples = polygons.only((decisions == REJECT) & ~_negatives(polygons))
            self._add(name, examples, path, layer, options)
            self.polygons[BACKGROUND].append(counter_examples)
        elif listed:
            raise InputError(
                f"{polygons.name} is a change list with no decisions, so it labels nothing. Accept"
                " or reject some of its changes first."
            )
        else:
            self._add(name, polygons, path, layer, options)

    def _add(
        self, name: str | None, polygons: Polygons, path: str, layer: str, options: LabelOptions
    ) -> None:
        column = None if name else polygons.column(options.class_field or "class")
        if name is None and options.class_field and column is None:
            raise InputError(
                f"--class-field is {options.class_field}, but {polygons.name} has the fields"
                f" {', '.join(polygons.columns) or '(none)'}."
            )
        if column is None or (
            not len(column) and path.lower().endswith(".gpkg") and layer != "polygons"
        ):
            negative = _negatives(polygons)
            self.polygons[_label_key(name or layer)].append(polygons.only(~negative))
            if negative.any():
                self.polygons[BACKGROUND].append(polygons.only(negative))
            return
        self.has_class_field = True
        keys = np.array([self._key(value, options.classes or {}) for value in column.tolist()])
        for key in np.unique(keys).tolist():
            self.polygons[key].append(polygons.only(keys == key))

    def _key(self, value: Any, names: Mapping[int, str]) -> str:
        if value is None or value != value:
            return UNKNOWN
        if not re.fullmatch(r"\s*\d+(\.0*)?\s*", str(value)):
            return _label_key(str(value))
        number = int(float(value))
        key = _label_key(
            names.get(number, f"class_{number}" if number and not names else BACKGROUND)
        )
        if key != BACKGROUND:
            self._ids.setdefault(key, number)
        return key


def _label_key(name: str) -> str:
    """A class's key; the background's for "not a building" and the like."""
    key = class_key(name)
    return BACKGROUND if _NEGATIVE.fullmatch(key) else key


def _negatives(polygons: Polygons) -> NDArray[np.bool_]:
    """The polygons that their class field marks as counter-examples."""
    column = polygons.column("class")
    if column is None:
        return np.zeros(len(polygons.geometries), bool)
    return np.array([_label_key(str(value)) == BACKGROUND for value in column.tolist()], bool)


class _Placed:
    def __init__(self, labels: VectorLabels, grid: Grid) -> None:
        def placed(parts: Sequence[Polygons]) -> NDArray[Any]:
            if grid.crs is None and any(part.crs for part in parts):
                raise InputError(
                    f"{parts[0].name} has a CRS and the raster has none. Give the"
                    " raster's with --crs."
                )
            return np.concatenate([in_pixels(part, grid) for part in parts])

        # Later classes cover earlier ones, so the order of rows never matters.
        order = sorted(labels.polygons, key=lambda k: (k in (BACKGROUND, UNKNOWN), k), reverse=True)
        self._trees = {key: shapely.STRtree(placed(labels.polygons[key])) for key in order}
        self._coverage = [placed([ground]) for ground in labels.coverage]
        found = [tree.geometries[tree.query(outline_of(grid.box))] for tree in self._trees.values()]
        self.box = Box(0, 0, 0, 0)
        if any(map(len, found)):
            around = shapely.box(*shapely.total_bounds(np.concatenate(found)))
            self.box = pixels_of(around).clipped(grid.box)

    def read(self, box: Box, codes: Codes) -> NDArray[np.uint8]:
        other = codes.get(BACKGROUND, NODATA)
        result = np.full(box.shape, other, np.uint8)
        for ground in self._coverage:  # polygons that were added beyond it still count
            result[~burn(ground, box)] = NODATA
        for key, tree in self._trees.items():
            if key == UNKNOWN or key in codes:
                inside = burn(tree.geometries[tree.query(outline_of(box))], box)
                np.copyto(result, codes.get(key, NODATA), where=inside)
        return result
