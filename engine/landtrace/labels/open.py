"""Opening labels of either form."""

from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import LabelFiles, VectorLabels, label_specs, split_name
from landtrace.legend import NODATA
from landtrace.options import LabelOptions
from landtrace.raster.classes import ClassRaster
from landtrace.raster.grid import Grid
from landtrace.raster.source import Source
from landtrace.vector.io.read import layer_types
from landtrace.vector.io.write import DRIVERS


def is_vector(spec: str | Path) -> bool:
    location = split_name(spec)[1]
    return bool(layer_types(location)) or Path(location).suffix.lower() in DRIVERS


def open_labels(
    labels: LabelFiles, options: LabelOptions, beneath: Grid | None = None
) -> RasterLabels | VectorLabels:
    """One class raster, or any number of layers with polygons.

    A raster with no georeferencing lies pixel for pixel on the grid `beneath`.
    """
    specs = label_specs(labels)
    if all(map(is_vector, specs)):
        return VectorLabels(specs, options)
    name, location = split_name(next(spec for spec in specs if not is_vector(spec)))
    if len(specs) > 1:
        raise InputError(
            f"{location} is missing, or is not a vector file with polygons. Labels are one raster,"
            " or any number of polygon layers."
        )
    names = options.classes
    if name:  # a mask of one class
        found = RasterLabels(location, None)
        if len(found.classes) > 2:
            raise InputError(
                f"{location} has several classes. Name them with --classes, not {name}=."
            )
        names = {value: name for value in found.values if value}
    elif names and len(names) == 1 and NODATA not in names and _is_binary(location):
        raise InputError(
            f"{location} holds only 0 and 255, and 255 means unknown unless it is named. Name it,"
            f" as in --classes 255={next(iter(names.values()))}, or mark it as nodata."
        )
    return RasterLabels(location, names, beneath=beneath)


def _is_binary(location: str) -> bool:
    with Source(location) as source:
        return source.dataset.count == 1 and ClassRaster(source).values() == [0, NODATA]
