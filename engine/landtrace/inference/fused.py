"""A folded network rewritten for one device: the same function in fewer, larger kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from landtrace.inference.device import Device
from landtrace.inference.windows import WindowBlock
from landtrace.networks import Network
from landtrace.networks.layers import ConvNorm
from landtrace.networks.msnet import ShuffleUnit
from landtrace.networks.swin import SwinEncoder

ACTIVATIONS = {nn.ReLU: "relu", nn.GELU: "gelu", nn.Identity: "none"}
ALIGNMENT = 8
"""Tensor cores take channels in multiples of this."""
DENSE_WIDTH = 64
"""Up to this width, a GPU does a grouped convolution quicker as a full one."""


def fused(network: Network, device: Device) -> Network:
    """Rewrite a folded network in place, and move it to the device. It can then only predict."""
    for name, module in list(network.named_modules()):
        if isinstance(module, ShuffleUnit):
            network.set_submodule(name, _as_convolutions(module))
        elif isinstance(module, SwinEncoder):
            for stage in module.swin.layers:
                stage.blocks = nn.Sequential(*map(WindowBlock, stage.blocks))
    layout: dict[str, Any] = {"memory_format": torch.channels_last}
    network.requires_grad_(False).to(device.where, device.dtype, **layout)
    gpu = device.where.type == "cuda"
    if gpu or (torch.backends.mkldnn.is_available() and device.dtype != torch.float16):
        for name, module in list(network.named_modules()):
            if isinstance(module, ConvNorm) and isinstance(module.conv, nn.Conv2d):
                activation = ACTIVATIONS.get(type(module.activation))
                if activation:
                    layer = _on_gpu(module, activation) if gpu else _OneDnn(module.conv, activation)
                    network.set_submodule(name, layer)
    return network


def _as_convolutions(unit: ShuffleUnit) -> nn.Module:
    """Two full convolutions, with no splitting or interleaving.

    The kept channels pass through their ReLUs unchanged, as they come from ReLUs.
    """
    enter, depthwise, leave = (layer.get_submodule("conv") for layer in unit.branch)
    assert isinstance(enter, nn.Conv2d) and isinstance(leave, nn.Conv2d)
    half = enter.in_channels
    first, second = (ConvNorm(2 * half, 2 * half, side).eval().to(enter.weight) for side in (1, 3))
    (one, one_bias), (two, two_bias) = (_zeroed(layer) for layer in (first, second))
    mix, same = leave.weight[:, :, 0, 0], torch.eye(half).to(one)
    one[:half, :half, 0, 0] = two[0::2, :half, 1, 1] = same
    one[half:, half:], one_bias[half:] = enter.weight, enter.get_parameter("bias")
    two[1::2, half:] = mix[..., None, None] * depthwise.get_parameter("weight")[:, 0]
    two_bias[1::2] = mix @ depthwise.get_parameter("bias") + leave.get_parameter("bias")
    return nn.Sequential(first, second)


def _zeroed(layer: ConvNorm) -> tuple[Tensor, Tensor]:
    layer.fold()
    weight, bias = (parameter.detach().zero_() for parameter in layer.conv.parameters())
    return weight, bias


def _on_gpu(layer: ConvNorm, activation: str) -> nn.Module:
    conv = layer.conv
    assert isinstance(conv, nn.Conv2d)
    aligned = conv.in_channels % ALIGNMENT == conv.out_channels % ALIGNMENT == 0
    if conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1 and aligned:
        return _Product(conv, activation)
    return _CuDnn(conv) if activation == "relu" else layer


class _OneDnn(nn.Module):
    """Convolution, bias and activation as one oneDNN primitive, with its weights packed once."""

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        self._conv, self._activation = conv, activation
        self._packed: tuple[torch.Size, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        conv, packed, ops = self._conv, self._packed, torch.ops.mkldnn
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
        weight, self._groups = conv.weight.detach(), conv.groups
        if conv.groups > 1 and conv.in_channels <= DENSE_WIDTH:
            own = torch.eye(conv.groups).to(weight)[:, None, :, None, None, None]
            weight = (weight.unflatten(0, (conv.groups, -1))[:, :, None] * own).flatten(2, 3)
            weight, self._groups = weight.flatten(0, 1), 1
        self._spare = -conv.in_channels % ALIGNMENT if conv.in_channels < ALIGNMENT else 0
        self._spare *= self._groups == 1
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
