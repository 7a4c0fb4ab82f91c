"""The model that training starts from: a new one, or another with its classes extended."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from landtrace.errors import InputError
from landtrace.legend import BACKGROUND, LandClass, class_key
from landtrace.models import hub
from landtrace.models.card import Card
from landtrace.models.file import Model, load_base, load_model, untrained_network
from landtrace_training.architectures import architecture
from landtrace_training.recipe import ModelTable

NEW_CLASS_HANDICAP = 2.0
"""How far a new class's logit starts below the background's."""


def new_model(table: ModelTable, freeze: bool, **data: Any) -> Model:
    """`data` are the card's fields that come from the imagery and labels."""
    arch = architecture(table.arch)
    settings, base = arch.settings | table.settings, arch.base if table.pretrained else None
    if freeze and not base:
        raise InputError(
            "--freeze-encoder needs a pretrained encoder. Use --from, or another --arch."
        )
    if freeze:
        settings |= {"frozen_encoder": True} | (
            {"adapter_rank": 0} if "adapter_rank" in settings else {}
        )
    elif not base:
        settings = {
            k: v for k, v in settings.items() if k not in ("frozen_encoder", "adapter_rank")
        }
    try:
        card = Card(
            network=arch.network,
            settings=settings,
            tile_size=table.tile_size or arch.tile_size,
            **data,
        )
        network = untrained_network(card)
        if base:
            pinned = hub.pin(base)
            load_base(network, pinned)
            card = replace(card, base=pinned if network.inherited else None)
    except (TypeError, ValueError) as error:
        raise InputError(f"The recipe's [model] cannot be built: {error}.") from error
    return Model(card, network)


def blended(model: Model, start: Mapping[str, Tensor], share: float) -> Model:
    """A copy whose weights have gone this share of the way back to those at the `start`."""
    if not share:
        return model
    network = copy.deepcopy(model.network)
    for name, values in network.state_dict().items():
        if values.is_floating_point():
            values.lerp_(start[name].to(values), share)
    return Model(model.card, network)


@torch.no_grad()
def leaning(model: Model, lean: Mapping[str, float]) -> Model:
    """A copy with these amounts added to the logits of the classes that they name."""
    if not lean:
        return model
    keys, network = [entry.key for entry in model.card.classes], copy.deepcopy(model.network)
    for name, amount in lean.items():
        if class_key(name) not in keys:
            raise InputError(f"model.lean names {name}; the classes are {', '.join(keys)}.")
        network.head.get_parameter("bias")[keys.index(class_key(name))] += amount
    return Model(model.card, network)


def teacher_of(pupil: Card, path: Path) -> Model:
    """The model at `path`, if it sees and maps what the pupil does."""
    teacher = load_model(path)
    given, wanted = (
        {
            "classes": [entry.key for entry in card.classes],
            "bands": list(card.bands),
            "pixel size": card.pixel_size,
        }
        for card in (teacher.card, pupil)
    )
    for fact, value in wanted.items():
        if given[fact] != value:
            raise InputError(
                f"--teacher {path.name} has the {fact} {given[fact]}, and the model in training has"
                f" {value}. Train the teacher on the same data."
            )
    return teacher


@torch.no_grad()
def extended(original: Model, classes: tuple[LandClass, ...]) -> Model:
    """The model with more classes after its own."""
    card, known = replace(original.card, classes=classes, scores={}), len(original.card.classes)
    if len(classes) == known:
        return Model(card, original.network)
    like = next((n for n, entry in enumerate(classes[:known]) if entry.key == BACKGROUND), 0)
    rows, state = [*range(known), *[like] * (len(classes) - known)], original.network.state_dict()
    state |= {name: state[name][rows] for name in ("head.weight", "head.bias")}
    # A new row that equalled the background's would send no gradient to the features.
    state["head.weight"][known:] += (
        torch.randn_like(state["head.weight"][known:]) * state["head.weight"].std()
    )
    state["head.bias"][known:] -= NEW_CLASS_HANDICAP
    network = untrained_network(card)
    network.load_state_dict(state)
    return Model(card, network)
