"""One training step: augment on the device, predict in mixed precision, and update."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from landtrace.errors import LandtraceError
from landtrace.inference.device import Device
from landtrace.inference.fused import moved
from landtrace.inference.replay import Replay
from landtrace.models.card import WHITE
from landtrace.models.file import Model
from landtrace.models.standardise import Standardiser
from landtrace_training.augmentation import augment
from landtrace_training.objective import (
    distillation_loss,
    make_optimiser,
    rate_factor,
    remembering,
    segmentation_loss,
    targets,
)
from landtrace_training.recipe import Recipe
from landtrace_training.sheets import EMPTY

MAX_BAD_STEPS = 3


class _Adviser:
    """A copy of a model that only predicts: pixels and their validity to logits."""

    def __init__(self, model: Model, device: Device) -> None:
        self._standardise, self._dtype = Standardiser(model.card).to(device.where), device.dtype
        self._network = moved(copy.deepcopy(model.network).fold(), device)

    @torch.no_grad()
    def __call__(self, pixels: Tensor, seen: Tensor) -> Tensor:
        logits: Tensor = self._network(self._standardise(pixels, seen).to(self._dtype))
        return logits


class Learner:
    """`vague` lists the background's index and those of classes that must not be unlearnt.

    The first `known` classes are the original model's. On a GPU, a step is two CUDA graphs.
    """

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        device: Device,
        *,
        teacher: Model | None,
        vague: list[int],
        known: int,
        freeze: bool,
        shared: bool,
    ) -> None:
        self._recipe, self._device, self._vague, self._known = recipe, device, vague, known
        self._vague_index = torch.tensor(vague, device=device.where)
        self._original = _Adviser(model, device) if vague[1:] else None
        self._teacher = _Adviser(teacher, device) if teacher else None
        layout: dict[str, Any] = {"memory_format": torch.channels_last}
        self.network = model.network.to(device.where, **layout).train()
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
        self._keys = [entry.key for entry in model.card.classes]
        self._bad_steps, self.learning_rate, self._crop = 0, 0.0, 0
        self._gpu = device.where.type == "cuda"
        self._run_backward = Replay(self._backward, device.where, enabled=self._gpu and not shared)
        self._run_update = Replay(
            self._update, device.where, enabled=self._gpu and not self._scaler.is_enabled()
        )

    def step(self, windows: Tensor, labels: Tensor, crop: int, progress: float, seed: int) -> float:
        """Learn from windows (N, W, W, bands) and their labels, and return the loss."""
        where, table, self._crop = self._device.where, self._recipe.optimiser, crop
        self.learning_rate = table.learning_rate * rate_factor(progress, table)
        for group in self.optimiser.param_groups:
            group["lr"] *= 0  # in place, if it is a tensor
            group["lr"] += self.learning_rate * group["factor"]
        torch.manual_seed(seed)
        try:
            loss = self._run_backward(*(t.to(where, non_blocking=True) for t in (windows, labels)))
        except torch.OutOfMemoryError as error:
            raise LandtraceError(
                f"A batch does not fit into the memory of {self._device}. Try --set"
                f" sampling.batch_size={max(1, len(windows) // 2)}."
            ) from error
        self._scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), table.clip or float("inf"))
        value = float(loss)
        sound = bool(norm.isfinite()) or (self._scaler.is_enabled() and math.isfinite(value))
        self._bad_steps = 0 if sound else self._bad_steps + 1
        if self._bad_steps >= MAX_BAD_STEPS:
            raise LandtraceError(
                "The loss or its gradient is not finite. Try --precision fp32, or a lower"
                " optimiser.learning_rate."
            )
        if sound or self._scaler.is_enabled():  # the scaler skips an overflowing step by itself
            self._run_update()
        self._scaler.update()
        return value

    def _backward(self, windows: Tensor, labels: Tensor) -> Tensor:
        """Leave the gradients of a batch in the parameters, and return its loss."""
        table, dtype = self._recipe.optimiser, self._device.dtype
        self.optimiser.zero_grad(set_to_none=not self._gpu)  # graphs need them to stay in place
        pixels = windows.permute(0, 3, 1, 2).contiguous().float() / WHITE
        pixels, labels = augment(pixels, labels, self._crop, self._recipe.augmentation, self._keys)
        pixels, seen = pixels * WHITE, labels != EMPTY
        for index in self._vague[1:]:  # the synthetic town's labels of it
            labels = labels.masked_fill(labels == index, self._vague[0])
        with torch.autocast(pixels.device.type, dtype, enabled=dtype != torch.float32):
            logits = self._forward(self._standardise(pixels, seen))
        loss = torch.zeros((), device=pixels.device)
        if self._teacher:
            loss += table.distil * distillation_loss(logits, self._teacher(pixels, seen), seen)
        if self._original:
            logits, drift = remembering(logits, self._original(pixels, seen), self._vague_index)
            loss += drift
        loss += segmentation_loss(logits, targets(labels, self.network.classes), table)
        self._scaler.scale(loss).backward()
        return loss.detach()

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
