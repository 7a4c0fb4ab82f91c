"""The raster formats that the engine writes, as each QGIS asks for them."""

from types import ModuleType
from typing import Any

RASTER_EXTENSIONS = ["tif", "tiff"]


def raster_formats(core: ModuleType) -> list[Any]:
    """Drivers with extensions, for QGIS 4: tuples at first, then a class of `qgis.core`."""
    pairs = [("GTiff", extension) for extension in RASTER_EXTENSIONS]
    pair_class = getattr(core, "QgsProcessingFormatExtensionPair", None)
    return [pair_class(*pair) for pair in pairs] if pair_class else pairs
