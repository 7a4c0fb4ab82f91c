"""Where blocks are computed: on this computer's devices, or on a cluster."""

import queue
from collections.abc import Sequence
from contextlib import suppress

import torch

from landtrace.errors import LandtraceError
from landtrace.inference.blocks import Report, Task, Worker, run_blocks
from landtrace.inference.plan import run_side
from landtrace.raster.grid import Box
from landtrace.runtime.device import Device, choose_devices
from landtrace.runtime.loading import runtime_for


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
            runtime.set_compiling(task.options.compile == "always")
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
