"""Finished blocks on disk: what a job resumes from, and what a cluster hands back."""

import zlib
from collections.abc import Iterable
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
CHECKSUM_BYTES = 4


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

    def finished(self, blocks: Iterable[Box]) -> list[Box]:
        """The blocks that are stored and sound. Damaged ones are removed, to be computed again."""
        return [block for block in blocks if self.has(block) and self._read(block) is not None]

    def save(self, block: Box, rasters: Arrays, record: Arrays) -> None:
        """Store a block's rasters (bands, H, W) by kind, and its record, in one file."""
        arrays = {name: np.ascontiguousarray(values) for name, values in record.items()}
        for kind, values in rasters.items():
            packed = pa.compress(np.ascontiguousarray(values), "zstd")
            arrays[f"{kind}.zstd"] = np.frombuffer(packed, np.uint8)
            arrays[f"{kind}.form"] = np.zeros(len(values), values.dtype)
        content = safetensors.numpy.save(arrays)
        try:
            with atomic_path(self._path(block)) as draft, draft.open("wb") as file:
                file.writelines([_checksum(content), content])
        except OSError as error:
            raise LandtraceError(
                f"Cannot write to {self.folder.parent}: {error.strerror}."
            ) from error

    def load(self, block: Box) -> StoredBlock:
        content = self._read(block)
        if content is None:
            raise LandtraceError(
                f"A block in {self.folder.parent} was damaged on its disk. Run again to redo it."
            )
        return StoredBlock(block, safetensors.numpy.load(content))

    def _read(self, block: Box) -> bytes | None:
        """A block's content; or None, after removing the file, if that fails its checksum."""
        with self._path(block).open("rb") as file:
            checksum = file.read(CHECKSUM_BYTES)
            content = file.read()
        if content and checksum == _checksum(content):
            return content
        self._path(block).unlink()
        return None

    def _path(self, block: Box) -> Path:
        return self.folder / f"{block.top}_{block.left}{SUFFIX}"


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
