import pytest
import torch
from torch import nn

from landtrace.runtime.fusion.kernels import convolution
from landtrace.runtime.fusion.winograd import Winograd

ACTIVATIONS = {"relu": nn.ReLU(), "gelu": nn.GELU(), "none": nn.Identity()}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 7), (1, 6, 6), (3, 41, 38), (1, 128, 64)])
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(32, 48, 1), (48, 96, 3), (320, 96, 1)])
@torch.inference_mode()
def test_it_is_the_convolution_at_any_size(shape, activation, inputs, outputs, groups):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, groups=groups)
    x = torch.randn(*shape, inputs).permute(0, 3, 1, 2)
    wanted = ACTIVATIONS[activation](conv(x))
    for given in (x, x.contiguous()):
        torch.testing.assert_close(Winograd(conv, activation)(given), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(1, 3, 5), (2, 41, 38)])
@torch.inference_mode()
def test_any_number_of_threads_gives_the_same_bits(shape, monkeypatch):
    fast = Winograd(nn.Conv2d(32, 32, 3, padding=1), "relu")
    x = torch.randn(*shape, 32).permute(0, 3, 1, 2)
    results = []
    for threads in (1, 7):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(fast(x))
    assert torch.equal(*results)


@torch.inference_mode()
def test_even_ground_stays_exactly_even():
    x = torch.rand(1, 32, 1, 1).expand(-1, -1, 24, 24)
    inner = Winograd(nn.Conv2d(32, 32, 3, padding=1), "none")(x)[..., 4:8, 4:8]
    assert (inner == inner[..., :1, :1]).all()


@torch.inference_mode()
def test_relu_does_not_hide_a_damaged_value():
    x = torch.zeros(1, 32, 8, 8)
    x[0, 0, 3, 3] = torch.nan
    assert Winograd(nn.Conv2d(32, 32, 3, padding=1), "relu")(x)[0, :, 3, 3].isnan().all()


@pytest.mark.parametrize(
    "other",
    [
        {"stride": 2},
        {"dilation": 2},
        {"groups": 64},
        {"padding": 0},
        {"kernel_size": 5},
        {"in_channels": 35},
        {"out_channels": 36, "groups": 2},
    ],
)
@torch.inference_mode()
def test_other_convolutions_are_left_to_other_kernels(other):
    usual = {"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1}
    conv = nn.Conv2d(**usual | other)
    x = torch.randn(1, conv.in_channels, 12, 12)
    torch.testing.assert_close(convolution(conv, nn.ReLU())(x), conv(x).relu(), atol=1e-4, rtol=0)
