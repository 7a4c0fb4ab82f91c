"""Finished blocks on disk: what a job resumes from, and what a cluster hands back."""

import io
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.errors import LandtraceError
from landtrace.raster.grid import Box
from landtrace.raster.write import encode_block

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class BlockStore:
    """A folder that belongs to one job: the same input, model and options."""

    folder: Path

    def path(self, block: Box, kind: str = "record.npz") -> Path:
        return self.folder / f"{block.top}_{block.left}.{kind}"

    def has(self, block: Box) -> bool:
        return self.path(block).exists()

    def save(self, block: Box, rasters: Arrays, record: Arrays) -> None:
        """Store a block's rasters by kind, then its record, whose presence marks it finished."""
        for kind, values in rasters.items():
            self._write(self.path(block, f"{kind}.tif"), encode_block(values))
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **record)
        self._write(self.path(block), packed.getvalue())

    def record(self, block: Box) -> Arrays:
        with np.load(self.path(block)) as record:
            return dict(record)

    def _write(self, path: Path, content: bytes) -> None:
        # A lost worker's block may be written twice at once, so each draft has its own name.
        draft = path.with_name(f"{uuid.uuid4().hex}.part")
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            raise LandtraceError(
                f"Cannot write to {self.folder.parent}: {error.strerror}."
            ) from error
