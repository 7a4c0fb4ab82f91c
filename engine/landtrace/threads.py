"""Overlapping work with threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from landtrace.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

TICK = 0.1
"""The seconds between progress reports, and so between chances to cancel."""


@contextmanager
def read_ahead(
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


def in_background(function: Callable[[], Result]) -> futures.Future[Result]:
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
