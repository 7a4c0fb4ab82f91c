"""What a network should give for a batch: its labels and its teacher's output, made into one."""

from typing import NamedTuple

import torch
from torch import Tensor

from landtrace_training.data.cache import EMPTY, ON_OUTLINE, OUTLINE_UNKNOWN
from landtrace_training.data.sampling import Batch


class Targets(NamedTuple):
    """Planes (N, channels, H, W) from 0 to 1, which are all 0 where nothing is known."""

    classes: Tensor
    """Each class's probability."""
    taught: Tensor
    """1 where a teacher has told the background from the classes that it may hide."""
    outline: Tensor
    outline_known: Tensor

    def stacked(self) -> Tensor:
        return torch.cat(list(self), dim=1)

    @classmethod
    def unstacked(cls, planes: Tensor) -> "Targets":
        return cls(*planes.split([planes.shape[1] - 3, 1, 1, 1], dim=1))

    def likeliest(self, labels: Tensor) -> Tensor:
        """The `labels` (N, H, W), with the likeliest class wherever a teacher has been."""
        likeliest = self.classes.max(1).indices.to(labels.dtype)
        return torch.where(self.taught[:, 0] > 0.5, likeliest, labels)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Labels (N, H, W) as probabilities (N, classes, H, W); all 0 where the class is unknown."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)[:, None, None]).float()


def make_targets(batch: Batch, background: int, distil: float) -> Targets:
    """Labels count 1 and the teacher `distil` where there are both; either counts alone.

    Where the `background` may hide other classes, the teacher divides it among them.
    """
    count = batch.unlabelled.shape[1]
    classes = one_hot(batch.labels, count)
    outline = (batch.outline == ON_OUTLINE)[:, None].float()
    outline_known = (batch.outline != OUTLINE_UNKNOWN)[:, None].float()
    if not batch.teacher.shape[3]:
        return Targets(classes, torch.zeros_like(outline), outline, outline_known)
    teacher = batch.teacher.permute(0, 3, 1, 2).contiguous().float() / 255
    total = teacher[:, :count].sum(1, keepdim=True)
    taught = ((total > 0.5) & (batch.labels != EMPTY)[:, None]).float()
    advised = teacher[:, :count] / total.clamp(min=0.5)

    hidden = advised * batch.unlabelled[..., None, None]
    possible = hidden.sum(1, keepdim=True) + advised[:, background, None]
    hidden = hidden / possible.clamp(min=1e-3) * classes[:, background, None]
    classes = classes + hidden
    classes[:, background] -= hidden.sum(1)

    def teachers_share(known: Tensor) -> Tensor:
        return taught * (1 - known / (1 + distil))

    classes = classes.lerp(advised, teachers_share(classes.sum(1, keepdim=True)))
    if teacher.shape[1] > count:
        outline = outline.lerp(teacher[:, count:], teachers_share(outline_known))
        outline_known = torch.maximum(outline_known, taught)
    return Targets(classes, taught, outline, outline_known)
