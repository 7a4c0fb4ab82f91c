"""Copies to and from a GPU that hold up neither it nor the calling thread."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(values: NDArray[Any], device: torch.device) -> Tensor:
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def download(tensors: Mapping[str, Tensor]) -> Callable[[], dict[str, NDArray[Any]]]:
    """Start copying to the host. The result, called in any thread, waits for the arrays."""
    copies = {name: tensor.to("cpu", non_blocking=True) for name, tensor in tensors.items()}
    gpus = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
    events = [
        torch.cuda.current_stream(gpu).record_event(torch.cuda.Event(blocking=True)) for gpu in gpus
    ]

    def arrived() -> dict[str, NDArray[Any]]:
        for event in events:
            event.synchronize()
        return {name: copy.numpy() for name, copy in copies.items()}

    return arrived
