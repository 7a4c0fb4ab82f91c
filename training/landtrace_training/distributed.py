"""Training in several processes, on one computer or under torchrun."""

import multiprocessing
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import distributed

from landtrace.core.process import prepare_process
from landtrace.core.threads import in_background
from landtrace.errors import LandtraceError


@dataclass(frozen=True)
class ProcessGroup:
    """This process's `rank` among `size`, and its `local_rank` among those on its computer."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    rendezvous: str = "env://"

    @classmethod
    def from_environment(cls) -> "ProcessGroup":
        """The group that torchrun has made, or a group of one."""
        get = os.environ.get
        return cls(int(get("RANK", 0)), int(get("WORLD_SIZE", 1)), int(get("LOCAL_RANK", 0)))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @contextmanager
    def initialised(self, device: torch.device) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        gpus = device.type == "cuda" and distributed.is_nccl_available()
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if gpus else "gloo",
            self.rendezvous,
            rank=self.rank,
            world_size=self.size,
        )
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def broadcast[Value](self, value: Value) -> Value:
        """The leader's value, in every process."""
        held = [value]
        if self.size > 1:
            distributed.broadcast_object_list(held, device=torch.device("cpu"))
        return held[0]


@contextmanager
def local_group(
    size: int, scratch: Path, helper: Callable[[ProcessGroup], object]
) -> Iterator[ProcessGroup]:
    """Lead `size - 1` new processes that each run `helper`. They meet through a file."""
    rendezvous = (scratch / "rendezvous").as_uri()
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), None)
    for backend in ("GLOO", "NCCL") if loopback else ():
        os.environ.setdefault(f"{backend}_SOCKET_IFNAME", str(loopback))
    context, threads = multiprocessing.get_context("spawn"), torch.get_num_threads()
    share = max(1, threads // size)
    helpers = [
        context.Process(
            target=_help,
            args=(helper, ProcessGroup(rank, size, rank, rendezvous), share),
            daemon=True,
        )
        for rank in range(1, size)
    ]
    try:
        torch.set_num_threads(share)
        for process in helpers:
            process.start()
        yield ProcessGroup(0, size, 0, rendezvous)
    except RuntimeError as error:
        raise LandtraceError(f"A training process failed: {str(error).splitlines()[0]}") from error
    finally:
        torch.set_num_threads(threads)
        for process in filter(lambda process: process.pid, helpers):
            process.kill()
            process.join()


def _help(helper: Callable[[ProcessGroup], object], group: ProcessGroup, threads: int) -> None:
    """Run `helper`, and end with the leader, however that ends."""
    leader = multiprocessing.parent_process()
    assert leader is not None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    in_background(leader.join).add_done_callback(lambda _: os._exit(1))
    prepare_process()
    torch.set_num_threads(threads)
    helper(group)
