"""The optimiser's parameter groups, and the learning rate's schedule."""

import torch
from torch import Tensor

from landtrace.networks import Network
from landtrace_training.muon import Muon
from landtrace_training.recipe import OptimiserTable


def make_optimiser(network: Network, table: OptimiserTable) -> torch.optim.Optimizer:
    """Each group's `factor` scales its learning rate. Norms and position tables do not decay.

    On a GPU the rates are tensors, which a CUDA graph reads afresh each time.
    """
    gpu = network.head.weight.is_cuda
    encoder = set(network.backbone.parameters()) if network.backbone else set()
    groups: dict[tuple[float, bool, bool], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            # Muon's steps are too small for the last layer to open up to a new class in time.
            head_group = name.startswith("head.") and table.head_factor > 1
            factor = table.encoder_factor if parameter in encoder else 1.0
            decays = parameter.ndim > 1 and "position_bias" not in name
            key = (table.head_factor if head_group else factor, decays, head_group)
            groups.setdefault(key, []).append(parameter)
    described = [
        {"params": params, "factor": factor, "weight_decay": table.weight_decay * decays}
        | ({"adam": True} if head_group else {})
        | ({"lr": network.head.weight.new_zeros(())} if gpu else {})
        for (factor, decays, head_group), params in groups.items()
    ]
    if table.name == "muon":
        return Muon(described, lr=table.learning_rate, capturable=gpu)
    kind = torch.optim.AdamW if table.name == "adamw" else torch.optim.Adam
    return kind(described, lr=table.learning_rate, fused=True, capturable=gpu)


def rate_factor(progress: float, table: OptimiserTable) -> float:
    """The share of the peak learning rate: a linear warm-up, a hold, then polynomial decay."""
    rising = min(1.0, (progress + 1e-4) / table.warmup) if table.warmup else 1.0
    return float(rising * min(1.0, max(0.0, 1 - progress) / (1 - table.hold)) ** table.power)
