"""A convolution with its bias and activation, in as few kernels as its device allows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.runtime.fusion import LANES

ACTIVATIONS = {nn.ReLU: "relu", nn.GELU: "gelu", nn.Identity: "none"}
ALIGNMENT = 8
"""Tensor cores take channels in multiples of this."""
DENSE_WIDTH = 64
"""Up to this width, a GPU does a grouped convolution quicker as a full one."""
ONEDNN_WIDTH = 2048
"""From this width, oneDNN's AVX2 kernel can take four times as long as a matrix product."""


def convolution(conv: nn.Conv2d, activation: nn.Module, *, int8: bool = False) -> nn.Module:
    """`activation(conv(x))` for channels-last maps, on the device and in the type of `conv`."""
    kind = ACTIVATIONS.get(type(activation))
    dtype = conv.weight.dtype
    pointwise = conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1
    if kind and conv.weight.is_cuda:
        if pointwise and conv.in_channels % ALIGNMENT == conv.out_channels % ALIGNMENT == 0:
            return _Product(conv, kind)
        if kind == "relu":
            return _CuDnn(conv)
    elif kind == "gelu" and int8 and _suits_int8(conv):
        from landtrace.runtime.fusion.int8 import Int8Conv  # Numba takes half a second to load

        return Int8Conv(conv)
    elif kind and dtype == torch.float32 and _suits_winograd(conv):
        from landtrace.runtime.fusion.winograd import Winograd  # Numba takes half a second to load

        return Winograd(conv, kind)
    elif kind and pointwise and conv.in_channels >= ONEDNN_WIDTH and _only_avx2():
        return _Product(conv, kind)
    elif kind and torch.backends.mkldnn.is_available() and dtype != torch.float16:
        return _OneDnn(conv, kind)
    return nn.Sequential(conv, activation)


def _only_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def _suits_int8(conv: nn.Conv2d) -> bool:
    """MFPI-Net's large kernels, but for those on the image. On small ones, Winograd is quicker."""
    return (
        conv.kernel_size in ((5, 5), (7, 7))
        and conv.stride == conv.dilation == (1, 1)
        and conv.groups == 1
    )


def _suits_winograd(conv: nn.Conv2d) -> bool:
    lanes = LANES * conv.groups
    return (
        conv.kernel_size == (3, 3)
        and conv.stride == conv.dilation == conv.padding == (1, 1)
        and conv.in_channels % lanes == conv.out_channels % lanes == 0
    )


def linear(weight: Tensor, bias: Tensor, *, int8: bool, gelu: bool = False) -> nn.Module:
    """A linear layer on tokens (N, L, C), optionally followed by a GELU."""
    if int8:
        from landtrace.runtime.fusion.int8 import Int8Linear  # Numba takes half a second to load

        return Int8Linear(weight, bias, gelu=gelu)
    return _Linear(weight, bias, nn.GELU() if gelu else nn.Identity())


class _Linear(nn.Module):
    """A linear layer as a 1 by 1 `convolution`.

    On AMD's processors with AVX-512, oneDNN's is twice as fast as torch's own matrix product.
    """

    def __init__(self, weight: Tensor, bias: Tensor, activation: nn.Module) -> None:
        super().__init__()
        conv = nn.Conv2d(weight.shape[1], len(weight), 1, device="meta")
        conv.weight, conv.bias = (nn.Parameter(t, False) for t in (weight[..., None, None], bias))
        self._convolution = convolution(conv, activation)

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = self._convolution(tokens[:, :, None].permute(0, 3, 1, 2))
        return out.permute(0, 2, 3, 1)[:, :, 0]


class _OneDnn(nn.Module):
    """Convolution, bias and activation as one oneDNN primitive, with its weights packed once."""

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self._conv, self._activation = conv, activation
        self._packed: tuple[torch.Size, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        conv = self._conv
        packed = self._packed
        ops = torch.ops.mkldnn
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        if packed is None or packed[0] != x.shape:
            weight = ops._reorder_convolution_weight(conv.weight, *geometry, x.shape)
            packed = self._packed = x.shape, weight
        out: Tensor = ops._convolution_pointwise.default(
            x.contiguous(memory_format=torch.channels_last),
            packed[1],
            conv.bias,
            *geometry,
            self._activation,
            [],
            "none",
        )
        return out


class _Product(nn.Module):
    """A 1 by 1 convolution as a matrix product, whose kernel also applies bias and activation."""

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self._weight, self._bias = conv.weight.flatten(1).contiguous(), conv.get_parameter("bias")
        self._activation = activation

    def forward(self, x: Tensor) -> Tensor:
        rows = x.permute(0, 2, 3, 1).flatten(0, 2)
        if self._activation == "none":
            out = torch.addmm(self._bias, rows, self._weight.T)
        else:
            gelu = self._activation == "gelu"
            out = torch._addmm_activation(self._bias, rows, self._weight.T, use_gelu=gelu)
        return out.view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)


class _CuDnn(nn.Module):
    """Convolution, bias and ReLU as one cuDNN kernel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.detach()
        self._groups = conv.groups
        if conv.groups > 1 and conv.in_channels <= DENSE_WIDTH:
            own = torch.eye(conv.groups).to(weight)[:, None, :, None, None, None]
            weight = (weight.unflatten(0, (conv.groups, -1))[:, :, None] * own).flatten(2, 3)
            weight = weight.flatten(0, 1)
            self._groups = 1
        self._spare = max(0, ALIGNMENT - conv.in_channels) if self._groups == 1 else 0
        weight = functional.pad(weight, (0, 0, 0, 0, 0, self._spare))
        self._weight = weight.contiguous(memory_format=torch.channels_last)
        self._bias = conv.get_parameter("bias")
        self._geometry = [list(map(int, v)) for v in (conv.stride, conv.padding, conv.dilation)]

    def forward(self, x: Tensor) -> Tensor:
        if self._spare:
            x = functional.pad(x.permute(0, 2, 3, 1), (0, self._spare)).permute(0, 3, 1, 2)
        x = x.contiguous(memory_format=torch.channels_last)
        out: Tensor = _conv_relu(x, self._weight, self._bias, *self._geometry, self._groups)
        return out


@torch.library.custom_op("landtrace::conv_relu", mutates_args=(), device_types="cuda")
def _conv_relu(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """An operator of its own, because the compiler cannot tell the shape of torch's."""
    out = torch.cudnn_convolution_relu(x, weight, bias, stride, padding, dilation, groups)
    return out.contiguous(memory_format=torch.channels_last)


@_conv_relu.register_fake
def _conv_relu_shape(*arguments: Any) -> Tensor:
    return functional.conv2d(*arguments).contiguous(memory_format=torch.channels_last)
