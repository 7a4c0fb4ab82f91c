"""Models ready to run, kept between the jobs of one process."""

import gc
import threading
from functools import lru_cache
from pathlib import Path

import torch

from landtrace.core.files import FileStamp, file_stamp
from landtrace.models.card import is_onnx
from landtrace.models.file import load_model
from landtrace.models.open import read_card
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import Device, batches_in_flight
from landtrace.runtime.predictor import TorchPredictor

_LOADING = threading.Lock()


def runtime_for(model: Path, device: Device) -> Runtime:
    """The runtime of a model file, loaded again only if the file has changed."""
    with _LOADING:
        return _load(file_stamp(model), device)


def release_runtimes() -> None:
    """Give back the memory of every loaded model, on GPUs too."""
    with _LOADING:
        _load.cache_clear()
    gc.collect()
    torch.cuda.empty_cache()


@lru_cache(maxsize=2)
def _load(stamp: FileStamp, device: Device) -> Runtime:
    model = stamp.path
    if is_onnx(model):
        from landtrace.models.onnx import OnnxPredictor

        return Runtime(read_card(model), OnnxPredictor(model, device.where), device)
    loaded = load_model(model)
    predictor = TorchPredictor(loaded.network, device)
    return Runtime(loaded.card, predictor, device, batches_in_flight(device.where))
