"""Reading one file from several threads without decoding any part of it twice.

GDAL caches decoded blocks by handle, and a handle serves one thread at a time. So each part of
the file belongs to one of several handles, whichever thread asks for it.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from landtrace.core.threads import helpers
from landtrace.raster.grid import Box

# Not VRT: its handles may share their sources, if one thread opened them.
RANDOM_DRIVERS = ("GTiff", "JP2OpenJPEG", "HFA")
SEQUENTIAL_DRIVERS = ("JPEG", "PNG", "WEBP")
PART = (2048, 1024)
"""About the shape of a part. Smaller ones would hold the GIL for longer in all."""
STRIP = 128


class SharedHandles:
    """`dataset` tells the layout, and `opener` opens it again."""

    def __init__(self, dataset: DatasetReader, opener: Callable[[], DatasetReader]) -> None:
        self._opener = opener
        self._dtype = dataset.dtypes[0]
        height, width = dataset.block_shapes[0]
        striped = width >= dataset.width
        self._shape = (
            height * max(1, (STRIP if striped else PART[0]) // height),
            width * max(1, PART[1] // width),
        )
        # GDAL shows a TIFF of one long strip as rows, which can only be decoded in order.
        rows = dataset.driver == "GTiff" and striped and height < dataset.height
        sequential = rows and not dataset.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1)
        count = 1 if sequential or dataset.driver in SEQUENTIAL_DRIVERS else 2 * helpers()
        self._locks = [threading.Lock() for _ in range(count)]
        self._handles: dict[int, DatasetReader] = {}

    @staticmethod
    def suit(dataset: DatasetReader) -> bool:
        return dataset.driver in (*RANDOM_DRIVERS, *SEQUENTIAL_DRIVERS)

    def read(self, bands: Sequence[int], box: Box) -> NDArray[Any]:
        values = np.empty((len(bands), *box.shape), self._dtype)
        height, width = self._shape
        parts = deque(
            (part.clipped(box), (5 * (part.top // height) + part.left // width) % len(self._locks))
            for part in box.aligned(height, width).split(height, width)
        )
        busy = 0
        while parts:
            part, number = parts[0]
            if not self._locks[number].acquire(blocking=busy >= len(parts) or len(self._locks) < 2):
                parts.rotate(-1)
                busy += 1
                continue
            try:
                if number not in self._handles:
                    self._handles[number] = self._opener()
                place = values[:, *part.within(box)]
                self._handles[number].read(list(bands), window=part.window, out=place)
            finally:
                self._locks[number].release()
            parts.popleft()
            busy = 0
        return values

    def close(self) -> None:
        for number, lock in enumerate(self._locks):
            with lock:
                if handle := self._handles.pop(number, None):
                    handle.close()
