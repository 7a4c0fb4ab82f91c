"""Choosing the device and the precision, and saying why."""

import logging
import shutil
import sys
import time
import warnings
from dataclasses import dataclass
from functools import cache

import torch

from landtrace.errors import InputError
from landtrace.options import DeviceOptions

log = logging.getLogger(__name__)

MAX_CPU_BATCHES = 4
TURING = (7, 5)
LEAST_GAIN = 1.25
"""How much faster float16 must be, so that noise does not change the choice between runs."""


@dataclass(frozen=True)
class Device:
    """Where a network runs, and in which floating-point type.

    With `int8`, transformers' linear layers and large kernels predict in 8-bit integers.
    """

    where: torch.device
    dtype: torch.dtype
    int8: bool = False

    def __str__(self) -> str:
        cuda = self.where.type == "cuda"
        name = f"{torch.cuda.get_device_name(self.where)} ({self.where})" if cuda else "the CPU"
        return f"{name} in {str(self.dtype).removeprefix('torch.')}"


def choose_devices(options: DeviceOptions) -> list[Device]:
    """The GPUs that work, else the CPU, unless CUDA was asked for by name."""
    kind, _, number = options.device.partition(":")
    numbers = range(max(1, torch.cuda.device_count())) if kind == "all" else [int(number or 0)]
    usable = []
    for gpu in [] if kind == "cpu" else [torch.device("cuda", n) for n in numbers]:
        obstacle = cuda_obstacle(gpu)
        if obstacle is None:
            usable.append(gpu)
        elif kind == "cuda":
            raise InputError(f"--device is {options.device}, but {obstacle}. Use auto or cpu.")
        else:
            log.info("Not using %s: %s.", gpu if len(numbers) > 1 else "a GPU", obstacle)
    places = usable or [torch.device("cpu")]
    if options.precision != "auto":
        return [Device(where, torch.float32) for where in places]
    return [_fastest(where) for where in places]


def _fastest(where: torch.device) -> Device:
    dtype = _half_type(where)
    on_x86 = where.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return Device(where, dtype, int8=on_x86 and dtype == torch.float32)


def batches_in_flight(device: torch.device) -> int:
    """How many batches to have under way at once.

    A GPU needs its next one queued. Cores do more on a tile each than on one tile together.
    """
    threads = torch.get_num_threads()
    even = max(n for n in range(1, MAX_CPU_BATCHES + 1) if threads % n == 0)
    return 2 if device.type == "cuda" else even


def cuda_obstacle(device: torch.device) -> str | None:
    """Why this GPU cannot be used, or None if it can."""
    if not torch.backends.cuda.is_built():
        if sys.platform == "darwin":
            return "Landtrace does not use a Mac's GPU"
        found = ", although an NVIDIA driver is present" if shutil.which("nvidia-smi") else ""
        return f"torch {torch.__version__} was built without CUDA{found}"
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            reason = str(complaints[0].message) if complaints else "no NVIDIA GPU was found"
            return reason.splitlines()[0].rstrip(".")
        if device.index >= torch.cuda.device_count():
            return f"this computer has {torch.cuda.device_count()} CUDA GPU(s)"
        try:  # a GPU that is too old for this torch fails only when a kernel runs
            ones = torch.ones(1, 1, 3, 3, device=device)
            torch.nn.functional.conv2d(ones, ones).item()
        except RuntimeError as error:
            return f"CUDA failed a trial run ({str(error).splitlines()[0]})"
    return None


def _half_type(device: torch.device) -> torch.dtype:
    """The half type that this hardware computes faster than float32, else float32."""
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        # Turing is made with tensor cores (RTX 20, T4) and without (GTX 16, MX450, Quadro T1000).
        gains = _float16_gains(device) if capability == TURING else capability >= (7, 0)
        return torch.float16 if gains else torch.float32
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # torch has no public way
    native = has_bfloat16 and has_bfloat16() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native else torch.float32


@cache
def _float16_gains(device: torch.device) -> bool:
    half = _convolution_seconds(device, torch.float16)
    return half * LEAST_GAIN < _convolution_seconds(device, torch.float32)


def _convolution_seconds(device: torch.device, dtype: torch.dtype, side: int = 128) -> float:
    """The best time of a typical layer; infinite if it gives NaN, as some of these cards do."""
    layout = torch.channels_last
    maps = torch.ones(4, 128, side, side, device=device, dtype=dtype).to(memory_format=layout)
    weights = torch.ones(128, 128, 3, 3, device=device, dtype=dtype).to(memory_format=layout)
    times = []
    for _ in range(10):  # the first ones load kernels and wake the card
        started = time.perf_counter()
        if not torch.nn.functional.conv2d(maps, weights).max().isfinite().item():
            return float("inf")
        times.append(time.perf_counter() - started)
    return min(times)
