"""One training step: augment on the device, predict in mixed precision, and update."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from landtrace.errors import LandtraceError
from landtrace.inference.device import Device
from landtrace.models.card import WHITE
from landtrace.models.file import Model
from landtrace.models.standardise import Standardiser
from landtrace_training.augmentation import augment
from landtrace_training.objective import (
    make_optimiser,
    rate_factor,
    remembering,
    segmentation_loss,
    targets,
)
from landtrace_training.recipe import Recipe
from landtrace_training.sheets import EMPTY

MAX_BAD_STEPS = 3


class Learner:
    """`vague` lists the background's index and those of classes that must not be unlearnt.

    The first `known` classes are the original model's.
    """

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        device: Device,
        *,
        vague: list[int],
        known: int,
        freeze: bool,
        shared: bool,
    ) -> None:
        self._recipe, self._device, self._vague, self._known = recipe, device, vague, known
        layout: dict[str, Any] = {"memory_format": torch.channels_last}
        self.network = model.network.to(device.where, **layout).train()
        self._original = copy.deepcopy(self.network).fold().to(**layout) if vague[1:] else None
        for layer in self.network.modules() if vague[1:] else ():
            if isinstance(layer, nn.BatchNorm2d):  # statistics of imagery without a class erase it
                layer.eval()
        if freeze and self.network.encoding_part is not None:
            self.network.encoding_part.requires_grad_(False).eval()
        self._forward: nn.Module = DistributedDataParallel(self.network) if shared else self.network
        self._standardise = Standardiser(model.card).to(device.where)
        self.optimiser = make_optimiser(self.network, recipe.optimiser)
        self._scaler = torch.amp.GradScaler(
            device.where.type, enabled=device.dtype == torch.float16
        )
        keys = [entry.key for entry in model.card.classes]
        self._water = keys.index("water") if "water" in keys else None
        self._bad_steps, self.learning_rate = 0, 0.0

    def step(self, windows: Tensor, labels: Tensor, crop: int, progress: float, seed: int) -> float:
        """Learn from windows (N, W, W, bands) and their labels, and return the loss."""
        where, dtype, table = self._device.where, self._device.dtype, self._recipe.optimiser
        self.learning_rate = table.learning_rate * rate_factor(progress, table)
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate * group["factor"]
        torch.manual_seed(seed)
        pixels = windows.to(where).permute(0, 3, 1, 2).contiguous().float() / WHITE
        pixels, labels = augment(
            pixels, labels.to(where), crop, self._recipe.augmentation, seed, self._water
        )
        inputs = self._standardise(pixels * WHITE, labels != EMPTY)
        for index in self._vague[1:]:  # the synthetic town's labels of it
            labels = labels.masked_fill(labels == index, self._vague[0])
        truth = targets(labels, self.network.classes)
        try:
            with torch.autocast(where.type, dtype, enabled=dtype != torch.float32):
                logits = self._forward(inputs)
                original = None if self._original is None else self._original(inputs)
            drift: Tensor | float = 0.0
            if original is not None:
                logits, drift = remembering(logits, original, self._vague)
            loss = segmentation_loss(logits, truth, table.dice) + drift
            self._scaler.scale(loss).backward()
        except torch.OutOfMemoryError as error:
            raise LandtraceError(
                f"A batch does not fit into the memory of {self._device}. Try --set"
                f" sampling.batch_size={max(1, len(windows) // 2)}."
            ) from error
        self._scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), table.clip or float("inf"))
        sound = bool(norm.isfinite()) or (self._scaler.is_enabled() and bool(loss.isfinite()))
        self._bad_steps = 0 if sound else self._bad_steps + 1
        if self._bad_steps >= MAX_BAD_STEPS:
            raise LandtraceError(
                "The loss or its gradient is not finite. Try --precision fp32, or a lower"
                " optimiser.learning_rate."
            )
        if sound or self._scaler.is_enabled():  # the scaler skips an overflowing step by itself
            self._update()
        self._scaler.update()
        self.optimiser.zero_grad()
        return float(loss.detach())

    @torch.no_grad()
    def _update(self) -> None:
        """Only a new class's row of the last layer keeps its higher rate; it would wreck the
        others.
        """
        rows = [parameter[: self._known] for parameter in self.network.head.parameters()]
        before = [row.clone() for row in rows]
        self._scaler.step(self.optimiser)
        for row, earlier in zip(rows, before, strict=True):
            row.lerp_(earlier, 1 - 1 / self._recipe.optimiser.head_factor)
