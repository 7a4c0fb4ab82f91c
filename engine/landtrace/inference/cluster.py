"""Computing blocks on a Dask cluster. Its workers read the input and store the blocks."""

import time
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path

from landtrace.core.threads import TICK
from landtrace.errors import InputError, LandtraceError
from landtrace.inference.blocks import Report, Task, Worker, run_blocks
from landtrace.inference.plan import run_side
from landtrace.raster.grid import Box
from landtrace.raster.source import gdal_settings
from landtrace.runtime.device import choose_devices
from landtrace.runtime.loading import runtime_for

try:
    import distributed
except ImportError as error:
    raise InputError(
        "--scheduler needs Dask. Install Landtrace with its 'cluster' extra, here and on"
        " the workers."
    ) from error

CONNECT_SECONDS = 10


class _Job(distributed.WorkerPlugin):
    """Brings the task and the model to each worker once, also to those that join later."""

    def __init__(self, task: Task) -> None:
        self.name = f"landtrace-{uuid.uuid4().hex}"
        self.task, self._weights = task, task.model.read_bytes()

    def setup(self, worker: distributed.Worker) -> None:
        model = Path(worker.local_directory) / f"{self.name}{self.task.model.suffix}"
        model.write_bytes(self._weights)
        self.task, self._weights = replace(self.task, model=model), b""

    def teardown(self, worker: distributed.Worker) -> None:
        self.task.model.unlink(missing_ok=True)


def cluster_worker(task: Task, blocks: Sequence[Box]) -> Worker:
    """A worker that hands runs of blocks to the cluster, which redoes those of a lost worker."""

    def work(report: Report) -> None:
        address, job = task.options.scheduler, _Job(task)
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler is {address}, where no Dask scheduler answers."
            ) from error
        with client:
            news: list[tuple[list[int], float]] = []
            client.subscribe_topic(job.name, lambda event: news.append(event[1]))
            client.register_plugin(job)
            try:
                runs = task.plan.runs(blocks, run_side(len(blocks), max(1, len(client.nthreads()))))
                waiting = {
                    client.submit(_compute, job.name, run, priority=-order, pure=False): run
                    for order, run in enumerate(runs)
                }
                finished = distributed.as_completed(waiting, loop=client.loop)
                while waiting:
                    for future in finished.next_batch(block=False):
                        future.result()
                        news.extend((list(block), 1.0) for block in waiting.pop(future))
                    report(blocks[0], 0)  # raises if the job was stopped
                    while news:
                        block, share = news.pop(0)
                        report(Box(*block), share)
                    time.sleep(TICK)
            except (distributed.KilledWorker, CancelledError) as error:
                raise LandtraceError(f"The cluster at {address} gave up: {error}") from error
            finally:
                if client.status == "running":
                    client.unregister_worker_plugin(job.name)

    return work


def _compute(name: str, run: Sequence[Box]) -> None:
    worker = distributed.get_worker()
    job = worker.plugins[name]
    assert isinstance(job, _Job)
    task = job.task
    if not task.store.folder.is_dir():
        raise InputError(
            f"The worker {worker.address} cannot see {task.store.folder.parent}. The input and the"
            " output must be on storage that all workers share, under the same paths."
        )

    def report(block: Box, share: float) -> None:
        if name not in worker.plugins:
            raise LandtraceError("The job was stopped.")
        worker.log_event(name, (list(block), share))

    runtime = runtime_for(task.model, choose_devices(task.options)[0])
    runtime.set_compiling(task.options.compile == "always")
    with gdal_settings():
        run_blocks(task, [block for block in run if not task.store.has(block)], runtime, report)
