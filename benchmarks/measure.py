"""Timing whole processes, and reporting."""

import logging
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

LANDTRACE = (sys.executable, "-m", "landtrace")

figures = logging.getLogger("benchmarks")


@dataclass(frozen=True)
class Bench:
    """Where a benchmark works, and what it has to work with."""

    folder: Path
    data: Path | None
    qgis: Path | None
    megapixels: float | None
    models: Sequence[str]

    def real(self, name: str) -> Path:
        if self.data is None:
            raise SkippedError("needs real imagery: set LANDTRACE_DATA")
        return self.data / name


class SkippedError(Exception):
    """A benchmark cannot run on this computer."""


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_gb:.2f} GB"


def run(
    *command: object,
    env: Mapping[str, str] | None = None,
    kill_when: Callable[[], bool] = lambda: False,
) -> Measured:
    """A command's wall time, and the peak of its resident memory, sampled every 20 ms."""
    with tempfile.TemporaryFile("w+") as file:
        started, peak, killed = time.perf_counter(), 0, False
        process = subprocess.Popen(
            [*map(str, command)], stdout=file, stderr=file, env=os.environ | dict(env or {})
        )
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, watched.memory_info().rss)
                process.wait(0.02)
            if not killed and (killed := kill_when()):
                process.kill()
        seconds = time.perf_counter() - started
        file.seek(0)
        output = file.read()
    if process.returncode and not killed:
        raise RuntimeError(f"{command} failed:\n{output}")
    return Measured(seconds, peak / 1e9, output)


def best_of(count: int, function: Callable[[], object]) -> float:
    """The least seconds that a call took."""
    times = []
    for _ in range(count):
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def report(label: str, *cells: object) -> None:
    figures.info("  %-58s  %s", label, "  ".join(map(str, cells)))


def hardware() -> Sequence[str]:
    import torch

    gpus = [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())]
    return [platform.platform(), f"{os.cpu_count()} cores", f"torch {torch.__version__}", *gpus]
