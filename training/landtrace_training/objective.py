"""What training minimises, and how."""

import torch
from torch import Tensor
from torch.nn import functional

from landtrace.networks import Network
from landtrace_training.muon import Muon
from landtrace_training.recipe import OptimiserTable

NEVER = -1e4
MEMORY_WEIGHT = 0.2
TEMPERATURE = 2
BATCH_SLACK, CROP_SLACK = 0.002, 0.01
"""Shares of the area, which keep a class that is absent from ruling a Dice loss's gradient."""


def targets(labels: Tensor, classes: int) -> Tensor:
    """Each pixel's true class as weights (N, classes, H, W); all 0 where it is unknown."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)[:, None, None]).float()


def remembering(logits: Tensor, original: Tensor, vague: Tensor) -> tuple[Tensor, Tensor]:
    """Logits in which the `vague` classes count as the first, and the cost of forgetting them.

    The first is the background; the others have no labels, so "background" may mean them. Their
    logits are held to the `original` model's against the background's, also where they are absent.
    """
    logits = logits.float().contiguous()
    new, old = logits.index_select(1, vague), original.index_select(1, vague).float()
    drift = functional.smooth_l1_loss(new[:, 1:] - new[:, :1], old[:, 1:] - old[:, :1])
    merged = logits.index_fill(1, vague, NEVER).index_copy(1, vague[:1], new.logsumexp(1, True))
    return merged, MEMORY_WEIGHT * drift


def segmentation_loss(logits: Tensor, truth: Tensor, table: OptimiserTable) -> Tensor:
    """Cross-entropy over labelled pixels, plus the Dice losses of the batch and of each crop."""
    log_odds = logits.float().contiguous().log_softmax(1)
    known = truth.sum(1, keepdim=True)
    loss = -(log_odds * truth).sum() / known.sum().clamp(min=1)
    if table.dice or table.crop_dice:
        found = log_odds.exp() * known
        both, total, area = (t.sum((2, 3)) for t in (found * truth, found + truth, known))
        of_batch = _dice_loss(both.sum(0), total.sum(0), BATCH_SLACK * area.sum())
        of_crops = _dice_loss(both, total, CROP_SLACK * area)
        loss = loss + table.dice * of_batch + table.crop_dice * of_crops
    return loss


def _dice_loss(both: Tensor, total: Tensor, slack: Tensor) -> Tensor:
    return (1 - (2 * both + slack + 1) / (total + slack + 1)).mean()


def distillation_loss(logits: Tensor, taught: Tensor, seen: Tensor) -> Tensor:
    """How far the softened odds are from a teacher's, wherever there is imagery."""
    own, wanted = ((t.float().contiguous() / TEMPERATURE).log_softmax(1) for t in (logits, taught))
    apart = (wanted.exp() * (wanted - own)).sum(1)
    return TEMPERATURE**2 * (apart * seen).sum() / seen.sum().clamp(min=1)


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
            hurried = name.startswith("head.") and table.head_factor > 1
            factor = table.encoder_factor if parameter in encoder else 1.0
            decays = parameter.ndim > 1 and "position_bias" not in name
            key = (table.head_factor if hurried else factor, decays, hurried)
            groups.setdefault(key, []).append(parameter)
    described = [
        {"params": params, "factor": factor, "weight_decay": table.weight_decay * decays}
        | ({"adam": True} if hurried else {})
        | ({"lr": network.head.weight.new_zeros(())} if gpu else {})
        for (factor, decays, hurried), params in groups.items()
    ]
    if table.name == "muon":
        return Muon(described, lr=table.learning_rate, capturable=gpu)
    kind = torch.optim.AdamW if table.name == "adamw" else torch.optim.Adam
    return kind(described, lr=table.learning_rate, fused=True, capturable=gpu)


def rate_factor(progress: float, table: OptimiserTable) -> float:
    """The share of the peak learning rate: a linear warm-up, a hold, then polynomial decay."""
    rising = min(1.0, (progress + 1e-4) / table.warmup) if table.warmup else 1.0
    return float(rising * min(1.0, max(0.0, 1 - progress) / (1 - table.hold)) ** table.power)
