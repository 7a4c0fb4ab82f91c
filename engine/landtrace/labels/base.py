"""What all labels offer."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from landtrace.raster.grid import Box, Grid

Codes = Mapping[str, int]
"""The byte to give each class, by its key. Classes that it lacks get the background's."""


class Labels(Protocol):
    """Labels, or a map, from one or more `files`."""

    name: str
    files: list[str]

    @property
    def classes(self) -> Mapping[str, int | None]:
        """Each class's key, and its customary id if it has one."""

    @property
    def origins(self) -> Mapping[str, str]:
        """The file that each class's labels are in."""

    def on(self, grid: Grid) -> "PlacedLabels":
        """These labels on a grid."""

    def close(self) -> None:
        """Close any files; they open again when they are needed."""


class PlacedLabels(Protocol):
    """`box` is the part of the grid that the labels span."""

    box: Box

    def read(self, box: Box, codes: Codes) -> NDArray[np.uint8]:
        """The code at each pixel's centre, or `NODATA` where the class is unknown."""
