"""Reading any class raster: its values, what they are called, and what is nodata."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import MaskFlags

from landtrace.errors import InputError
from landtrace.legend import BACKGROUND, NODATA, class_key
from landtrace.raster.classmap import tagged_classes
from landtrace.raster.grid import Box
from landtrace.raster.sample import Sample
from landtrace.raster.source import Source

MAX_CLASSES = NODATA - 1
COLOUR_TOLERANCE = 127


class ClassRaster:
    """A raster of whole numbers in one band. `classes` are its own, if Landtrace wrote it.

    Where `colours` are allowed, an RGB raster is `coloured`, and its values are 0xRRGGBB.

    Rasterising tools tag the ground between the polygons as nodata. That is read as 0, the
    background, unless `names` give the background another value.
    """

    def __init__(
        self, source: Source, names: Mapping[int, str] | None = None, *, colours: bool = False
    ) -> None:
        self.source = source
        dataset = source.dataset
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
        self._fill: float | None = None
        own_background = any(v and class_key(n) == BACKGROUND for v, n in (names or {}).items())
        if self.nodata is not None and not (self.classes or own_background) and self._is_burnt():
            self._fill = self.nodata
            self.nodata = None

    def _is_burnt(self) -> bool:
        """Whether nodata is 0, or is most of a raster that holds just one class beside it."""
        if self.nodata == 0:
            return True
        held: set[float] = set()
        pixels = 0
        for box in self.source.scan():
            values = self._valid(box)
            held.update(_distinct(values))
            pixels += len(values)
            if 0 in held or len(held) > 1:  # any other raster shows this at once
                return False
        return 0 < 2 * pixels <= math.prod(self.source.dataset.shape)

    def read(
        self, box: Box, shape: tuple[int, int] | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
        """The values in a box, thinned to `shape`, and where they are nodata (None: nowhere)."""
        if self.coloured:
            red, green, blue = self.source.read([1, 2, 3], box, shape).astype(np.int32)
            values = red << 16 | green << 8 | blue
        else:
            values = self.source.read([1], box, shape)[0]
        if self._fill:
            values[np.isnan(values) if np.isnan(self._fill) else values == self._fill] = 0
        gaps = []
        if self.masked:
            gaps.append(~self.source.read_mask(1, box, shape))
        if self.nodata is not None:
            gaps.append(values == self.nodata)
        if values.dtype.kind == "f":
            gaps.append(np.isnan(values))
            self._check_whole(values[~np.logical_or.reduce(gaps)])
        return values, np.logical_or.reduce(gaps) if gaps else None

    def _check_whole(self, values: NDArray[Any]) -> None:
        fractions = values[(values != np.rint(values)) | np.isinf(values)]
        if len(fractions):
            raise InputError(
                f"{self.source.name} is not a class raster: it holds {fractions[0]:.3g}, and"
                " classes are whole numbers. If these are probabilities, threshold them first."
            )

    def _valid(self, box: Box) -> NDArray[Any]:
        values, gaps = self.read(box)
        return values.ravel() if gaps is None else values[~gaps]

    def values(self) -> list[int]:
        """Every value in use, in order."""
        found: set[float] = set()
        for box in self.source.scan():
            found.update(_distinct(self._valid(box)))
            if len(found) > MAX_CLASSES:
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


def _distinct(flat: NDArray[Any]) -> list[float]:
    """The different values. Classes come in long runs, so only each run's first is sorted."""
    firsts = np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])
    distinct: list[float] = np.unique(firsts).tolist()
    return distinct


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
