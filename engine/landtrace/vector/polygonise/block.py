"""All that the vectoriser needs of a block: its pieces, and the ground that it covers."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.core.jit import kernel
from landtrace.legend import NODATA
from landtrace.raster.grid import Box
from landtrace.vector.polygonise.trace import Bytes, Pieces, trace_block

STEP = 8
"""Coverage is traced on every eighth pixel, which keeps it small."""


@dataclass(frozen=True)
class TracedBlock:
    """`coverage` is recorded with the polygons, so that a comparison knows where was searched."""

    pieces: Pieces
    coverage: shapely.Geometry

    @classmethod
    def of(cls, values: Bytes, codebook: Bytes, box: Box, confidence: Bytes | None = None) -> Self:
        return cls(trace_block(values, codebook, box, confidence), _coverage(values, codebook, box))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        arrays = {field.name: getattr(self.pieces, field.name) for field in fields(Pieces)}
        return {**arrays, "coverage": np.frombuffer(self.coverage.wkb, np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Self:
        pieces = Pieces(*(arrays[field.name] for field in fields(Pieces)))
        return cls(pieces, shapely.from_wkb(arrays["coverage"].tobytes()))


def _coverage(values: Bytes, codebook: Bytes, box: Box) -> shapely.Geometry:
    """Where a block is not nodata, in pixel coordinates."""
    whole = shapely.box(box.left, box.top, box.right, box.bottom)
    covered = _covered(values, codebook)
    if covered.all():
        return whole
    identity = np.arange(256, dtype=np.uint8)
    cells = trace_block(covered.view(np.uint8), identity, Box(0, 0, *covered.shape), None)
    scaled = shapely.transform(
        cells.outlines().geometries(), lambda xy: xy * STEP + (box.left, box.top)
    )
    return shapely.multipolygons(scaled).intersection(whole) if len(scaled) else shapely.Polygon()


@kernel
def _covered(values: Bytes, codebook: Bytes) -> NDArray[np.bool_]:
    """Whether the middle pixel of each cell of `STEP` pixels a side is not nodata."""
    height, width = values.shape
    covered = np.empty((-(-height // STEP), -(-width // STEP)), np.bool_)
    for row in range(covered.shape[0]):
        for col in range(covered.shape[1]):
            y, x = min(row * STEP + STEP // 2, height - 1), min(col * STEP + STEP // 2, width - 1)
            covered[row, col] = codebook[values[y, x]] != NODATA
    return covered
