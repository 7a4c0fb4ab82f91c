"""Choosing the device and the precision, and saying why."""

import logging
import shutil
import warnings
from dataclasses import dataclass

import torch

from landtrace.errors import InputError
from landtrace.options import DeviceOptions

log = logging.getLogger(__name__)

MAX_CPU_BATCHES = 4


@dataclass(frozen=True)
class Device:
    """Where a network runs, and in which floating-point type."""

    where: torch.device
    dtype: torch.dtype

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
    return [
        Device(device, _half_type(device) if options.precision == "auto" else torch.float32)
        for device in usable or [torch.device("cpu")]
    ]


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
        # GTX 16xx cards have capability 7.5 but no tensor cores, and known float16 faults.
        tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0)
        gains = tensor_cores and "GTX 16" not in torch.cuda.get_device_name(device)
        return torch.float16 if gains else torch.float32
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", None)  # torch has no public way
    native = has_bfloat16 and has_bfloat16() and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if native else torch.float32
