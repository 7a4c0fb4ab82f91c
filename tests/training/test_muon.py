import pytest
import torch
from timm.optim.muon import Muon as TimmMuon
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from landtrace_training.muon import Muon, orthogonalised


def layers():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 3),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.Conv2d(16, 40, 1),
        nn.Conv2d(16, 40, 1),
    ).to(memory_format=torch.channels_last)


def take_steps(network, optimiser):
    torch.manual_seed(1)
    for _ in range(5):
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        optimiser.step()


@pytest.mark.parametrize("shape", [(16, 144), (144, 16), (32, 32)])
def test_singular_values_come_close_to_one_and_their_vectors_stay(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = torch.logspace(3, 1, min(shape))
    found = orthogonalised((left * values @ right)[None])[0]
    assert torch.linalg.matrix_norm(found - left @ right, 2) < 0.15


def test_a_gradient_of_low_rank_or_of_nothing_gives_a_bounded_step():
    narrow = torch.randn(1, 256, 1) @ torch.randn(1, 2304)
    assert torch.linalg.matrix_norm(orthogonalised(narrow), 2) < 1.15
    assert not orthogonalised(torch.zeros(1, 8, 8)).any()


def test_the_steps_are_those_of_another_implementation():
    start, ours, theirs = layers(), layers(), layers()
    take_steps(ours, Muon([{"params": ours.parameters(), "weight_decay": 0.1}], 0.01, False))
    take_steps(theirs, TimmMuon(theirs.parameters(), 0.01, weight_decay=0.1, nesterov=True))
    for first, one, other in zip(*(n.parameters() for n in (start, ours, theirs)), strict=True):
        assert (one - other).norm() < 0.05 * (other - first).norm()


def test_no_half_precision_is_used_which_most_processors_would_emulate():
    types = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, arguments=(), named=None):
            types.update(a.dtype for a in arguments if isinstance(a, torch.Tensor))
            return function(*arguments, **named or {})

    network = layers()
    with Watch():
        take_steps(network, Muon([{"params": network.parameters()}], 0.01, False))
    assert types == {torch.float32}
