"""Where blocks are computed: on this computer's devices, or on a cluster."""

import math
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from landtrace.errors import Cancelled, LandtraceError
from landtrace.inference.blocks import Report, Task, run_blocks
from landtrace.inference.device import Device, choose_devices
from landtrace.inference.loading import runtime_for
from landtrace.progress import Progress
from landtrace.raster.grid import Box
from landtrace.threads import TICK

Worker = Callable[[Report], None]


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


def workers_for(task: Task, blocks: Sequence[Box]) -> tuple[list[Worker], str]:
    """The workers that will compute `blocks` between them, and where, in words."""
    if task.options.scheduler:
        from landtrace.inference.cluster import cluster_worker

        return [cluster_worker(task, blocks)], f"the cluster at {task.options.scheduler}"
    devices = choose_devices(task.options)
    return local_workers(task, blocks, devices), ", ".join(map(str, devices))


def local_workers(task: Task, blocks: Sequence[Box], devices: Sequence[Device]) -> list[Worker]:
    """A worker a device, each taking the next run of blocks when it is free."""
    runs: queue.SimpleQueue[list[Box]] = queue.SimpleQueue()
    for run in task.plan.runs(blocks, run_side(len(blocks), len(devices)) if devices[1:] else None):
        runs.put(run)

    def on(device: Device) -> Worker:
        def work(report: Report) -> None:
            runtime = runtime_for(task.model, device)
            runtime.expect(task.effort(blocks) / len(devices), task.options.compile)
            try:
                with suppress(queue.Empty):
                    while True:
                        run_blocks(task, runs.get_nowait(), runtime, report)
            except (
                torch.OutOfMemoryError
            ) as error:  # outside the network, which shrinks its batches
                raise LandtraceError(
                    f"A block does not fit into the memory of {device}. Lower --block-size."
                ) from error

        return work

    return [on(device) for device in devices]


def run_side(blocks: int, workers: int) -> int:
    """Large runs share more tiles; several runs a worker keep all of them busy to the end."""
    return max(1, min(8, math.isqrt(blocks // (4 * workers))))
