"""Labelled imagery at the model's pixel size, kept on disk and read by memory map."""

import math
import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from landtrace.errors import LandtraceError
from landtrace.legend import NODATA
from landtrace.raster.grid import Box

IGNORED = NODATA
"""The label of imagery whose class is unknown."""
EMPTY = NODATA - 1
"""The label of pixels with no imagery."""
CELL = 32
"""The side of the cells in which labels are counted, for sampling."""

Arrays = tuple[NDArray[Any], NDArray[np.uint8]]


@dataclass(frozen=True)
class Sheet:
    """The `part` of a stored raster of `shape` (H, W, bands).

    Pixels run from 0 to 255, and labels are indices of the model's classes. Unless `held` in
    memory, the files are mapped only while they are read, so that neither memory nor file handles
    grow with the imagery.
    """

    name: str
    path: Path
    shape: tuple[int, int, int]
    dtype: str
    classes: int
    part: Box
    held: Arrays | None = field(default=None, compare=False)

    @classmethod
    def create(
        cls, name: str, path: Path, shape: tuple[int, int, int], dtype: str, classes: int
    ) -> "Sheet":
        sheet = cls(name, path, shape, dtype, classes, Box(0, 0, *shape[:2]))
        needed = math.prod(shape[:2]) * (shape[2] * np.dtype(dtype).itemsize + 1)
        # Writing to a memory map on a full disk would end the process without a word.
        if needed > shutil.disk_usage(path.parent).free:
            raise LandtraceError(
                f"{name} needs {needed / 1e9:.1f} GB of scratch space beside the output, and there"
                " is less. Choose another disk, or a smaller --aoi."
            )
        sheet._arrays("w+")
        return sheet

    @property
    def box(self) -> Box:
        return Box(0, 0, *self.part.shape)

    def within(self, box: Box) -> "Sheet":
        """A part of this sheet, which sees nothing of the rest."""
        return replace(self, part=self._stored(box.clipped(self.box)))

    def in_memory(self) -> "Sheet":
        """The same sheet, far quicker to cut."""
        return replace(self, part=self.box, held=self.cut(self.box))

    @cached_property
    def counts(self) -> NDArray[np.uint16]:
        """Labelled pixels by class and cell: (classes, rows, columns)."""
        cells, rows = np.arange(self.box.right) // CELL * 256, []
        for strip in self.box.split(CELL, self.box.right):
            labels = self._arrays("r")[1][self._stored(strip).slices]
            counted = np.bincount((cells + labels).ravel(), minlength=cells[-1] + 256)
            rows.append(counted.reshape(-1, 256)[:, : self.classes].astype(np.uint16))
        return np.stack(rows).transpose(2, 0, 1)

    @cached_property
    def totals(self) -> NDArray[np.int64]:
        """Labelled pixels by class."""
        totals: NDArray[np.int64] = self.counts.sum((1, 2), dtype=np.int64)
        return totals

    def paste(self, box: Box, pixels: NDArray[Any], labels: NDArray[np.uint8]) -> None:
        """Store pixels (bands, H, W) and labels."""
        stored_pixels, stored_labels = self._arrays("r+")
        rounded = np.rint(pixels) if self.dtype == "uint8" and pixels.dtype != np.uint8 else pixels
        stored_pixels[box.slices], stored_labels[box.slices] = rounded.transpose(1, 2, 0), labels

    def cut(self, box: Box) -> Arrays:
        """Pixels (H, W, bands) and labels of a box, which is `EMPTY` where it leaves the sheet."""
        pixels = np.zeros((*box.shape, self.shape[2]), self.dtype)
        labels = np.full(box.shape, EMPTY, np.uint8)
        inside = box.clipped(self.box)
        for target, stored in zip((pixels, labels), self._arrays("r"), strict=True):
            target[inside.within(box)] = stored[self._stored(inside).slices]
        return pixels, labels

    def _stored(self, box: Box) -> Box:
        return box.relative_to(self.box.relative_to(self.part))

    def _arrays(self, mode: Literal["r", "r+", "w+"]) -> Arrays:
        return self.held or (
            np.memmap(self.path.with_suffix(".pixels"), self.dtype, mode, shape=self.shape),
            np.memmap(self.path.with_suffix(".labels"), np.uint8, mode, shape=self.shape[:2]),
        )
