"""Laying out several sheets on one grid."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from affine import Affine

from landtrace.errors import InputError, UnknownFormatError
from landtrace.options import ReadOptions
from landtrace.raster.classmap import MADE_BY
from landtrace.raster.folders import RASTER_SUFFIXES, possible_rasters
from landtrace.raster.grid import Box, Grid
from landtrace.raster.source import MAX_SIDE, Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MosaicSource:
    """One file of a mosaic. `box` is its place, and `to_sheet` maps the mosaic's pixels to its."""

    source: Source
    grid: Grid
    files: list[str]
    description: str
    bands: str
    box: Box
    to_sheet: Affine


def rasters_in(folder: Path) -> list[Path]:
    """A folder's raster files, in order of name."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in RASTER_SUFFIXES and not path.name.startswith(".")
    )


def lay_out(
    locations: Sequence[str | Path], options: ReadOptions
) -> tuple[Grid, list[MosaicSource]]:
    """The grid that holds all of the files and folders, at the finest sheet's pixel size."""
    sheets = list(_open_all(locations, options))
    if not sheets:
        raise InputError(
            f"There are no rasters in {', '.join(map(str, locations)) or 'the input'}."
        )
    first = sheets[0]
    if len(sheets) == 1:
        return first.grid, sheets
    if unplaced := [sheet.source.name for sheet in sheets if sheet.grid.transform.is_identity]:
        raise InputError(
            f"{unplaced[0]} is not georeferenced, so it has no place in a mosaic. If it is no"
            " sheet, move it out of the folder, or list the sheets."
        )
    for sheet in sheets:
        name = sheet.source.name
        for what, its, theirs in (
            ("CRS", sheet.grid.crs, first.grid.crs),
            ("bands", sheet.bands, first.bands),
        ):
            if its != theirs:
                raise InputError(
                    f"{name} has the {what} {its}, but {first.source.name} has {theirs}. The sheets"
                    " of a mosaic must agree: convert it, or leave it out and map it by itself."
                )
    finest = min(sheets, key=_pixel_area).grid
    boxes = [_place(sheet.source, sheet.grid, finest) for sheet in sheets]
    whole = Box.around(boxes)
    if max(whole.shape) > MAX_SIDE:
        raise InputError(f"The sheets span {max(whole.shape):,} pixels; the limit is {MAX_SIDE:,}.")
    grid = finest.cropped(whole)
    log.info("Reading %d sheets as one mosaic of %d by %d pixels.", len(sheets), *whole.shape[::-1])
    return grid, [
        replace(sheet, box=box.relative_to(whole), to_sheet=~sheet.grid.transform * grid.transform)
        for sheet, box in zip(sheets, boxes, strict=True)
    ]


def footprint(sheets: Sequence[MosaicSource]) -> shapely.Geometry:
    """The pixels that some sheet covers."""
    top, left, bottom, right = np.array([sheet.box for sheet in sheets]).T
    return shapely.union_all(shapely.box(left, top, right, bottom)).simplify(0)


def _open_all(locations: Sequence[str | Path], options: ReadOptions) -> Iterator[MosaicSource]:
    """Each file as a sheet by itself."""
    for location in locations:
        if Path(location).is_dir():
            yield from _sheets_in(Path(location), options)
        else:
            with Source(location) as source:
                yield _by_itself(source, options)


def _sheets_in(folder: Path, options: ReadOptions) -> list[MosaicSource]:
    """All imagery in a folder and below it, in any format. Finer sheets lie over coarser ones."""
    sheets, opened = [], set()
    for path in possible_rasters(folder):
        expected = path.suffix.lower() in RASTER_SUFFIXES
        try:
            with Source(path) as source:
                opened.add(path.resolve())
                placed = not source.dataset.transform.is_identity
                if MADE_BY not in source.dataset.tags() and (expected or placed):
                    sheets.append(_by_itself(source, options))
        except UnknownFormatError:
            if expected:
                raise
    # A virtual raster or an index of the folder's own files adds nothing to them.
    sheets = [
        sheet
        for sheet in sheets
        if Path(sheet.source.name).suffix.lower() in RASTER_SUFFIXES
        or not _only_shows(sheet, opened)
    ]
    return sorted(sheets, key=_pixel_area, reverse=True)


def _only_shows(sheet: MosaicSource, opened: set[Path]) -> bool:
    """Whether a sheet draws on other files among those `opened`, and on no rasters elsewhere."""
    drawn_on = {Path(file).resolve() for file in sheet.files[1:]}
    elsewhere = {path.suffix.lower() for path in drawn_on - opened}
    return bool(drawn_on & opened) and not elsewhere & RASTER_SUFFIXES


def _by_itself(source: Source, options: ReadOptions) -> MosaicSource:
    grid = source.grid(options.crs, options.pixel_size)
    bands = f"{source.dataset.count} of {source.dataset.dtypes[0]}"
    return MosaicSource(
        source, grid, source.files(), source.description(), bands, grid.box, Affine.identity()
    )


def _pixel_area(sheet: MosaicSource) -> float:
    """Rounded, so that noise in the last digits does not choose between sheets."""
    return float(f"{abs(sheet.grid.transform.determinant):.6g}")


def _place(source: Source, own: Grid, reference: Grid) -> Box:
    """The pixels of the reference grid whose centres lie in a sheet."""
    relative = ~reference.transform * own.transform
    if abs(relative.b) * own.height + abs(relative.d) * own.width > 0.5:
        raise InputError(
            f"{source.name} is rotated against the other sheets. Warp it to their grid."
        )
    xs, ys = zip(relative * (0, 0), relative * (own.width, own.height), strict=True)
    return Box(*(math.ceil(edge - 0.5) for edge in (min(ys), min(xs), max(ys), max(xs))))
