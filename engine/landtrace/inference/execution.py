"""Blocks being computed in the background, and the job's wait for them."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from landtrace.core.progress import Progress
from landtrace.core.threads import TICK
from landtrace.errors import Cancelled
from landtrace.inference.blocks import Worker
from landtrace.raster.grid import Box


class Execution:
    """Blocks being computed in the background, by `workers` that each have a thread."""

    def __init__(self, blocks: Sequence[Box], finished: Sequence[Box], progress: Progress) -> None:
        self._progress = progress
        self._shares = dict.fromkeys(finished, 1.0)
        self._total = sum(math.prod(block.shape) for block in blocks)
        self._done = float(sum(math.prod(block.shape) for block in finished))
        self._changed = threading.Condition()
        self._failure: BaseException | None = None
        self._stopping = False

    @contextmanager
    def running(self, workers: Sequence[Worker]) -> Iterator[None]:
        threads = [threading.Thread(target=self._work, args=[w], daemon=True) for w in workers]
        for thread in threads:
            thread.start()
        try:
            yield
        except BaseException:
            self._stopping = True
            raise
        finally:
            for thread in threads:
                thread.join()

    def wait_for(self, block: Box) -> None:
        """Report progress until a block is stored."""
        while True:
            with self._changed:
                stored = self._changed.wait_for(
                    lambda: self._failure or self._shares.get(block) == 1, TICK
                )
            if self._failure:
                raise self._failure
            self._progress("Mapping", self._done / self._total)
            if stored:
                return

    def _work(self, worker: Worker) -> None:
        try:
            worker(self._report)
        except BaseException as error:
            with self._changed:
                self._failure = self._failure or error
                self._changed.notify_all()

    def _report(self, block: Box, share: float) -> None:
        with self._changed:
            gain = share - self._shares.get(block, 0)
            if gain > 0:
                self._done += gain * math.prod(block.shape)
                self._shares[block] = share
                self._changed.notify_all()
        if self._stopping:
            raise Cancelled
