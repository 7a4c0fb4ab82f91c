"""What an ONNX model's output means, told from a trial run, and how it becomes probabilities."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from landtrace.errors import LandtraceError
from landtrace.legend import BACKGROUND, class_key

Kind = Literal["logits", "probabilities", "class ids"]

SLACK = 1e-3


@dataclass(frozen=True)
class Output:
    """`names` are by class id. With a `threshold`, each channel is a sigmoid of its own, and the
    background, which has no channel, is where none reaches it.
    """

    kind: Kind
    names: dict[int, str]
    threshold: float | None = None

    def probabilities(self, scores: Tensor) -> Tensor:
        """From the model's scores (N, channels, H, W), to (N, classes, H, W)."""
        if not scores.isfinite().all():
            raise LandtraceError("The ONNX model's output is not finite.")
        if self.kind == "logits":
            scores = scores.softmax(1) if self.threshold is None else scores.sigmoid()
        elif self.kind == "class ids":
            self._require(scores, len(self.names) - 1, torch.equal(scores, scores.round()))
            return functional.one_hot(scores[:, 0].long(), len(self.names)).movedim(-1, 1).float()
        else:
            self._require(scores, 1)
        if self.threshold is not None:
            background = (1 - scores.amax(1, keepdim=True)) * self.threshold
            scores = torch.cat([background, scores * (1 - self.threshold)], dim=1)
        return scores / scores.sum(1, keepdim=True).clamp(min=1e-9)

    def _require(self, scores: Tensor, most: int, holds: bool = True) -> None:
        low, high = float(scores.min()), float(scores.max())
        if not (holds and low >= -SLACK and high <= most + SLACK):
            raise LandtraceError(
                f"The ONNX model gave {self.kind} from 0 to {most} in a trial, but gives {low:.3g}"
                f" to {high:.3g} on this imagery. Export it with a softmax over the classes at its"
                " end, and name them all in its class_names."
            )


def output_of(trial: NDArray[Any], stated: dict[int, str], threshold: float) -> Output:
    """The meaning of a `trial`'s scores (N, channels, H, W), given the `stated` class names."""
    channels = trial.shape[1]
    whole = trial.min() >= 0 and (trial == trial.round()).all()
    if channels == 1 and whole and (len(stated) > 2 or trial.max() > 1):
        if trial.max() > max(stated, default=0):
            raise ValueError(
                f"it gives class ids up to {trial.max():g}, and names {len(stated)} classes. Name"
                " them all in its class_names"
            )
        return Output("class ids", _named(stated, max(stated) + 1))
    bounded = trial.min() >= -SLACK and trial.max() <= 1 + SLACK
    kind: Kind = "probabilities" if bounded else "logits"
    if channels == 1 and len(stated) <= 2:
        name = stated.get(1) or stated.get(0) or "class_1"
        return Output(kind, {0: BACKGROUND, 1: name}, threshold)
    sigmoids = bounded and abs(trial.sum(axis=1) - 1).max() > 0.01
    has_background = BACKGROUND in map(class_key, stated.values())
    if sigmoids and len(stated) == channels + 1 and class_key(stated.get(0, "")) == BACKGROUND:
        return Output(kind, _named(stated, channels + 1), threshold)
    if len(stated) > channels:
        raise ValueError(f"it names {len(stated)} classes but gives {channels}")
    if sigmoids and not has_background:
        first = min(stated, default=0) if max(stated, default=0) >= channels else 0
        shifted = {index + 1 - first: name for index, name in stated.items()}
        return Output(kind, _named(shifted, channels + 1), threshold)
    return Output(kind, _named(stated, channels))


def _named(stated: dict[int, str], count: int) -> dict[int, str]:
    return {i: stated.get(i) or (f"class_{i}" if i else BACKGROUND) for i in range(count)}
