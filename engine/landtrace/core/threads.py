"""Overlapping work with threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from itertools import islice, pairwise

from landtrace.core.progress import Progress

TICK = 0.1
"""The seconds between progress reports, and so between chances to cancel."""


def cores() -> int:
    """The cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def helpers() -> int:
    """How many threads one stage of a job gets, while other stages run beside it."""
    return min(8, max(2, cores() // 2), cores())


_sharers = futures.ThreadPoolExecutor(cores())
"""Kept, since a share can take less time than starting a thread."""


class OrderedExecutor[Result]:
    """Threads whose results come back in the order of the calls."""

    def __init__(self, threads: int, backlog: int = 0) -> None:
        self._pool, self._limit = futures.ThreadPoolExecutor(threads), threads + backlog
        self._running: deque[futures.Future[Result]] = deque()

    def submit(self, function: Callable[..., Result], *arguments: object) -> None:
        self._running.append(self._pool.submit(function, *arguments))

    def results(self, *, wait: bool = False) -> Iterator[Result]:
        """Those that are ready, or all if told to `wait`.

        It also waits while more calls than the `backlog` have no thread, which bounds memory.
        """
        running = self._running
        while running and (wait or len(running) > self._limit or running[0].done()):
            yield running.popleft().result()

    def close(self) -> None:
        """Drop the calls that have not started."""
        self._pool.shutdown(cancel_futures=True)


@contextmanager
def read_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Iterator[Result]]:
    """`map`, with at most `threads` results being made ahead of the one in use."""
    pool, remaining = futures.ThreadPoolExecutor(threads), iter(items)

    def results() -> Iterator[Result]:
        ahead = deque(pool.submit(function, item) for item in islice(remaining, threads))
        while ahead:
            ahead.extend(pool.submit(function, item) for item in islice(remaining, 1))
            yield ahead.popleft().result()

    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)


def in_shares(work: Callable[[int, int], None], count: int, threads: int) -> None:
    """Call `work(first, end)` for even shares of `count` items at once, one on this thread."""
    own, *others = pairwise(count * n // threads for n in range(threads + 1))
    running = [_sharers.submit(work, *share) for share in others]
    work(*own)
    for future in running:
        future.result()


def in_background[Result](function: Callable[[], Result]) -> futures.Future[Result]:
    """Run in a thread that does not keep the process alive."""
    future: futures.Future[Result] = futures.Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_for(jobs: Sequence[Callable[[], object]], stage: str, progress: Progress) -> None:
    """Run library calls that cannot be interrupted side by side, so that the caller still can
    be.
    """
    running = [in_background(job) for job in jobs]
    while unfinished := futures.wait(running, TICK).not_done:
        progress(stage, 1 - len(unfinished) / len(running))
    for future in running:
        future.result()
    progress(stage, 1.0)
