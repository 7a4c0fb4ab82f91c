"""The paper-size networks do what the papers say."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from landtrace.networks import build_network
from landtrace.networks.msnet_modules import EFA, SFR


def size_of(**switches):
    """MSNet's parameters, and its multiply-adds for 256 by 256 pixels."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network("msnet", 3, 3, switches).eval()
        network(torch.zeros(1, 3, 256, 256))
    return sum(p.numel() for p in network.parameters()), counter.get_total_flops() / 2


@pytest.mark.parametrize(
    ("switches", "parameters", "cost", "tolerance"),
    [
        ({"liu": False, "efa": False}, 0.039e6, 0.96e9, 0.08),
        ({"liu": False}, 0.039e6, 1.01e9, 0.12),
        ({"efa": False}, 17.5e6, 20e9, 0.11),
        ({}, 18.7e6, 21.86e9, 0.05),
    ],
)
def test_msnets_sizes_are_table_2s(switches, parameters, cost, tolerance):
    assert size_of(**switches) == pytest.approx((parameters, cost), rel=tolerance)


def test_efa_has_table_2s_hundred_weights_and_relates_all_positions():
    torch.manual_seed(0)
    efa = EFA(stride=8)
    assert sum(p.numel() for p in efa.parameters()) == pytest.approx(100, rel=0.1)
    pyramid, attended = efa(20 * torch.randn(1, 28, 12, 16))[0].flatten(1).T.chunk(2, dim=1)
    attention = (pyramid @ pyramid.T / pyramid.shape[1] ** 0.5).softmax(1)
    assert attention.shape == (12 * 16, 12 * 16)
    torch.testing.assert_close(attended, attention @ pyramid, atol=1e-4, rtol=1e-4)


def test_sfrs_residual_takes_the_shuffle_units_output():
    sfr = SFR(3, 16, stride=1, kernel=3).eval()
    pixels = torch.randn(1, 3, 16, 16)
    torch.nn.init.zeros_(sfr.residual.conv.weight)
    torch.testing.assert_close(sfr(pixels), sfr.units(sfr.enter(pixels)))


def test_liu_passes_up_only_the_pooling_indices_and_ends_with_two_transposed_convolutions():
    liu = build_network("msnet", 3, 3, {"width": 0.125, "efa": False}).liu.eval()
    torch.nn.init.zeros_(liu.fuse.conv.weight)  # nothing comes up from the deepest features
    one, other = liu(torch.randn(2, 3, 32, 32), [])
    assert torch.equal(one, other)
    assert [layer.conv.transposed for layer in liu.transposed] == [True, True]


@pytest.mark.parametrize("shifting", [True, False])
@torch.no_grad()
def test_in_swins_fourth_stage_a_tokens_change_reaches_the_next_window(shifting):
    settings = {"encoder": "swin_t", "widths": [6] * 5}
    settings |= {} if shifting else {"shift_last_stage": False}
    blocks = build_network("mfpinet", 3, 3, settings).backbone.layers[3].blocks.eval()
    tokens = torch.randn(1, 14, 14, 768).repeat(2, 1, 1, 1)
    tokens[1, 6, 6] = 10 * torch.randn(768)
    before, after = blocks(tokens)
    assert ((before - after)[7, 7].abs().max() > 1e-3) == shifting
