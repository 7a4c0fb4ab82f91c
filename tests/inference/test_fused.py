"""The fast paths give what the plain networks give, on the CPU and on a GPU if there is one."""

import copy

import pytest
import torch

from landtrace.networks import build_network
from landtrace.networks.unpooling import pool, pool_coded, unpool_onto
from landtrace.runtime.device import Device
from landtrace.runtime.fusion.rewrite import fused

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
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


def test_coded_pooling_breaks_ties_as_torch_does():
    level = torch.randint(0, 3, (2, 4, 8, 6)).float().contiguous(memory_format=torch.channels_last)
    (best, indices), (coded_best, code), x = pool(level), pool_coded(level), torch.rand(2, 4, 4, 3)
    assert torch.equal(best, coded_best)
    assert torch.equal(unpool_onto(level, x, code), unpool_onto(level, x, indices))
