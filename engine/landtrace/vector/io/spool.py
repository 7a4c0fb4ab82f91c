"""Keeping a class's features on disk until they are written, and sorting them on the way."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from landtrace.errors import LandtraceError
from landtrace.vector.outlines import Ints

FLUSH = 20_000
"""How many rows are read, at least, before those that are certain to come next are given out."""


class Spool:
    """Takes batches of `schema` in any order, and gives their rows back in the order of keys."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._path = path
        self._schema = schema.append(pa.field("key", pa.int64()))
        self._file = path.open("wb")
        self._writer = pa.ipc.new_file(self._file, self._schema)
        self._least_keys: list[int] = []
        self.count = 0

    def add(self, columns: list[pa.Array], keys: Ints) -> None:
        try:
            self._writer.write_batch(pa.record_batch([*columns, keys], schema=self._schema))
        except OSError as error:
            raise LandtraceError(
                f"Cannot write to {self._path.parents[1]}: {error.strerror or error}."
            ) from error
        self._least_keys.append(int(keys.min()))
        self.count += len(keys)

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._writer.close()

    def sorted(self) -> Iterator[pa.RecordBatch]:
        """A merge, which holds about one row of blocks."""
        order = np.argsort(self._least_keys).tolist()
        limits = [self._least_keys[index] for index in order[1:]] + [2**63 - 1]
        with self._path.open("rb") as file:
            reader = pa.ipc.open_file(file)
            held = []
            flush_at = FLUSH
            for index, limit in zip(order, limits, strict=False):
                held.append(reader.get_batch(index))
                if index == order[-1] or sum(map(len, held)) >= flush_at:
                    table = pa.Table.from_batches(held)
                    keys = table["key"].to_numpy()
                    ready = int(np.count_nonzero(keys < limit))
                    table = table.take(keys.argsort(kind="stable"))
                    yield from table[:ready].drop_columns("key").to_batches(FLUSH)
                    held = table[ready:].to_batches()
                    flush_at = FLUSH + 2 * (len(keys) - ready)
