"""Reading any class raster: its values, what they are called, and what is nodata."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import MaskFlags

from landtrace.errors import InputError
from landtrace.legend import NODATA
from landtrace.raster.classmap import tagged_classes
from landtrace.raster.grid import Box
from landtrace.raster.sample import Sample
from landtrace.raster.source import Source

MAX_CLASSES = NODATA - 1
SCAN_PIXELS = 2**22
COLOUR_TOLERANCE = 127


def strips(source: Source) -> Iterator[Box]:
    """The whole raster in boxes of bounded size that suit its storage."""
    height, width = source.dataset.shape
    striped = source.dataset.block_shapes[0][1] >= width
    across = width if striped else min(width, 2048)
    return Box(0, 0, height, width).split(max(1, SCAN_PIXELS // across), across)


class ClassRaster:
    """A raster of whole numbers in one band. `classes` are its own, if Landtrace wrote it.

    Where `colours` are allowed, an RGB raster is `coloured`, and its values are 0xRRGGBB.
    """

    def __init__(self, source: Source, *, colours: bool = False) -> None:
        self.source, dataset = source, source.dataset
        self.coloured = colours and dataset.count in (3, 4) and dataset.dtypes[0] == "uint8"
        if self.coloured:  # indexed labels are often saved as grey RGB
            red, green, blue = source.read([1, 2, 3], *Sample(source).coarse)
            self.coloured = bool((red != green).any() or (red != blue).any() or red.max() > 127)
        elif dataset.count > 2 or "complex" in dataset.dtypes[0]:
            raise InputError(
                f"{source.name} has {dataset.count} bands of {dataset.dtypes[0]}; a class raster"
                " has one band of whole numbers."
            )
        self.classes = tagged_classes(source)
        self.nodata: float | None = None if self.coloured else dataset.nodata
        self.masked = MaskFlags.per_dataset in dataset.mask_flag_enums[0]

    def read(
        self, box: Box, shape: tuple[int, int] | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The values in a box, thinned to `shape`, and where they are nodata (None: nowhere)."""
        if self.coloured:
            red, green, blue = self.source.read([1, 2, 3], box, shape).astype(np.int32)
            values = red << 16 | green << 8 | blue
        else:
            values = self.source.read([1], box, shape)[0]
        gaps = [~self.source.read_mask(1, box, shape)] if self.masked else []
        gaps += [values == self.nodata] if self.nodata is not None else []
        gaps += [np.isnan(values)] if values.dtype.kind == "f" else []
        return values, np.logical_or.reduce(gaps) if gaps else None

    def values(self) -> list[int]:
        """Every value in use, in order."""
        found: set[float] = set()
        for box in strips(self.source):
            values, gaps = self.read(box)
            flat = values.ravel() if gaps is None else values[~gaps]
            changes = np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])
            found.update(np.unique(changes).tolist())
            if len(found) > MAX_CLASSES or any(value % 1 for value in found):
                raise InputError(
                    f"{self.source.name} is not a class raster: expected at most {MAX_CLASSES}"
                    " different whole numbers or colours."
                )
        return sorted(map(int, found))

    def coded(
        self, box: Box, codes: dict[int, int], other: int, shape: tuple[int, int] | None = None
    ) -> NDArray[np.uint8]:
        """The box with each value's code, `other` for the rest, and `NODATA` for nodata.

        A colour close to one in `codes`, as compression leaves them, gets that one's code.
        """
        values, gaps = self.read(box, shape)
        if self.coloured:
            coded = _by_nearest_colour(values, codes, other)
        elif values.dtype == np.uint8:
            coded = np.array([codes.get(value, other) for value in range(256)], np.uint8).take(
                values
            )
        else:
            coded = np.full(values.shape, other, np.uint8)
            for value, code in codes.items():
                coded[values == np.float64(value)] = code
        if gaps is not None:
            np.copyto(coded, NODATA, where=gaps)
        return coded


def _by_nearest_colour(
    values: NDArray[Any], codes: dict[int, int], other: int
) -> NDArray[np.uint8]:
    flat = values.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    colours, which = np.unique(flat[starts], return_inverse=True)
    found, known = (np.array(c)[:, None] >> [16, 8, 0] & 255 for c in (colours, [*codes]))
    distances = np.abs(found[:, None] - known).sum(2)
    nearest = np.array([*codes.values()], np.uint8)[distances.argmin(1)]
    nearest[distances.min(1) > COLOUR_TOLERANCE] = other
    coded: NDArray[np.uint8] = nearest[which].repeat(np.diff(starts, append=flat.size))
    return coded.reshape(values.shape)
