"""What every network promises, in every size and ablation."""

import copy
from itertools import product

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from landtrace.legend import legend
from landtrace.models.card import Card
from landtrace.models.file import Model, load_model, save_model
from landtrace.networks import build_network
from landtrace.networks.layers import box_mean
from landtrace.networks.unpooling import IndexPooling
from landtrace_training.architectures import ARCHITECTURES

NARROW = {"encoder": "swin_t", "widths": [48, 32, 24, 16, 8], "drop_path": 0.0}
SWITCHES = list(product([True, False], repeat=3))


def case(name, network, settings, slow=False):
    return pytest.param(network, settings, id=name, marks=[pytest.mark.slow] * slow)


NETWORKS = [
    *(
        case(n, a.network, a.settings, slow=n in ("mfpinet-t", "mfpinet-s", "mfpinet-b"))
        for n, a in ARCHITECTURES.items()
    ),
    *(
        case(f"msnet-{s:d}{u:d}{e:d}", "msnet", {"width": 0.25, "sfr": s, "liu": u, "efa": e})
        for s, u, e in SWITCHES[1:-1]
    ),
    *(
        case(
            f"mfpinet-{d:d}{m:d}{c:d}",
            "mfpinet",
            NARROW | {"ddrasd": d, "mcfem": m, "cprfm": c},
            slow=d or m or c,
        )
        for d, m, c in SWITCHES[1:]
    ),
]


@pytest.mark.parametrize(("name", "settings"), NETWORKS)
def test_network_trains_folds_and_survives_its_file(name, settings, tmp_path):
    torch.manual_seed(0)
    network = build_network(name, 4, 5, settings).to(memory_format=torch.channels_last)
    pixels = torch.randn(2, 4, 75, 100).contiguous(memory_format=torch.channels_last)

    logits = network(pixels)
    assert logits.shape == (2, 5, 75, 100)
    logits.square().mean().backward()
    trained = {n: p for n, p in network.named_parameters() if p.requires_grad}
    assert [n for n, p in trained.items() if p.grad is None or not p.grad.isfinite().all()] == []

    with torch.no_grad():
        for parameter in network.parameters():  # move off the start, onto values that a file keeps
            parameter.copy_((parameter + 0.003 * torch.randn_like(parameter)).half())
        expected = network.eval()(pixels)
        bands = {"bands": tuple("abcd"), "mean": (0.5,) * 4, "std": (0.2,) * 4}
        classes = legend({n: f"class {n}" for n in range(5)})
        card = Card(
            network=name, settings=settings, classes=classes, pixel_size=1, tile_size=64, **bands
        )
        save_model(Model(card, network), tmp_path / "model.safetensors")
        loaded = load_model(tmp_path / "model.safetensors")
        assert loaded.card == card
        for output in (loaded.network(pixels), network.fold()(pixels)):
            assert (output - expected).abs().mean() < 1e-3 * expected.abs().mean()
        assert (network(pixels[1:]) - expected[1:]).abs().mean() < 1e-3 * expected.abs().mean()


def test_sizes_are_the_papers():
    with torch.device("meta"):
        mfpinet, msnet = build_network("mfpinet", 3, 6, {}), build_network("msnet", 3, 3, {})
        with FlopCounterMode(display=False) as counter:
            msnet.eval()(torch.zeros(1, 3, 256, 256))
    assert sum(p.numel() for p in mfpinet.parameters()) == pytest.approx(178.6e6, rel=0.02)
    assert sum(p.numel() for p in msnet.parameters()) == pytest.approx(18.7e6, rel=0.05)
    assert counter.get_total_flops() / 2 == pytest.approx(21.86e9, rel=0.05)


def test_smoothing_is_a_box_mean():
    x = torch.randn(1, 2, 9, 12)
    torch.testing.assert_close(
        box_mean(x, 5)[..., 2:-2, 2:-2], torch.nn.functional.avg_pool2d(x, 5, 1)
    )


def test_unpooling_is_torchs():
    level = torch.randn(2, 6, 8, 10).contiguous(memory_format=torch.channels_last)
    pooled, indices = torch.nn.functional.max_pool2d(level, 2, return_indices=True)
    expected = level + torch.nn.functional.max_unpool2d(pooled.exp(), indices, 2)
    torch.testing.assert_close(IndexPooling().unpool_onto(level, pooled.exp(), indices), expected)


@pytest.mark.parametrize("arch", ["msnet", "msnet-full", "mfpinet", "unet"])
def test_every_convolution_has_right_gradients_on_the_fast_training_path(arch):
    """Layer by layer, because a whole untrained network magnifies rounding into noise."""
    torch.manual_seed(0)
    network = build_network(ARCHITECTURES[arch].network, 3, 3, ARCHITECTURES[arch].settings)
    network.to(memory_format=torch.channels_last)
    seen = {}
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            twin = copy.deepcopy(layer)
            layer.register_forward_pre_hook(
                lambda _, x, n=name, t=twin: seen.update({n: (t, x[0])})
            )
    with torch.no_grad(), torch.autocast("cpu"):
        network(torch.randn(2, 3, 128, 128).contiguous(memory_format=torch.channels_last))
    for name, (layer, x) in seen.items():
        exact = layer.requires_grad_()(x.float())
        upstream = torch.randn_like(exact)
        with torch.autocast("cpu"):
            fast = layer(x)
        (right,), (got,) = (
            torch.autograd.grad(y, layer.weight, upstream.to(y.dtype)) for y in (exact, fast)
        )
        assert (got - right).norm() < 0.03 * right.norm(), name
