"""The model file: one `.safetensors` whose metadata is its card. Nothing is unpickled."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from landtrace.core.files import atomic_path
from landtrace.models.card import (
    METADATA_KEY,
    BaseWeights,
    Card,
    damaged,
    model_path,
    read_safetensors_card,
)
from landtrace.networks import Network, build_network

MAX_BASE_PARAMETERS = 150_000_000


@dataclass(frozen=True)
class Model:
    """A network with its card."""

    card: Card
    network: Network


def untrained_network(card: Card) -> Network:
    """The network that a card describes, with random weights."""
    return build_network(
        card.network, len(card.bands), len(card.classes), card.settings, outline=card.outline
    )


def load_model(model: str | Path) -> Model:
    """Load a starter by name, or a model file, in float32 on the CPU."""
    path = model_path(model)
    card = read_safetensors_card(path)
    try:
        stored = load_file(path)
        accounted = sum(tensor.numel() for tensor in stored.values())
        with _parameter_limit(2 * accounted + (MAX_BASE_PARAMETERS if card.base else 0)):
            network = untrained_network(card)
        expected = _stored_state(network, card)
        shapes = [{(name, t.shape) for name, t in state.items()} for state in (stored, expected)]
        if odd := sorted(shapes[0] ^ shapes[1]):
            raise ValueError(f"its weights do not fit its card, starting with {odd[0][0]}")
        if not all(tensor.isfinite().all() for tensor in stored.values()):
            raise ValueError("some weights are not finite")
        if card.base:
            load_base(network, card.base)
        network.load_state_dict(stored, strict=False)
    except (SafetensorError, ValueError, TypeError, RuntimeError, ArithmeticError) as error:
        raise damaged(path, str(error).splitlines()[0]) from error
    return Model(card, network.eval())


def load_base(network: Network, base: BaseWeights) -> None:
    """Put pretrained weights into the network's backbone."""
    from timm.models import adapt_input_conv

    from landtrace.models.hub import fetch

    if network.backbone is None:
        raise ValueError("this network takes no base weights")
    weights = fetch(base)
    first = f"{network.backbone.pretrained_cfg['first_conv']}.weight"  # type: ignore[index]
    weights[first] = adapt_input_conv(network.bands, weights[first])
    missing = set(network.backbone.load_state_dict(weights, strict=False).missing_keys)
    if any(name.endswith(".weight") for name in missing):
        raise ValueError(f"{base.hub_id} does not fit the encoder")


def save_model(model: Model, path: Path) -> None:
    """Write a model, its weight matrices in float16. `network` must not be folded."""
    state = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in _stored_state(model.network, model.card).items()
    }
    with atomic_path(path) as draft:
        draft.write_bytes(save(state, {METADATA_KEY: model.card.to_json()}))


def _stored_state(network: Network, card: Card) -> dict[str, Tensor]:
    """The tensors that the file holds: all but the frozen ones of its base."""
    frozen = network.inherited if card.base else ()
    return {name: t for name, t in network.state_dict().items() if name not in frozen}


@contextmanager
def _parameter_limit(limit: int) -> Iterator[None]:
    """Stop building a network that is too large. A parameter is counted before it is filled."""
    sizes: dict[int, int] = {}
    builder = threading.get_ident()

    def count(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        if threading.get_ident() == builder and not parameter.is_meta:  # the hook is global
            sizes[id(parameter)] = parameter.numel()
            if sum(sizes.values()) > limit:
                raise ValueError("its card asks for a far larger network than its weights fill")

    with torch.nn.modules.module.register_module_parameter_registration_hook(count):
        yield
