"""Finished blocks on disk: what a job resumes from, and what a cluster hands back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy
from numpy.typing import NDArray

from landtrace.core.files import atomic_path
from landtrace.errors import LandtraceError
from landtrace.raster.grid import Box

Arrays = dict[str, NDArray[Any]]

SUFFIX = ".block"


@dataclass(frozen=True)
class StoredBlock:
    """A block's record, which also holds its rasters, compressed."""

    box: Box
    record: Arrays

    def raster(self, kind: str) -> NDArray[Any]:
        """The values (bands, H, W)."""
        form = self.record[f"{kind}.form"]
        size = len(form) * self.box.shape[0] * self.box.shape[1] * form.itemsize
        values = pa.decompress(self.record[f"{kind}.zstd"], size, "zstd")
        return np.frombuffer(values, form.dtype).reshape(-1, *self.box.shape)


@dataclass(frozen=True)
class BlockStore:
    """A folder that belongs to one job: the same input, model and options."""

    folder: Path

    def has(self, block: Box) -> bool:
        return self._path(block).exists()

    def save(self, block: Box, rasters: Arrays, record: Arrays) -> None:
        """Store a block's rasters (bands, H, W) by kind, and its record, in one file."""
        arrays = {name: np.ascontiguousarray(values) for name, values in record.items()}
        for kind, values in rasters.items():
            packed = pa.compress(np.ascontiguousarray(values), "zstd")
            arrays[f"{kind}.zstd"] = np.frombuffer(packed, np.uint8)
            arrays[f"{kind}.form"] = np.zeros(len(values), values.dtype)
        try:
            with atomic_path(self._path(block)) as draft:
                draft.write_bytes(safetensors.numpy.save(arrays))
        except OSError as error:
            raise LandtraceError(
                f"Cannot write to {self.folder.parent}: {error.strerror}."
            ) from error

    def load(self, block: Box) -> StoredBlock:
        return StoredBlock(block, safetensors.numpy.load(self._path(block).read_bytes()))

    def _path(self, block: Box) -> Path:
        return self.folder / f"{block.top}_{block.left}{SUFFIX}"
