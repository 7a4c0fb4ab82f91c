"""CUDA graphs: a function's kernels, recorded once and then launched as one."""

import logging
import threading
from collections.abc import Callable

import torch
from torch import Tensor

log = logging.getLogger(__name__)


_RECORDING = threading.Lock()


class CudaGraph[Result]:
    """Calls a function of tensors, and replays its kernels while their shapes stay the same.

    The function must not wait for the GPU. A replay overwrites the result of the one before.
    """

    def __init__(
        self, function: Callable[..., Result], device: torch.device, *, enabled: bool = True
    ) -> None:
        self._function, self._device, self._enabled = function, device, enabled
        self._recorded: tuple[torch.cuda.CUDAGraph, list[Tensor], Result] | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        if not self._enabled:
            return self._function(*inputs)
        with torch.cuda.device(self._device):
            if not self._fits(inputs):
                self._recorded = None
                return self._call_and_record([tensor.clone() for tensor in inputs])
            assert self._recorded is not None
            graph, slots, result = self._recorded
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            graph.replay()
            return result

    def _fits(self, inputs: tuple[Tensor, ...]) -> bool:
        slots = self._recorded and self._recorded[1]
        return slots is not None and [t.shape for t in slots] == [t.shape for t in inputs]

    def _call_and_record(self, slots: list[Tensor]) -> Result:
        """The call lets the libraries plan their work; recording then runs nothing."""
        stream = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            result = self._function(*slots)
        stream.synchronize()
        predicting = torch.is_inference_mode_enabled()
        try:
            with (
                _RECORDING,
                torch.cuda.stream(stream),  # which is left even if the recording fails
                torch.inference_mode(False),  # all graphs share the generator's tensors
                torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
                torch.inference_mode(predicting),
            ):
                recorded = self._function(*slots)
            self._recorded = graph, slots, recorded
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            log.warning("Going on without CUDA graphs: %s", str(error).splitlines()[0])
            self._enabled = False
        return result
