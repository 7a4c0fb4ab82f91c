"""The Muon optimiser (Jordan and others, 2024), in float32.

torch's and timm's compute in bfloat16, which most laptops' processors and older GPUs only emulate.
There, their update takes longer than the network's own passes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
BETAS = (0.9, 0.95)
EPSILON = 1e-7
ADAM_RMS = 0.2
"""About the size of Adam's steps, which Muon's are scaled to, so that one rate suits both."""
QUINTICS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)
"""Odd polynomials that, one after another, take singular values from 0.002 to 1 close to 1."""
NARROWEST, MOST_OBLONG = 4, 128


class Muon(torch.optim.Optimizer):
    """Matrices take orthogonal steps. Other parameters, and groups marked `adam`, take NAdamW's.

    Parameters of one shape are stacked, so that a step takes few kernels. Nothing waits for the
    device, so a CUDA graph can hold a step.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, capturable: bool) -> None:
        defaults = {"lr": lr, "weight_decay": 0.0, "adam": False, "capturable": capturable}
        super().__init__(groups, defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            alike = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    alike[parameter.shape].append(parameter)
            for parameters in alike.values():
                self._step(parameters, group)

    def _step(self, parameters: Sequence[Tensor], group: dict[str, Any]) -> None:
        """Update parameters of one shape. The first of them keeps the state of all."""
        rule = _muon if _is_matrix(parameters[0]) and not group["adam"] else _nadam
        gradients = torch.stack([p.grad for p in parameters if p.grad is not None])
        # The state gets the layout that a checkpoint gives it; on Windows another rounds otherwise.
        update = rule(gradients.contiguous(), self.state[parameters[0]])
        kept = 1 - group["lr"] * group["weight_decay"]
        values = torch.stack(list(parameters)).mul_(kept).sub_(update.mul_(group["lr"]))
        torch._foreach_copy_(list(parameters), values.unbind())


def orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices (N, rows, columns) with singular values close to 1, by Newton-Schulz iteration.

    The iteration runs on the Gram matrix, which for a convolution is nine times smaller.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=EPSILON)
    gram = matrices @ matrices.mT
    factors: list[Tensor] = []
    for linear, cubic, quintic in QUINTICS:
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(torch.bmm, reversed(factors)) @ matrices


def _is_matrix(parameter: Tensor) -> bool:
    if parameter.ndim < 2 or parameter.shape[1] == 1:
        return False
    short, long = sorted((len(parameter), parameter[0].numel()))
    return short >= NARROWEST and long <= MOST_OBLONG * short


def _muon(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if not state:
        state["momentum_buffer"] = torch.zeros_like(gradient)
    ahead = gradient.lerp(state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
    matrices = orthogonalised(ahead.flatten(2))
    return matrices.mul_(ADAM_RMS * math.sqrt(max(matrices.shape[1:]))).reshape(gradient.shape)


def _nadam(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if not state:
        state["step"] = gradient.new_zeros(())
        state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(gradient) for _ in BETAS)
    (first, second), step = BETAS, state["step"].add_(1)
    ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - first), first)
    spread = state["exp_avg_sq"].lerp_(gradient.square(), 1 - second) / (1 - second**step)
    return ahead / ((1 - first**step) * (spread.sqrt() + EPSILON))
