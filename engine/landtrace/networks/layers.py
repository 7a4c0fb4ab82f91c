"""Layers that the networks share."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

Activation = Callable[[], nn.Module]
RELU: Activation = partial(nn.ReLU, inplace=True)


class Foldable(nn.Module):
    """A layer that has a cheaper, equal form once it is trained."""

    def fold(self) -> None:
        raise NotImplementedError


class DilatedConv2d(nn.Conv2d):
    """A dilated convolution that trains in float32 on the CPU.

    In bfloat16 and channels-last, oneDNN returns wrong weight gradients for many channel counts.
    """

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.device.type == "cpu":
            with torch.autocast("cpu", enabled=False):
                return super().forward(input.float()).to(input.dtype)
        return super().forward(input)


class ConvNorm(Foldable):
    """Convolution, batch norm and activation, padded to keep the size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int],
        activation: Activation = RELU,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        rows, cols = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (rows // 2 * dilation, cols // 2 * dilation)
        kind = DilatedConv2d if dilation > 1 else nn.Conv2d
        self.conv: nn.Conv2d | nn.ConvTranspose2d = kind(
            inputs, outputs, (rows, cols), stride, padding, dilation, groups, bias=False
        )
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.activation(self.norm(self.conv(x)))
        return out

    def starting_at(self, mean: float, spread: float) -> Self:
        """Set what the batch norm gives before training."""
        nn.init.constant_(self.norm.get_parameter("bias"), mean)
        nn.init.constant_(self.norm.get_parameter("weight"), spread)
        return self

    @torch.no_grad()
    def start_gently(self) -> None:
        """Begin with the kernel's weight at its centre, and most values past the activation's
        knee.
        """
        weight = self.conv.weight
        rows, cols = weight.shape[2:]
        weight[:, :, rows // 2, cols // 2] *= rows * cols
        weight /= math.sqrt(rows * cols)
        if not isinstance(self.activation, nn.Identity):
            bias = self.norm.get_parameter("bias")
            bias.masked_fill_(bias == 0, 0.7)

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm, transpose=self.conv.transposed)
            self.norm = nn.Identity()


class UpConvNorm(ConvNorm):
    """A transposed convolution that doubles the size, with batch norm and activation."""

    def __init__(self, inputs: int, outputs: int, activation: Activation = RELU) -> None:
        super().__init__(inputs, outputs, 1, activation)
        self.conv = nn.ConvTranspose2d(inputs, outputs, 2, stride=2, bias=False)


class LowRankLinear(nn.Linear, Foldable):
    """A linear layer plus a trainable update of low rank (LoRA), which starts at zero."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__(base.in_features, base.out_features, device="meta")
        self.weight, self.bias = base.weight, base.bias
        self.down = nn.Parameter(torch.randn(rank, base.in_features) * base.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(base.out_features, rank))
        self.folded = False

    def forward(self, input: Tensor) -> Tensor:
        out = super().forward(input)
        if self.folded:
            return out
        return out + functional.linear(functional.linear(input, self.down), self.up)

    def fold(self) -> None:
        if not self.folded:
            self.weight = nn.Parameter(self.weight + self.up @ self.down, requires_grad=False)
            self.folded = True


def add_low_rank_updates(blocks: nn.Module, rank: int) -> None:
    """Turn every linear layer of `blocks` into a `LowRankLinear`, in place."""
    for name, module in list(blocks.named_modules()):
        if isinstance(module, nn.Linear):
            blocks.set_submodule(name, LowRankLinear(module, rank))


def box_mean(planes: Tensor, side: int) -> Tensor:
    """A box filter of an odd `side`. Sums of shifted views are quicker than average pooling."""
    sums = functional.pad(planes.float().contiguous(), (side // 2,) * 4, "replicate")
    for axis in (2, 3):
        views = [sums.narrow(axis, shift, planes.shape[axis]) for shift in range(side)]
        sums = sum(views[1:], start=views[0])
    return sums / side**2


def resize(x: Tensor, like: Tensor) -> Tensor:
    """Resize `x` bilinearly to the height and width of `like`."""
    return functional.interpolate(x, like.shape[-2:], mode="bilinear")


def mean_along(x: Tensor, axis: int) -> Tensor:
    """The mean of each column (axis 2) or row (3). On the CPU, pooling is ten times quicker."""
    if x.is_cuda or torch.compiler.is_compiling():
        return x.mean(axis, keepdim=True)
    return functional.adaptive_avg_pool2d(x, (1, x.shape[3]) if axis == 2 else (x.shape[2], 1))
