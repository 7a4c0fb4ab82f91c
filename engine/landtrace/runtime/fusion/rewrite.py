"""A folded network rewritten for one device: the same function in fewer, larger kernels."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from landtrace.networks import Network
from landtrace.networks.dino import DinoNet
from landtrace.networks.layers import ConvNorm
from landtrace.networks.msnet_modules import LIU, ShuffleUnit
from landtrace.networks.swin import SwinEncoder
from landtrace.runtime.device import Device
from landtrace.runtime.fusion.kernels import convolution
from landtrace.runtime.fusion.swin_block import WindowBlock
from landtrace.runtime.fusion.vit_block import VitBlock

FLOAT_BLOCKS = 2
"""So many of dino's first blocks do without int8, whose error is largest there."""


def moved(network: Network, device: Device) -> Network:
    """The network as it is, channels-last on the device and in its type."""
    layout: dict[str, Any] = {"memory_format": torch.channels_last}
    return network.requires_grad_(False).to(device.where, device.dtype, **layout)


def fused(network: Network, device: Device) -> Network:
    """Rewrite a folded network in place, and move it to the device. It can then only predict."""
    for name, module in list(network.named_modules()):
        if isinstance(module, ShuffleUnit):
            network.set_submodule(name, _as_convolutions(module))
    in_float32_on_cpu = device.where.type == "cpu" and device.dtype == torch.float32
    for name, module in list(moved(network, device).named_modules()):
        if isinstance(module, ConvNorm) and isinstance(module.conv, nn.Conv2d):
            network.set_submodule(
                name, convolution(module.conv, module.activation, int8=device.int8)
            )
        elif isinstance(module, LIU) and module.skips and in_float32_on_cpu:
            from landtrace.runtime.fusion.pooling import ComparingPooling  # it loads Numba

            module.pooling = ComparingPooling()
        elif isinstance(module, SwinEncoder):
            for stage in module.swin.layers:
                stage.blocks = nn.Sequential(*(WindowBlock(b, device.int8) for b in stage.blocks))
        elif isinstance(module, DinoNet):
            module.subpixel[0] = convolution(cast(nn.Conv2d, module.subpixel[0]), nn.Identity())
            blocks = enumerate(module.vit.blocks)
            module.vit.blocks = nn.Sequential(
                *(VitBlock(block, device.int8 and n >= FLOAT_BLOCKS) for n, block in blocks)
            )
    network.set_submodule("head", convolution(network.head, nn.Identity()))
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
    mix = leave.weight[:, :, 0, 0]
    same = torch.eye(half).to(one)
    one[:half, :half, 0, 0] = two[0::2, :half, 1, 1] = same
    one[half:, half:], one_bias[half:] = enter.weight, enter.get_parameter("bias")
    two[1::2, half:] = mix[..., None, None] * depthwise.get_parameter("weight")[:, 0]
    two_bias[1::2] = mix @ depthwise.get_parameter("bias") + leave.get_parameter("bias")
    return nn.Sequential(first, second)


def _zeroed(layer: ConvNorm) -> tuple[Tensor, Tensor]:
    layer.fold()
    weight, bias = (parameter.detach().zero_() for parameter in layer.conv.parameters())
    return weight, bias
