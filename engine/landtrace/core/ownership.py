"""Recognising the rasters, models and reports that Landtrace wrote, by what is in them."""

import hashlib
import math
import mmap
import re
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from safetensors import SafetensorError, safe_open

DRAWN = "drawn by Landtrace"
"""In the description of the demo's pictures."""

_CARD_KEY = "landtrace"
_COG_MARK = b"KNOWN_INCOMPATIBLE_EDITION=NO"
_FOOTER = b"<footer>Made by Landtrace "
_SEAL = b"<!-- sha256 "
_HEAD_BYTES = 4096
_FRAME_BYTES = 4


def is_own(path: Path) -> bool:
    """Whether Landtrace wrote this file, and it shows no sign of having been changed since."""
    try:
        return _RECOGNISERS.get(path.suffix.lower(), _is_report)(path)
    except (OSError, RasterioError, SafetensorError):
        return False


def sealed(page: bytes) -> bytes:
    """An HTML page with its checksum at the end, which shows any later edit."""
    return page + _SEAL + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_raster(path: Path) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        raster = rasterio.open(path)
    with raster:
        tags = raster.tags()
        if DRAWN in tags.get("TIFFTAG_IMAGEDESCRIPTION", ""):
            return True
        # Copies inherit the tags, but not the COG's layout.
        tagged = any(name.startswith("LANDTRACE_") for name in tags)
        return tagged and _COG_MARK in _head(path) and _tiles_intact(raster, path)


def _tiles_intact(raster: DatasetReader, path: Path) -> bool:
    """Whether the tiles still fill the file's end in order, each framed as a COG frames them.

    A tile's size comes before it, and after it a repeat of its last 4 bytes: Deflate's checksum.
    """
    height, width = raster.block_shapes[0]
    rows = range(math.ceil(raster.height / height))
    cols = range(math.ceil(raster.width / width))
    end = 0
    with path.open("rb", buffering=0) as file:
        for row, col in product(rows, cols):
            offset = int(raster.get_tag_item(f"BLOCK_OFFSET_{col}_{row}", "TIFF", 1) or 0)
            size = int(raster.get_tag_item(f"BLOCK_SIZE_{col}_{row}", "TIFF", 1) or 0)
            if not size:  # a sparse tile
                continue
            if end and offset != end + _FRAME_BYTES:
                return False
            end = file.seek(offset + size - _FRAME_BYTES) + 2 * _FRAME_BYTES
            if file.read(_FRAME_BYTES) != file.read(_FRAME_BYTES):
                return False
    return end == path.stat().st_size


def _is_model(path: Path) -> bool:
    with safe_open(path, "numpy") as file:
        return _CARD_KEY in (file.metadata() or {})


def _is_export(path: Path) -> bool:
    entry = b"\n\t" + _CARD_KEY.encode() + b"\x12"  # the key, as protobuf encodes a property
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(entry) >= 0


def _is_report(path: Path) -> bool:
    if not _head(path).startswith(b"<!doctype html>"):
        return False
    content = path.read_bytes()
    page, seal, _ = content.rpartition(_SEAL)
    return content == sealed(page) if seal else _FOOTER in content  # 0.1.0 did not seal them


def _is_training_log(path: Path) -> bool:
    if not path.name.endswith(".log.csv"):
        return False
    header, _, rows = path.read_bytes().partition(b"\n")
    columns = header.strip().split(b",")
    return b"step" in columns and re.fullmatch(rb"[-+.,\deinfa\s]*", rows) is not None


def _is_preview(path: Path) -> bool:
    return DRAWN.encode() in _head(path)


_RECOGNISERS: dict[str, Callable[[Path], bool]] = {
    ".tif": _is_raster,
    ".tiff": _is_raster,
    ".safetensors": _is_model,
    ".onnx": _is_export,
    ".csv": _is_training_log,
    ".png": _is_preview,
}
