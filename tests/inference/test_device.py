"""Choosing the precision on cards that are not here, and what is said of a Mac."""

import math
from types import SimpleNamespace

import pytest
import torch

from landtrace.options import DeviceOptions
from landtrace.runtime import device


@pytest.mark.parametrize(
    ("capability", "half_seconds", "expected"),
    [
        pytest.param((7, 5), 0.4, torch.float16, id="Turing with tensor cores"),
        pytest.param((7, 5), 3.0, torch.float32, id="Turing without"),
        pytest.param((7, 5), math.inf, torch.float32, id="Turing that gives NaN"),
        pytest.param((8, 6), None, torch.float16, id="Ampere is not timed"),
        pytest.param((6, 1), None, torch.float32, id="nor is Pascal"),
    ],
)
def test_float16_is_used_where_it_is_faster(capability, half_seconds, expected, monkeypatch):
    seconds = {torch.float16: half_seconds, torch.float32: 1.0}
    monkeypatch.setattr(device, "cuda_obstacle", lambda gpu: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capability)
    monkeypatch.setattr(device, "_convolution_seconds", lambda gpu, dtype: seconds[dtype])
    monkeypatch.setattr(device, "_float16_gains", device._float16_gains.__wrapped__)
    assert device.choose_devices(DeviceOptions(device="cuda"))[0].dtype == expected


def test_a_type_that_gives_nan_counts_as_endlessly_slow(monkeypatch):
    cpu = torch.device("cpu")
    assert math.isfinite(device._convolution_seconds(cpu, torch.float32, side=4))
    monkeypatch.setattr(torch.nn.functional, "conv2d", lambda maps, weights: maps * math.nan)
    assert device._convolution_seconds(cpu, torch.float32, side=4) == math.inf


def test_a_mac_is_not_told_about_nvidia(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(device, "sys", SimpleNamespace(platform="darwin"))
    assert device.cuda_obstacle(torch.device("cuda", 0)) == "Landtrace does not use a Mac's GPU"
