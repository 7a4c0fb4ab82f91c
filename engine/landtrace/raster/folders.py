"""Finding the rasters that a folder or a tile index stands for."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from landtrace.core.resume import WORK_SUFFIX
from landtrace.errors import InputError

RASTER_SUFFIXES = {
    *(".tif", ".tiff", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".webp", ".ecw", ".sid"),
    *(".img", ".bil", ".bip", ".bsq", ".ntf", ".nitf"),
}
"""A file with one of these is meant to be a raster, so it is damaged if it does not open."""
OTHER_SUFFIXES = {
    *(".ovr", ".msk", ".aux", ".rrd", ".hdr", ".prj", ".wld", ".tfw", ".jgw", ".pgw", ".j2w"),
    *(".xml", ".json", ".csv", ".txt", ".xyz", ".pdf", ".html", ".kml", ".kmz", ".zip"),
    *(".geojson", ".shp", ".shx", ".dbf", ".cpg", ".qml", ".qgs", ".qgz"),
}
"""Sidecars and documents, some of which GDAL would open as rasters."""


def possible_rasters(folder: Path) -> Iterator[Path]:
    """The files in a folder and below it that may be rasters, in order of name."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from error

    walked = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        if here.resolve() in walked:  # through a link
            folders.clear()
            continue
        walked.add(here.resolve())
        folders[:] = sorted(n for n in folders if n[0] != "." and WORK_SUFFIX not in n)
        for name in sorted(names):
            if name[0] != "." and Path(name).suffix.lower() not in OTHER_SUFFIXES:
                yield here / name


def indexed_files(location: str) -> list[str]:
    """The files of a GDAL tile index (GTI). GDAL would read a missing one as black."""
    import pyogrio

    index = location.removeprefix("GTI:")
    folder = Path(index).parent
    layer = field = None
    if index.lower().endswith(".gti") and Path(index).is_file():
        settings = ElementTree.fromstring(Path(index).read_bytes())
        layer, field = settings.findtext("IndexLayer"), settings.findtext("LocationField")
        index = _located(settings.findtext("IndexDataset", ""), folder)
    about = pyogrio.read_info(index, layer or 0)
    field = field or (about["layer_metadata"] or {}).get("LOCATION_FIELD", "location")
    columns = pyogrio.raw.read(index, layer or 0, columns=[field], read_geometry=False)[3]
    files = [_located(name, folder) for column in columns for name in column if name]
    on_disk = (name for name in files if not name.startswith("/vsi") and ":" not in name[2:])
    if missing := [name for name in on_disk if not Path(name).exists()]:
        raise InputError(
            f"The tile index {location} lists {missing[0]}, which is missing ({len(missing)} of"
            f" {len(files)} files are). Put it back, or take it out of the index."
        )
    return files


def _located(name: str, folder: Path) -> str:
    return str(folder / name) if (folder / name).exists() else name
