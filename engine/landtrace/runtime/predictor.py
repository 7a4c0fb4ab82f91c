"""A torch network on its fast path."""

import copy
import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn import functional

from landtrace.errors import LandtraceError
from landtrace.networks import Network
from landtrace.networks.dino import DinoNet
from landtrace.networks.mfpinet import MFPINet
from landtrace.runtime.device import Device
from landtrace.runtime.fusion.compiling import (
    EXACT_TOLERANCE,
    TOLERANCE,
    Forward,
    compiled,
    require_agreement,
)
from landtrace.runtime.fusion.cuda_graph import CudaGraph
from landtrace.runtime.fusion.rewrite import fused, moved
from landtrace.runtime.transfer import download

log = logging.getLogger(__name__)

HEADROOM = 400 * 2**20
"""The bytes of a GPU that reading ahead and blending a block need."""
PROBE = 96
"""The side of the part of a tile that the fast path is checked on, on the CPU."""
KERNEL_FAULTS = (RuntimeError, AttributeError, TypeError, ImportError)
"""How a kernel fails that a driver refuses, or whose private operator torch has changed."""


class TorchPredictor:
    """Fused, and in half precision where that gains. Several threads may call it at once."""

    def __init__(self, network: Network, device: Device) -> None:
        self._exact = network.fold()
        self._device = device
        self._quantised = device.int8 and isinstance(network, (DinoNet, MFPINet))
        self._lock = threading.Lock()
        self._checked = False
        self._float32: Forward | None = None
        try:
            self._fast = self._prepared(device, fused)
        except KERNEL_FAULTS as error:
            self._fast = self._fallback(error)
        if device.where.type == "cuda":
            self._fast = _OnGpu(self._fast, device.where)

    def set_compiling(self, wanted: bool) -> None:
        """Say whether to compile the network from now on. It has no effect on the CPU."""
        if isinstance(self._fast, _OnGpu):
            self._fast.compiling = wanted

    def __call__(self, batch: Tensor) -> Tensor:
        with self._lock:
            if not self._checked:
                self._check(batch)
                self._checked = True
        probabilities = self._fast(batch)
        if _finite(probabilities):
            return probabilities
        if self._device.dtype != torch.float32 and _finite(probabilities := self._redo(batch)):
            return probabilities
        raise LandtraceError("The network's output is not finite, even in float32. Is it damaged?")

    def _check(self, batch: Tensor) -> None:
        """Fused kernels differ with the hardware and its drivers, so they must prove themselves."""
        probe = batch if batch.is_cuda else _roughened(batch[:1, :, :PROBE, :PROBE])
        plain = self._prepared(self._device, moved)
        exact = self._device.dtype == torch.float32 and not (batch.is_cuda or self._quantised)
        try:
            self._fast(probe)  # a GPU records now, and replays next
            require_agreement(
                self._fast(probe)[:1], plain(probe[:1]), EXACT_TOLERANCE if exact else TOLERANCE
            )
        except KERNEL_FAULTS as error:
            self._fast = self._fallback(error)

    def _fallback(self, error: Exception) -> Forward:
        """The plain network, in place of kernels that failed for any reason but lack of memory."""
        if isinstance(error, torch.OutOfMemoryError):
            raise error
        log.warning("Going on with slower kernels: %s", str(error).partition("\n")[0])
        return self._prepared(self._device, moved)

    def _redo(self, batch: Tensor) -> Tensor:
        with self._lock:
            if self._float32 is None:
                log.warning("Half precision overflows on some tiles; they are redone in float32.")
                self._float32 = self._prepared(replace(self._device, dtype=torch.float32), moved)
            return self._float32(batch)

    def _prepared(self, device: Device, form: Callable[[Network, Device], Network]) -> Forward:
        with torch.inference_mode(False):
            network = form(copy.deepcopy(self._exact), device)

        def forward(batch: Tensor) -> Tensor:
            return network.probabilities(network(batch.to(device.dtype)))

        return forward


class _OnGpu:
    """Replays one CUDA graph, of the compiled network if `compiling` is set.

    A short batch is padded, as a new shape would cost more planning than the padding costs work.
    """

    def __init__(self, forward: Forward, device: torch.device) -> None:
        self.compiling = False
        self._forward = forward
        self._device = device
        self._can_compile = bool(find_spec("triton"))
        self._lock = threading.Lock()
        self._shape: tuple[int, ...] = (0,)
        self._replay = CudaGraph(forward, device)
        self._compiled = False

    def __call__(self, batch: Tensor) -> Tensor:
        with self._lock:
            size = len(batch)
            new = batch.shape[1:] != self._shape[1:] or size > self._shape[0]
            if not new:
                batch = functional.pad(batch, (0,) * 7 + (self._shape[0] - size,))
                batch = batch.contiguous(memory_format=torch.channels_last)
                if self._compiled != (self.compiling and self._can_compile):
                    self._switch(batch)
            else:
                self._start(self._forward, batch)
            try:
                probabilities = self._replay(batch)[:size].clone()
                if new and size > 1:  # a graph keeps its memory, so it must leave some over
                    torch.empty(HEADROOM, dtype=torch.uint8, device=self._device)
                return probabilities
            except torch.OutOfMemoryError:
                self._replay = CudaGraph(self._forward, self._device)
                self._shape = (0,)
                raise

    def _start(self, forward: Forward, batch: Tensor) -> None:
        self._replay = CudaGraph(forward, self._device)
        self._shape = tuple(batch.shape)
        self._compiled = forward is not self._forward

    def _switch(self, batch: Tensor) -> None:
        """From the compiled network to the plain one, or the reverse."""
        was_compiled = self._compiled
        self._start(self._forward, batch)  # frees the graph's memory
        if not was_compiled:
            fast = compiled(self._forward, batch)
            self._can_compile = fast is not None
            self._start(fast or self._forward, batch)


def _roughened(pixels: Tensor) -> Tensor:
    """On perfectly even ground, the last bit of a sum would decide which pixel wins a pooling."""
    return pixels + 0.1 * torch.randn(pixels.shape, generator=torch.Generator())


def _finite(probabilities: Tensor) -> bool:
    """Waits for these probabilities alone, so that a GPU goes on with the next batch."""
    return bool(download({"finite": probabilities.sum().isfinite()})()["finite"])
