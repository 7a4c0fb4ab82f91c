"""The fast paths give what the plain networks give, on the CPU and on a GPU if there is one."""

import copy

import pytest
import torch

from landtrace.networks import build_network
from landtrace.networks.unpooling import IndexPooling, pool_coded
from landtrace.runtime.device import Device
from landtrace.runtime.fusion.int8 import Int8Conv, Int8Linear
from landtrace.runtime.fusion.pooling import ComparingPooling
from landtrace.runtime.fusion.rewrite import fused

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
X86 = pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs AVX2")
NETWORKS = {
    "msnet": {"width": 0.5, "compact": True},
    "dino": {"adapter_rank": 4},
    "mfpinet": {"encoder": "swin_t", "widths": [48, 32, 24, 16, 8], "adapter_rank": 4},
    "unet": {"encoder": "resnet18"},
}


def lively(name):
    """A folded network whose norms and biases all count, with outputs that depend on the input."""
    torch.manual_seed(0)
    network = build_network(name, 3, 3, NETWORKS[name])
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (parameter.ndim == 1)
        for label, parameter in network.named_parameters():
            parameter += torch.randn_like(parameter) * ("position_bias" in label)
        for _ in range(20):
            network(torch.randn(2, 3, 64, 64))
    return network.fold()


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=GPU)])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_fused_network_is_the_same_function(name, where, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    plain = lively(name)
    fast = fused(copy.deepcopy(plain), Device(torch.device(where), torch.float32))
    for shape in [(2, 3, 96, 160), (1, 3, 224, 224), (3, 3, 70, 33)]:
        pixels = torch.randn(shape).contiguous(memory_format=torch.channels_last)
        with torch.inference_mode():
            wanted, found = plain(pixels), fast(pixels.to(where)).cpu()
        tolerance = 1e-4 if where == "cpu" else 1e-3  # cuBLAS approximates GELU
        assert (found - wanted).abs().mean() < tolerance * wanted.std((2, 3)).mean()


@X86
@pytest.mark.parametrize("name", ["dino", "mfpinet"])
def test_int8_stays_close_to_float32(name):
    plain = lively(name)
    fast = fused(copy.deepcopy(plain), Device(torch.device("cpu"), torch.float32, int8=True))
    assert any(isinstance(module, Int8Linear) for module in fast.modules())
    pixels = torch.randn(2, 3, 96, 160).contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        wanted, found = plain(pixels), fast(pixels)
    assert (found - wanted).abs().mean() < 0.1 * wanted.std((2, 3)).mean()


@X86
@pytest.mark.parametrize("kernel", [5, 7])
def test_an_int8_convolution_is_right_up_to_the_edge_and_each_tile_has_its_own_scale(kernel):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(24, 16, kernel, padding="same").requires_grad_(False)
    tiles = torch.randn(3, 24, 9, 11) * torch.tensor([0, 1, 1000])[:, None, None, None]
    wanted = torch.nn.functional.gelu(conv(tiles))
    errors = (Int8Conv(conv)(tiles) - wanted).flatten(1).norm(dim=1)
    assert (errors <= 0.03 * wanted.flatten(1).norm(dim=1)).all()


@X86
@pytest.mark.parametrize("step", [1, 2, 4])
def test_an_int8_convolution_does_not_overflow(step):
    conv = torch.nn.Conv2d(24, 16, 5, padding="same").requires_grad_(False)
    conv.weight[:] = (torch.arange(24) % step == 0)[:, None, None]
    tiles = torch.ones(1, 24, 9, 11)
    assert torch.allclose(Int8Conv(conv)(tiles), conv(tiles), rtol=0.01)


@X86
def test_int8_does_not_overflow_and_each_token_has_its_own_scale():
    torch.manual_seed(0)
    combs = [(torch.arange(256) % step == 0).float() for step in (1, 2, 4)]
    weight = torch.stack([*combs, *(-comb for comb in combs), *torch.randn(26, 256)])
    bias = torch.zeros(32)
    even = torch.stack([torch.ones(256), -torch.ones(256), torch.zeros(256)])
    tokens = torch.cat([even, torch.randn(4, 256) * torch.logspace(-3, 3, 4)[:, None]])
    wanted = tokens @ weight.T
    errors = (Int8Linear(weight, bias)(tokens[None])[0] - wanted).norm(dim=1)
    assert (errors <= 0.03 * wanted.norm(dim=1)).all()


def test_the_faster_poolings_break_ties_as_torch_does():
    level = torch.randint(0, 3, (2, 20, 8, 6)).float().contiguous(memory_format=torch.channels_last)
    plain, comparing, x = IndexPooling(), ComparingPooling(), torch.randn(2, 20, 4, 3)
    best, indices = plain.pool(level)
    wanted = plain.unpool_onto(level, x, indices)
    for pooling, (found, winners) in (plain, pool_coded(level)), (comparing, comparing.pool(level)):
        assert torch.equal(found, best)
        assert torch.equal(pooling.unpool_onto(level, x, winners), wanted)
