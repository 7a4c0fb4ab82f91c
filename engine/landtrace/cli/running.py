"""Running one job so that it can be stopped at once, for the command line and the worker."""

import dataclasses
import json
import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from landtrace.core.progress import Progress
from landtrace.core.threads import in_background
from landtrace.errors import Cancelled

GRACE = 0.6
"""The seconds that a stopped job has to tidy up before its process ends."""
TRAINING_GRACE = 30.0
"""Training finishes its step and saves its best model."""
MAX_REPEATS = 3


def run_until[Result](
    stop: threading.Event, job: Callable[..., Result], progress: Progress, grace: float
) -> Result:
    """Run `job(progress=...)`. After `Cancelled` the job may still be running, so `leave`."""

    def watched(stage: str, fraction: float) -> None:
        if stop.is_set():
            raise Cancelled
        progress(stage, fraction)

    future = in_background(lambda: job(progress=watched))
    while futures.wait([future], 0.05).not_done:
        if stop.is_set() and futures.wait([future], grace).not_done:
            raise Cancelled
    return future.result()


def leave(code: int, message: str = "") -> NoReturn:
    """End the process without waiting for threads that are deep inside a library."""
    with suppress(OSError):
        if message:
            print(message, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def explain(error: BaseException) -> str:
    """An error's message for users."""
    if isinstance(error, MemoryError):
        return "The computer ran out of memory. Close other programs, or lower --block-size."
    return str(error)


def to_json(result: Any) -> str:
    """A result dataclass as one line of JSON."""
    return json.dumps(dataclasses.asdict(result), default=str)


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send the log of the engine, and of the packages that extend it, to `handler` alone."""
    said: Counter[str] = Counter()

    def is_news(record: logging.LogRecord) -> bool:
        said[record.msg] += 1  # a mosaic would say the same of each of its sheets
        return said[record.msg] <= MAX_REPEATS or not record.name.startswith("landtrace.raster")

    handler.addFilter(is_news)
    logger = logging.getLogger("landtrace")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
