"""Models ready to run, kept between the jobs of one process."""

import gc
import threading
from functools import lru_cache
from pathlib import Path

import torch

from landtrace.inference.device import Device, lanes_of
from landtrace.inference.predictor import TorchPredictor
from landtrace.inference.runtime import Runtime
from landtrace.models.card import is_onnx, read_card
from landtrace.models.file import load_model

_LOADING = threading.Lock()


def runtime_for(model: Path, device: Device) -> Runtime:
    """The runtime of a model file, loaded again only if the file has changed."""
    status = model.stat()
    with _LOADING:
        return _load(model.resolve(), (status.st_size, status.st_mtime_ns), device)


def release_runtimes() -> None:
    """Give back the memory of every loaded model, on GPUs too."""
    with _LOADING:
        _load.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()


@lru_cache(maxsize=2)
def _load(model: Path, stamp: tuple[int, int], device: Device) -> Runtime:
    if is_onnx(model):
        from landtrace.models.onnx import OnnxPredictor

        return Runtime(read_card(model), OnnxPredictor(model, device.where), device)
    loaded = load_model(model)
    predictor = TorchPredictor(loaded.network, device)
    return Runtime(loaded.card, predictor, device, lanes_of(device.where))
