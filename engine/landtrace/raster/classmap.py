"""The names and colours of a class raster's values, and where it came from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from landtrace.legend import LandClass
from landtrace.raster.source import Source

MADE_BY = "LANDTRACE_VERSION"
CLASSES = "LANDTRACE_CLASSES"
MODEL_PIXEL_SIZE = "LANDTRACE_MODEL_PIXEL_SIZE"
MODEL = "LANDTRACE_MODEL"
IMAGERY = "LANDTRACE_INPUT"

# GDAL's field types (0 integer, 2 text) and usages.
_COLUMNS = {"Value": (0, 5), "Class": (2, 2), "R": (0, 6), "G": (0, 7), "B": (0, 8), "A": (0, 9)}


def classes_tag(classes: Sequence[LandClass]) -> dict[str, str]:
    """The classes as metadata inside the TIFF, which survives the loss of its sidecar."""
    return {CLASSES: json.dumps([asdict(entry) for entry in classes])}


def tagged_classes(source: Source) -> tuple[LandClass, ...] | None:
    """The classes of a raster that Landtrace wrote."""
    tag = source.dataset.tags().get(CLASSES)
    return tuple(LandClass(**entry) for entry in json.loads(tag)) if tag else None


def origin_of(tags: Mapping[str, str]) -> dict[str, str]:
    """Those of a map's tags that name its model and its imagery."""
    return {key: tags[key] for key in (MODEL, IMAGERY) if key in tags}


def write_attribute_table(raster: Path, classes: Sequence[LandClass]) -> None:
    """Add the table from which QGIS and ArcGIS make a legend of class names."""
    add = ElementTree.SubElement
    sidecar = raster.with_name(f"{raster.name}.aux.xml")
    # GDAL has just written this file if the CRS does not fit into a GeoTIFF's own tags.
    root = ElementTree.Element("PAMDataset")
    if sidecar.exists():
        root = ElementTree.fromstring(sidecar.read_bytes())
    band = add(root, "PAMRasterBand", band="1")
    table = add(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, (name, (kind, usage)) in enumerate(_COLUMNS.items()):
        column = add(table, "FieldDefn", index=str(index))
        for tag, text in (("Name", name), ("Type", kind), ("Usage", usage)):
            add(column, tag).text = str(text)
    for index, entry in enumerate(classes):
        row = add(table, "Row", index=str(index))
        for value in (entry.id, entry.name, *entry.rgb, 255):
            add(row, "F").text = str(value)
    sidecar.write_text(ElementTree.tostring(root, encoding="unicode"), "utf-8")
