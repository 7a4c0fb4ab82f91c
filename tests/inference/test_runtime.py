import pytest
import torch

import landtrace
from landtrace.core.threads import in_background
from landtrace.models.file import load_model
from landtrace.networks.unpooling import IndexPooling
from landtrace.options import DeviceOptions
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import Device, choose_devices
from landtrace.runtime.fusion import pooling, rewrite
from landtrace.runtime.fusion.compiling import require_agreement
from landtrace.runtime.orientation import Orientation
from landtrace.runtime.predictor import TorchPredictor

CPU = torch.device("cpu")
GRAIN = 30 * torch.rand(3, 64, 64, generator=torch.Generator())
TILES = [(GRAIN + 20 * n, None) for n in range(11)]


def predict(runtime):
    with torch.inference_mode():
        return torch.stack(list(runtime.predict(TILES, [Orientation()])))


@pytest.fixture
def fixed_winners(monkeypatch):
    """MSNet unpools to each cell's first pixel, since rounding can change which of two wins."""
    pool = IndexPooling().pool

    def pool_to_first(_, level):
        return pool(level)[0], pool(torch.zeros_like(level))[1]

    monkeypatch.setattr(IndexPooling, "pool", pool_to_first)
    monkeypatch.setattr(pooling, "ComparingPooling", IndexPooling)


def runtime_with_room_for(tiles, sizes):
    def predictor(batch):
        if len(batch) > tiles:
            raise torch.OutOfMemoryError
        sizes.append(len(batch))
        return batch

    runtime = Runtime(landtrace.info("msnet"), predictor, Device(CPU, torch.float32))
    runtime.batch_sizes[3, 64, 64] = 16
    return runtime


def test_batches_are_halved_until_they_fit_and_no_tile_is_lost():
    sizes = []
    assert torch.equal(
        predict(runtime_with_room_for(3, sizes)), predict(runtime_with_room_for(16, []))
    )
    assert sum(sizes) == len(TILES)
    assert max(sizes) == 2


def test_a_tile_that_never_fits_is_explained():
    with pytest.raises(landtrace.LandtraceError, match="--tile-size"):
        predict(runtime_with_room_for(0, []))


@pytest.mark.usefixtures("fixed_winners")
def test_tiles_that_overflow_half_precision_are_redone_in_float32(caplog):
    def probabilities(dtype):
        model, device = load_model("msnet"), Device(CPU, dtype)
        with torch.no_grad():  # the same function, but far beyond float16's 65,504 on the way
            first, second = model.network.liu.down[0]
            first.norm.weight *= 2**20
            first.norm.bias *= 2**20
            second.conv.weight /= 2**20
        return predict(Runtime(model.card, TorchPredictor(model.network, device), device))

    assert (probabilities(torch.float16) - probabilities(torch.float32)).abs().max() < 1e-4
    assert "redone in float32" in caplog.text


@pytest.mark.usefixtures("fixed_winners")
@pytest.mark.parametrize("fault", ["wrong", "refused", "operator missing", "missing when built"])
def test_fused_kernels_that_fail_on_this_computer_are_not_used(fault, monkeypatch, caplog):
    def probabilities():
        model, device = load_model("msnet"), Device(CPU, torch.float32)
        return predict(Runtime(model.card, TorchPredictor(model.network, device), device))

    class Faulty(torch.nn.Sequential):
        def __init__(self, *layers):
            super().__init__(*layers)
            if fault == "missing when built":
                self.operator = torch.ops.mkldnn.no_such_operator

        def forward(self, x):
            if fault == "operator missing":
                return torch.ops.mkldnn.no_such_operator(x)
            if fault == "refused":
                raise RuntimeError("unable to find an engine")
            return super().forward(x) + 1

    wanted = probabilities()
    assert not caplog.text
    monkeypatch.setattr(rewrite, "convolution", Faulty)
    assert (probabilities() - wanted).abs().max() < 1e-4
    assert "slower kernels" in caplog.text


@pytest.mark.parametrize("shift", [(0, 1), (0, -2), (2, 0), (2, 2)])
def test_a_smooth_map_that_is_shifted_does_not_pass_for_the_same(shift):
    generator = torch.Generator().manual_seed(0)
    knots = torch.randn(1, 3, 4, 4, generator=generator)
    logits = torch.nn.functional.interpolate(knots, 104, mode="bicubic")
    logits[:, 0] += 8
    wanted = logits[..., 4:-4, 4:-4]
    require_agreement(wanted.bfloat16().float().softmax(1), wanted.softmax(1))
    with pytest.raises(RuntimeError, match="other results"):
        require_agreement(logits.roll(shift, (2, 3))[..., 4:-4, 4:-4].softmax(1), wanted.softmax(1))


def test_a_torch_without_the_private_bfloat16_query_runs_in_float32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    (device,) = choose_devices(DeviceOptions(device="cpu"))
    assert (device.where, device.dtype) == (CPU, torch.float32)
    assert not choose_devices(DeviceOptions(device="cpu", precision="fp32"))[0].int8


@pytest.mark.parametrize("grey", [-2.0, 0.0, 2.0])
@torch.inference_mode()
def test_an_even_first_tile_does_not_cost_the_fast_path(grey, caplog):
    predictor = TorchPredictor(load_model("msnet").network, Device(CPU, torch.float32))
    predictor(torch.full((1, 3, 96, 96), grey))
    assert "slower kernels" not in caplog.text


def test_tiles_in_several_batches_in_flight_keep_their_order_and_the_thread_count():
    model, device, threads = (
        load_model("msnet"),
        Device(CPU, torch.float32),
        torch.get_num_threads(),
    )
    predictor = TorchPredictor(model.network, device)
    one, three = (predict(Runtime(model.card, predictor, device, count)) for count in (1, 3))
    assert (one - three).abs().max() < 1e-5 < (one[0] - one[-1]).abs().max()
    assert in_background(torch.get_num_threads).result() == torch.get_num_threads() == threads
