"""The segmentation networks. This package depends on torch and timm alone."""

from collections.abc import Mapping
from typing import Any

from landtrace.networks.base import Network
from landtrace.networks.dino import DinoNet
from landtrace.networks.mfpinet import MFPINet
from landtrace.networks.msnet import MSNet
from landtrace.networks.unet import UNet

__all__ = ["Network", "build_network"]

NETWORKS: Mapping[str, type[Network]] = {
    "dino": DinoNet,
    "mfpinet": MFPINet,
    "msnet": MSNet,
    "unet": UNet,
}


def build_network(
    name: str, bands: int, classes: int, settings: Mapping[str, Any], *, outline: bool = False
) -> Network:
    """Build an untrained network; `settings` are its class's keyword arguments.

    With `outline`, it has one more output after the classes', for the outlines of buildings.
    """
    if name not in NETWORKS:
        raise ValueError(f"unknown network {name!r}; expected one of {', '.join(NETWORKS)}")
    network = NETWORKS[name](bands, classes + int(outline), **settings)
    network.outline = outline
    network.inherited = frozenset(n for n, p in network.named_parameters() if not p.requires_grad)
    return network
