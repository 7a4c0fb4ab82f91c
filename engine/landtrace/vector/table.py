"""Columns of equal length, taken and joined by rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from landtrace.vector.outlines import Geometries, Outlines


@dataclass(frozen=True)
class Table:
    """Polygons in pixel coordinates and their classes' `codes`. Subclasses add columns."""

    outlines: Outlines
    codes: NDArray[np.uint8]

    @property
    def geometries(self) -> Geometries:
        return self.outlines.geometries()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns: list[Any] = []
        for column in fields(cls):
            pieces = [getattr(part, column.name) for part in parts]
            join: Any = Outlines.joined if isinstance(pieces[0], Outlines) else np.concatenate
            columns.append(join(pieces))
        return cls(*columns)
