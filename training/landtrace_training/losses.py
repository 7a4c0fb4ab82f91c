"""What training minimises."""

import torch
from torch import Tensor
from torch.nn import functional

from landtrace.networks.layers import box_mean
from landtrace_training.recipe import OptimiserTable

NEVER = -1e4
"""The logit of a class that cannot be."""
FORGETTING_WEIGHT = 0.2
OUTLINE_DICE_WEIGHT = 0.3
INSIDE_WEIGHT = 5
BATCH_SLACK, CROP_SLACK = 0.002, 0.01
"""Shares of the area, which keep a class that is absent from ruling a Dice loss's gradient."""


def segmentation_loss(logits: Tensor, truth: Tensor, table: OptimiserTable) -> Tensor:
    """Cross-entropy over labelled pixels, plus the Dice losses of the batch and of each crop."""
    log_probabilities = logits.float().contiguous().log_softmax(1)
    known = truth.sum(1, keepdim=True)
    loss = -(log_probabilities * truth).sum() / known.sum().clamp(min=1)
    if table.dice or table.crop_dice:
        found = log_probabilities.exp() * known
        both, total, area = (t.sum((2, 3)) for t in (found * truth, found + truth, known))
        of_batch = _dice_loss(both.sum(0), total.sum(0), BATCH_SLACK * area.sum())
        of_crops = _dice_loss(both, total, CROP_SLACK * area)
        loss = loss + table.dice * of_batch + table.crop_dice * of_crops
    return loss


def _dice_loss(both: Tensor, total: Tensor, slack: Tensor) -> Tensor:
    return (1 - (2 * both + slack + 1) / (total + slack + 1)).mean()


def inside_weights(buildings: Tensor) -> Tensor:
    """Weights that favour the inside of `buildings`, since few of the outlines are party walls."""
    return 1 + INSIDE_WEIGHT * box_mean(buildings, 5) ** 4


def outline_loss(logits: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """Binary cross-entropy plus a Dice loss, weighted by `known`. All are (N, 1, H, W)."""
    logits = logits.float().contiguous()
    errors = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    found = logits.sigmoid()
    both = (found * truth * known).sum()
    total = ((found.square() + truth.square()) * known).sum()
    dice = _dice_loss(both, total, torch.zeros_like(both))
    return (errors * known).sum() / known.sum().clamp(min=1) + OUTLINE_DICE_WEIGHT * dice


def marginalised(
    logits: Tensor, truth: Tensor, hidden: Tensor, background: int
) -> tuple[Tensor, Tensor]:
    """Logits and truth for a marginal loss, in which `hidden` classes count as the `background`.

    A label of background then says nothing for or against them. `hidden` is (N, classes, H, W).
    """
    logits = logits.float().contiguous()
    is_background = (torch.arange(logits.shape[1], device=logits.device) == background)[
        :, None, None
    ]
    merged = logits.masked_fill(~(hidden | is_background), NEVER).logsumexp(1, keepdim=True)
    moved = (truth * hidden).sum(1, keepdim=True)
    return (
        torch.where(is_background, merged, logits.masked_fill(hidden, NEVER)),
        truth * ~hidden + moved * is_background,
    )


def forgetting_loss(logits: Tensor, original: Tensor, kept: Tensor, background: int) -> Tensor:
    """Learning without forgetting (Li and Hoiem, 2017), for the classes with the `kept` indices.

    Their logits are held to the `original` model's, relative to the background's.
    """
    new, old = (
        values.float().index_select(1, kept) - values[:, background, None].float()
        for values in (logits, original)
    )
    return FORGETTING_WEIGHT * functional.smooth_l1_loss(new, old)
