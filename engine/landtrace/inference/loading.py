"""Models ready to run, kept between the jobs of one process."""

import gc
import threading
from functools import lru_cache
from pathlib import Path

import torch

from landtrace.inference.device import Device
from landtrace.inference.runtime import Predictor, Runtime, TorchPredictor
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
    predictor: Predictor
    if is_onnx(model):
        from landtrace.models.onnx import OnnxPredictor

        card, predictor = read_card(model), OnnxPredictor(model, device.where)
    else:
        loaded = load_model(model)
        card, predictor = loaded.card, TorchPredictor(loaded.network, device)
    return Runtime(card, predictor, device)
