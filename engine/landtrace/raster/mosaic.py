"""Several sheets as one raster, with context across their edges."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.options import ReadOptions
from landtrace.raster.classmap import MADE_BY
from landtrace.raster.collar import Mask
from landtrace.raster.grid import Box, Grid
from landtrace.raster.imagery import Imagery, common_range
from landtrace.raster.source import MAX_SIDE, Source

log = logging.getLogger(__name__)

RASTER_SUFFIXES = (
    ".tif",
    ".tiff",
    ".jp2",
    ".jpg",
    ".jpeg",
    ".png",
    ".img",
    ".webp",
    ".ecw",
    ".sid",
)
SHEETS_SAMPLED = 16
SHEETS_REMEMBERED = 64


@dataclass(frozen=True)
class Sheet:
    """One file of a mosaic. `box` is its place, and `to_sheet` maps the mosaic's pixels to its."""

    source: Source
    grid: Grid
    files: list[str]
    description: str
    box: Box
    to_sheet: Affine


def rasters_in(folder: Path) -> list[Path]:
    """A folder's raster files, in order of name."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in RASTER_SUFFIXES and not path.name.startswith(".")
    )


def lay_out(locations: Sequence[str | Path], options: ReadOptions) -> tuple[Grid, list[Sheet]]:
    """The grid that holds all of the files and folders, at the finest sheet's pixel size."""
    opened = list(_open_all(locations, options))
    if not opened:
        raise InputError(
            f"There are no rasters in {', '.join(map(str, locations)) or 'the input'}."
        )
    sheets, (first, bands) = [sheet for sheet, _ in opened], opened[0]
    if len(sheets) == 1:
        return first.grid, sheets
    for sheet, own_bands in opened:
        name = sheet.source.name
        if sheet.grid.transform.is_identity:
            raise InputError(f"{name} is not georeferenced, so it has no place in a mosaic.")
        for what, its, theirs in (
            ("CRS", sheet.grid.crs, first.grid.crs),
            ("bands", own_bands, bands),
        ):
            if its != theirs:
                raise InputError(
                    f"{name} has the {what} {its}, but {first.source.name} has {theirs}. The sheets"
                    " of a mosaic must agree: convert it, or map it by itself."
                )
    # Rounded, so that noise in the last digits does not choose the sheet that sets the grid.
    finest = min(sheets, key=lambda s: float(f"{abs(s.grid.transform.determinant):.6g}")).grid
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


def footprint(sheets: Sequence[Sheet]) -> shapely.Geometry:
    """The pixels that some sheet covers."""
    top, left, bottom, right = np.array([sheet.box for sheet in sheets]).T
    return shapely.union_all(shapely.box(left, top, right, bottom)).simplify(0)


def _open_all(locations: Sequence[str | Path], options: ReadOptions) -> Iterator[tuple[Sheet, str]]:
    """Each file as a sheet by itself, and its bands in words."""
    for location in locations:
        listed = Path(location).is_dir()
        for path in rasters_in(Path(location)) if listed else [location]:
            with Source(path) as source:
                if listed and MADE_BY in source.dataset.tags():  # an earlier run's output
                    continue
                grid = source.grid(options.crs, options.pixel_size)
                sheet = Sheet(
                    source, grid, source.files(), source.description(), grid.box, Affine.identity()
                )
                yield sheet, f"{source.dataset.count} of {source.dataset.dtypes[0]}"


def _place(source: Source, own: Grid, reference: Grid) -> Box:
    """The pixels of the reference grid whose centres lie in a sheet."""
    relative = ~reference.transform * own.transform
    if abs(relative.b) * own.height + abs(relative.d) * own.width > 0.5:
        raise InputError(
            f"{source.name} is rotated against the other sheets. Warp it to their grid."
        )
    xs, ys = zip(relative * (0, 0), relative * (own.width, own.height), strict=True)
    return Box(*(math.ceil(edge - 0.5) for edge in (min(ys), min(xs), max(ys), max(xs))))


class Mosaic:
    """Reads like `Imagery`. All sheets share one scaling; each has its own bands and collar.

    Where sheets overlap, the later one shows, unless it is nodata there. A sheet is open only
    while it is being read.
    """

    def __init__(
        self,
        sheets: Sequence[Sheet],
        options: ReadOptions,
        bands: Sequence[str] | None,
        mean: Sequence[float] | None,
    ) -> None:
        self._sheets, self._options = sheets, options
        self._boxes = np.array([sheet.box for sheet in sheets])
        sampled = sheets[:: math.ceil(len(sheets) / SHEETS_SAMPLED)]
        try:
            files = [Imagery(sheet.source, options, bands) for sheet in sampled]
            self._range = common_range(files, options, mean)
        finally:
            self.close()
        self.bands, self.eight_bit = files[0].bands, files[0].eight_bit
        self._remembered: dict[int, Imagery] = {}

    def read(self, box: Box) -> tuple[NDArray[Any], Mask | None]:
        exact = self.eight_bit and not self._options.value_range
        pixels = np.zeros((len(self.bands.names), *box.shape), np.uint8 if exact else np.float32)
        valid = np.zeros(box.shape, bool)
        for imagery, held, pick, place in self._parts(box):
            values, shown = imagery.read(held)
            where = True if shown is None else shown[pick]
            np.copyto(pixels[:, *place], values[:, *pick], where=where)
            valid[place] |= where
        return pixels, None if valid.all() else valid

    def valid(self, box: Box) -> Mask | None:
        valid = np.zeros(box.shape, bool)
        for imagery, held, pick, place in self._parts(box):
            shown = imagery.valid(held)
            valid[place] |= True if shown is None else shown[pick]
        return None if valid.all() else valid

    def close(self) -> None:
        for sheet in self._sheets:
            sheet.source.close()

    def _parts(
        self, box: Box
    ) -> Iterator[tuple[Imagery, Box, tuple[Any, ...], tuple[slice, slice]]]:
        """For each sheet in `box`: what to read, which pixels of that to take, and where they
        go.
        """
        touching = (self._boxes[:, :2] < box[2:]).all(1) & (self._boxes[:, 2:] > box[:2]).all(1)
        for number in np.flatnonzero(touching).tolist():
            sheet = self._sheets[number]
            part, to = box.clipped(sheet.box), sheet.to_sheet
            rows = _nearest(part.top, part.bottom, to.e, to.f, sheet.grid.height)
            cols = _nearest(part.left, part.right, to.a, to.c, sheet.grid.width)
            held = Box(int(rows.min()), int(cols.min()), int(rows.max()) + 1, int(cols.max()) + 1)
            aligned = (np.diff(rows) == 1).all() and (np.diff(cols) == 1).all()
            pick = held.within(held) if aligned else np.ix_(rows - held.top, cols - held.left)
            try:
                yield self._imagery(number), held, pick, part.within(box)
            finally:
                sheet.source.release()

    def _imagery(self, number: int) -> Imagery:
        with _REMEMBERING:
            imagery = self._remembered.pop(number, None)
        if imagery is None:
            imagery = Imagery(self._sheets[number].source, self._options, self.bands.names)
            imagery.calibrate(self._range)
        with _REMEMBERING:
            self._remembered[number] = imagery
            if len(self._remembered) > SHEETS_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
        return imagery


_REMEMBERING = threading.Lock()  # not an attribute, as a mosaic is pickled for a cluster


def _nearest(first: int, last: int, scale: float, offset: float, size: int) -> NDArray[np.int64]:
    centres = (np.arange(first, last) + 0.5) * scale + offset
    indices: NDArray[np.int64] = np.floor(centres + 1e-6).astype(np.int64).clip(0, size - 1)
    return indices
