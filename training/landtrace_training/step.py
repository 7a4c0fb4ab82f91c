"""One training step: augment on the device, predict in mixed precision, and update."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from landtrace.errors import LandtraceError
from landtrace.legend import BACKGROUND
from landtrace.models.card import WHITE
from landtrace.models.file import Model
from landtrace.models.standardise import Standardiser
from landtrace.runtime.device import Device
from landtrace.runtime.fusion.cuda_graph import CudaGraph
from landtrace.runtime.fusion.rewrite import moved
from landtrace_training.data.augmentation import augment
from landtrace_training.data.cache import EMPTY
from landtrace_training.data.sampling import Batch
from landtrace_training.data.targets import Targets, make_targets
from landtrace_training.losses import (
    forgetting_loss,
    inside_weights,
    marginalised,
    outline_loss,
    segmentation_loss,
)
from landtrace_training.optim import make_optimiser, rate_factor
from landtrace_training.recipe import Recipe

MAX_BAD_STEPS = 3
REMINDED_SHARE = 1 / 3
"""Of a batch's crops, those that the starting model predicts too, at a third of a step's cost."""


class _FrozenModel:
    """A copy of a model that only predicts: standardised pixels to logits."""

    def __init__(self, model: Model, device: Device) -> None:
        self._dtype = device.dtype
        self._network = moved(copy.deepcopy(model.network).fold(), device)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self._network(pixels.to(self._dtype))
        return logits


class Learner:
    """A network with its optimiser. On a GPU, a step is two CUDA graphs.

    `unlabelled` lists the classes that have no labels anywhere, and must not be unlearnt.
    `old_outputs` lists the rows of the last layer that the starting model had trained.
    """

    def __init__(
        self,
        model: Model,
        recipe: Recipe,
        device: Device,
        *,
        unlabelled: Sequence[int],
        old_outputs: Sequence[int],
        freeze: bool,
        distributed: bool,
    ) -> None:
        self._recipe = recipe
        self._device = device
        self._gpu = device.where.type == "cuda"
        self._keys = [entry.key for entry in model.card.classes]
        self._background = self._keys.index(BACKGROUND) if BACKGROUND in self._keys else 0
        buildings = (n for n, entry in enumerate(model.card.classes) if entry.is_a("building"))
        self._building = next(buildings, None)
        self._marginal = bool(unlabelled or recipe.data.unlabelled)
        self._unlabelled = torch.tensor(unlabelled, dtype=torch.int64, device=device.where)
        self._old_outputs = torch.tensor(old_outputs, dtype=torch.int64, device=device.where)
        self._original = _FrozenModel(model, device) if unlabelled else None
        layout: dict[str, Any] = {"memory_format": torch.channels_last}
        self.network = model.network.to(device.where, **layout).train()
        for layer in self.network.modules() if unlabelled else ():
            if isinstance(layer, nn.BatchNorm2d):  # statistics of imagery without a class erase it
                layer.eval()
        if freeze and self.network.encoding_part is not None:
            self.network.encoding_part.requires_grad_(False).eval()
        self._forward: nn.Module = self.network
        if distributed:
            self._forward = DistributedDataParallel(self.network)
        self._standardise = Standardiser(model.card).to(device.where)
        self.optimiser = make_optimiser(self.network, recipe.optimiser)
        self._scaler = torch.amp.GradScaler(
            device.where.type, enabled=device.dtype == torch.float16
        )
        self.learning_rate = 0.0
        self._bad_steps = 0
        self._crop = 0
        self._run_backward = CudaGraph(
            self._backward, device.where, enabled=self._gpu and not distributed
        )
        self._run_update = CudaGraph(
            self._update, device.where, enabled=self._gpu and not self._scaler.is_enabled()
        )

    def step(self, batch: Batch, crop: int, progress: float, seed: int) -> float:
        """Learn from crops of side `crop` out of a batch's windows, and return the loss."""
        where = self._device.where
        table = self._recipe.optimiser
        self._crop = crop
        self.learning_rate = table.learning_rate * rate_factor(progress, table)
        for group in self.optimiser.param_groups:
            group["lr"] *= 0  # in place, if it is a tensor
            group["lr"] += self.learning_rate * group["factor"]
        torch.manual_seed(seed)
        try:
            loss = self._run_backward(*(t.to(where, non_blocking=True) for t in batch))
        except torch.OutOfMemoryError as error:
            raise LandtraceError(
                f"A batch does not fit into the memory of {self._device}. Try --set"
                f" sampling.batch_size={max(1, len(batch.pixels) // 2)}."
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

    def _backward(self, *planes: Tensor) -> Tensor:
        """Leave the gradients of a batch in the parameters, and return its loss."""
        batch = Batch(*planes)
        dtype = self._device.dtype
        self.optimiser.zero_grad(set_to_none=not self._gpu)  # graphs need them to stay in place
        targets = make_targets(batch, self._background, self._recipe.optimiser.distil)
        pixels, labels, stacked = augment(
            batch.pixels.permute(0, 3, 1, 2).contiguous().float() / WHITE,
            targets.likeliest(batch.labels) if batch.teacher.shape[3] else batch.labels,
            targets.stacked(),
            self._crop,
            self._recipe.augmentation,
            self._keys,
        )
        pixels = self._standardise(pixels * WHITE, labels != EMPTY)
        with torch.autocast(pixels.device.type, dtype, enabled=dtype != torch.float32):
            logits = self._forward(pixels)
        loss = self._loss(logits, Targets.unstacked(stacked), batch.unlabelled)
        if self._original:
            some = math.ceil(len(pixels) * REMINDED_SHARE)
            new, old = logits[:some], self._original(pixels[:some])
            loss = loss + forgetting_loss(new, old, self._unlabelled, self._background)
        self._scaler.scale(loss).backward()
        return loss.detach()

    def _loss(self, logits: Tensor, targets: Targets, unlabelled: Tensor) -> Tensor:
        table = self._recipe.optimiser
        of_classes = logits[:, : self.network.classes]
        truth = targets.classes
        if self._marginal:
            hidden = unlabelled[..., None, None] & (targets.taught < 0.5)
            of_classes, truth = marginalised(of_classes, truth, hidden, self._background)
        loss = segmentation_loss(of_classes, truth, table)
        if self.network.outline:
            weights = targets.outline_known
            if self._building is not None:
                weights = weights * inside_weights(targets.classes[:, self._building, None])
            outline = outline_loss(logits[:, -1:], targets.outline, weights)
            loss = loss + table.outline * outline
        return loss

    @torch.no_grad()
    def _update(self) -> None:
        """Step. The last layer's higher rate is for its new rows; it would wreck the old ones."""
        rows = self._old_outputs
        parameters = list(self.network.head.parameters())
        before = [parameter.index_select(0, rows) for parameter in parameters]
        self._scaler.step(self.optimiser)
        for parameter, earlier in zip(parameters, before, strict=True):
            share = 1 / self._recipe.optimiser.head_factor
            parameter.index_copy_(0, rows, earlier.lerp(parameter.index_select(0, rows), share))
