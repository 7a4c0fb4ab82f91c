"""What training minimises, and how."""

from collections.abc import Sequence

import torch
from torch import Tensor

from landtrace.networks import Network
from landtrace_training.recipe import OptimiserTable


def targets(labels: Tensor, classes: int) -> Tensor:
    """Each pixel's true class as weights (N, classes, H, W); all 0 where it is unknown."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)[:, None, None]).float()


def remembering(truth: Tensor, original: Tensor, vague: Sequence[int]) -> Tensor:
    """Share the background among the `vague` classes as the `original` model's logits do.

    The first of them is the background; the others have no labels, so "background" may mean them.
    """
    shared = truth[:, vague[:1]] * original[:, vague].float().softmax(1)
    return truth.index_copy(1, torch.tensor(vague, device=truth.device), shared)


def segmentation_loss(logits: Tensor, truth: Tensor, dice: float) -> Tensor:
    """Cross-entropy over labelled pixels, plus `dice` times the batch's mean Dice loss."""
    log_odds = logits.float().contiguous().log_softmax(1)
    known = truth.sum(1, keepdim=True)
    loss = -(log_odds * truth).sum() / known.sum().clamp(min=1)
    if dice:
        found = log_odds.exp() * known
        both, total = (found * truth).sum((0, 2, 3)), (found + truth).sum((0, 2, 3))
        # The slack keeps a class that the batch lacks from ruling the gradient.
        slack = 1 + 0.002 * known.sum()
        loss = loss + dice * (1 - (2 * both + slack) / (total + slack)).mean()
    return loss


def make_optimiser(network: Network, table: OptimiserTable) -> torch.optim.Optimizer:
    """Each group's `factor` scales its learning rate. Norms and position tables do not decay."""
    encoder = set(network.backbone.parameters()) if network.backbone else set()
    groups: dict[tuple[float, bool, bool], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            # Muon's steps are too small for the last layer to open up to a new class in time.
            hurried = name.startswith("head.") and table.head_factor > 1
            factor = table.encoder_factor if parameter in encoder else 1.0
            decays = parameter.ndim > 1 and "position_bias" not in name
            key = (table.head_factor if hurried else factor, decays, hurried)
            groups.setdefault(key, []).append(parameter)
    described = [
        {"params": params, "factor": factor, "weight_decay": table.weight_decay * decays}
        | ({"use_fallback": True} if hurried else {})
        for (factor, decays, hurried), params in groups.items()
    ]
    if table.name == "muon":
        from timm.optim.muon import Muon

        return Muon(described, lr=table.learning_rate, nesterov=True)
    kind = torch.optim.AdamW if table.name == "adamw" else torch.optim.Adam
    return kind(described, lr=table.learning_rate, fused=True)


def rate_factor(progress: float, table: OptimiserTable) -> float:
    """The share of the peak learning rate: a linear warm-up, a hold, then polynomial decay."""
    rising = min(1.0, (progress + 1e-4) / table.warmup) if table.warmup else 1.0
    return float(rising * min(1.0, max(0.0, 1 - progress) / (1 - table.hold)) ** table.power)
