"""Training scenes at the model's pixel size, cached on disk and read by memory map."""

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
OUTLINE_UNKNOWN, OFF_OUTLINE, ON_OUTLINE = 0, 1, 2
"""The values of the outline plane."""
CELL = 32
"""The side of the cells in which labels are counted, for sampling."""

Plane = Literal["pixels", "labels", "outline", "teacher", "negatives"]


@dataclass(frozen=True)
class CachedScene:
    """The `part` of a stored raster of `shape` (H, W, bands), with a file for each `Plane`.

    Pixels run from 0 to 255, and labels are indices of the model's classes. Its background may
    hide the `unlabelled` classes. The teacher's plane has `teacher_outputs` probabilities from 0
    to 255, which count as labels for sampling unless the labels are `sparse`. The plane of
    negatives, if it `has_negatives`, is 1 in polygons that say outright what is background.
    `weight` scales its odds of being sampled.

    Unless `held` in memory, the files are mapped only while they are read, so that neither memory
    nor file handles grow with the imagery.
    """

    name: str
    path: Path
    shape: tuple[int, int, int]
    dtype: str
    classes: int
    part: Box
    unlabelled: tuple[int, ...] = ()
    teacher_outputs: int = 0
    sparse: bool = False
    has_negatives: bool = False
    weight: float = 1.0
    held: dict[Plane, NDArray[Any]] | None = field(default=None, compare=False)

    @property
    def box(self) -> Box:
        return Box(0, 0, *self.part.shape)

    @property
    def planes(self) -> list[Plane]:
        """Those that make a `Batch`."""
        planes: list[Plane] = ["pixels", "labels", "outline"]
        return [*planes, "teacher"] if self.teacher_outputs else planes

    def allocate(self) -> None:
        """Make the files that are missing, filled with zeros."""
        negatives: list[Plane] = ["negatives"] if self.has_negatives else []
        for plane in (*self.planes, *negatives):
            shape, dtype = self._layout(plane)
            needed = math.prod(shape) * np.dtype(dtype).itemsize
            if self._file(plane).exists():
                continue
            # Writing to a memory map on a full disk would end the process without a word.
            if needed * len(self.planes) > shutil.disk_usage(self.path.parent).free:
                raise LandtraceError(
                    f"{self.name} needs up to {needed * len(self.planes) / 1e9:.1f} GB of scratch"
                    " space beside the output, and there is less. Choose another disk, or a"
                    " smaller --aoi."
                )
            self._array(plane, "w+")

    def within(self, box: Box) -> "CachedScene":
        """A part of this scene, which sees nothing of the rest."""
        return replace(self, part=self._stored(box.clipped(self.box)))

    def in_memory(self) -> "CachedScene":
        """The same scene, far quicker to read."""
        held = {plane: self.read(plane, self.box) for plane in self.planes}
        return replace(self, part=self.box, held=held)

    @cached_property
    def counts(self) -> NDArray[np.uint16]:
        """Labelled pixels by class and cell: (classes, rows, columns)."""
        cells = np.arange(self.box.right) // CELL * 256
        rows = []
        for strip in self.box.split(CELL, self.box.right):
            labels = self.read("labels", strip)
            if self.teacher_outputs and not self.sparse:
                likeliest = self.read("teacher", strip)[..., : self.classes].argmax(2)
                left_open = (labels == IGNORED) | np.isin(likeliest, self.unlabelled)
                labels = np.where(left_open & (labels != EMPTY), likeliest, labels)
            counted = np.bincount((cells + labels).ravel(), minlength=cells[-1] + 256)
            rows.append(counted.reshape(-1, 256)[:, : self.classes].astype(np.uint16))
        return np.stack(rows).transpose(2, 0, 1)

    @cached_property
    def totals(self) -> NDArray[np.int64]:
        """Labelled pixels by class."""
        totals: NDArray[np.int64] = self.counts.sum((1, 2), dtype=np.int64)
        return totals

    def write(self, plane: Plane, box: Box, values: NDArray[Any]) -> None:
        """Store a box of a plane: (H, W) or (H, W, channels)."""
        stored = self._array(plane, "r+")
        rounded = stored.dtype == np.uint8 and values.dtype.kind == "f"
        stored[self._stored(box).slices] = np.rint(values) if rounded else values

    def read(self, plane: Plane, box: Box) -> NDArray[Any]:
        """A box of a plane. Beyond the scene, labels are `EMPTY` and all else is 0."""
        stored = self._array(plane, "r")
        fill = EMPTY if plane == "labels" else 0
        values = np.full((*box.shape, *stored.shape[2:]), fill, stored.dtype)
        inside = box.clipped(self.box)
        values[inside.within(box)] = stored[self._stored(inside).slices]
        return values

    def cut(self, box: Box) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        """The pixels (H, W, bands) and labels of a box."""
        return self.read("pixels", box), self.read("labels", box)

    def _stored(self, box: Box) -> Box:
        return box.relative_to(self.box.relative_to(self.part))

    def _file(self, plane: Plane) -> Path:
        return self.path.with_suffix(f".{plane}")

    def _layout(self, plane: Plane) -> tuple[tuple[int, ...], str]:
        if plane == "pixels":
            return self.shape, self.dtype
        channels = (self.teacher_outputs,) if plane == "teacher" else ()
        return (*self.shape[:2], *channels), "uint8"

    def _array(self, plane: Plane, mode: Literal["r", "r+", "w+"]) -> NDArray[Any]:
        if self.held:
            return self.held[plane]
        shape, dtype = self._layout(plane)
        return np.memmap(self._file(plane), dtype, mode, shape=shape)
