"""Reading several sheets as one raster, with context across their edges."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.calibration import common_range, judged_exposure, sheet_exposure, sheet_range
from landtrace.raster.edges import Mask
from landtrace.raster.grid import Box
from landtrace.raster.imagery import Imagery, Reading
from landtrace.raster.mosaic import MosaicSource

SHEETS_SAMPLED = 16
SHEETS_REMEMBERED = 64
JUDGED_ALONE = 256**2
"""A sheet of so many pixels shows enough ground to be told from the model's imagery by itself."""

_REMEMBERING = threading.Lock()  # not an attribute, as a mosaic is pickled for a cluster


class MosaicImagery:
    """Reads like `Imagery`. Each sheet has its own bands, collar and fill.

    Sheets share one scaling and exposure, but for those that are of another bit depth or that alone
    are badly exposed. Where sheets overlap, the later one shows, unless it is nodata there. A sheet
    is open only while it is being read.
    """

    def __init__(self, sheets: Sequence[MosaicSource], reading: Reading) -> None:
        self._sheets = sheets
        self._boxes = np.array([sheet.box for sheet in sheets])
        sampled = range(0, len(sheets), math.ceil(len(sheets) / SHEETS_SAMPLED))
        try:
            self.bands = Imagery(sheets[0].source, reading).bands
            self._reading = reading = replace(reading, bands=self.bands.names)
            files = [Imagery(sheets[number].source, reading) for number in sampled]
            self._range = common_range(files, reading)
            for file in files:
                file.calibrate(sheet_range(file, self._range, reading))
            name = f"The mosaic of {sheets[0].source.name} and {len(sheets) - 1} more"
            self._exposure = judged_exposure(name, files, reading)
            self._remembered = dict(zip(sampled, map(self._exposed, files), strict=True))
        finally:
            self.close()
        self.eight_bit = files[0].eight_bit

    def read(self, box: Box) -> tuple[NDArray[Any], Mask | None]:
        exact = self.eight_bit and not self._reading.options.value_range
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
        """For each sheet in `box`: what to read, which pixels to take, and where they go."""
        touching = (self._boxes[:, :2] < box[2:]).all(1) & (self._boxes[:, 2:] > box[:2]).all(1)
        for number in np.flatnonzero(touching).tolist():
            sheet = self._sheets[number]
            part = box.clipped(sheet.box)
            to = sheet.to_sheet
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
            imagery = Imagery(self._sheets[number].source, self._reading)
            self._exposed(imagery.calibrate(sheet_range(imagery, self._range, self._reading)))
        with _REMEMBERING:
            self._remembered[number] = imagery
            if len(self._remembered) > SHEETS_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
        return imagery

    def _exposed(self, sheet: Imagery) -> Imagery:
        """The sheet with the mosaic's exposure, or its own if it does not share the fault."""
        sheet.exposure = self._exposure
        if math.prod(sheet.source.dataset.shape) >= JUDGED_ALONE:
            sheet.exposure = sheet_exposure(sheet, self._exposure, self._reading)
        return sheet


def _nearest(first: int, last: int, scale: float, offset: float, size: int) -> NDArray[np.int64]:
    centres = (np.arange(first, last) + 0.5) * scale + offset
    indices: NDArray[np.int64] = np.floor(centres + 1e-6).astype(np.int64).clip(0, size - 1)
    return indices
