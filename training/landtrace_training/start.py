"""The model that training starts from: a new one, or another with its classes extended."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from landtrace.errors import InputError
from landtrace.legend import BACKGROUND, LandClass, class_key
from landtrace.models import hub
from landtrace.models.appearance import appearances_of
from landtrace.models.card import Card
from landtrace.models.file import Model, load_base, load_model, untrained_network
from landtrace.models.open import read_card
from landtrace_training.architectures import architecture
from landtrace_training.data.load import Data
from landtrace_training.data.statistics import band_statistics, samples_of
from landtrace_training.job import Job
from landtrace_training.recipe import ModelTable

NEW_CLASS_HANDICAP = 2.0
"""How far a new class's logit starts below the background's."""
OUTLINE_BIAS = -3.0
"""A new outline output starts at about the share of pixels that lie on an outline."""


def starting_model(job: Job, data: Data) -> Model:
    """The model to train, with a card that tells of the data."""
    torch.manual_seed(job.options.seed)
    taught = job.teacher is not None and read_card(job.teacher).outline
    outline = bool(job.recipe.optimiser.outline) and (data.has_footprints or taught)
    if job.origin:
        model = extended(load_model(job.origin), data.classes.classes, outline)
    else:
        mean, std = band_statistics(data.split.train)
        found = {
            "classes": data.classes.classes,
            "bands": data.bands,
            "pixel_size": data.pixel_size,
            "outline": outline,
        }
        model = new_model(job.recipe.model, job.options.freeze_encoder, mean=mean, std=std, **found)
    credits = [credit for image in job.images if image.dataset for credit in image.dataset.credits]
    credits = [*dict.fromkeys([*model.card.credits, *job.recipe.model.credits, *credits])]
    tile_size = job.recipe.model.tile_size or model.card.tile_size
    overlap = job.recipe.model.overlap or model.card.overlap
    card = replace(model.card, credits=tuple(credits), tile_size=tile_size, overlap=overlap)
    samples = samples_of([*data.split.train, *(data.unlabelled if job.teacher else ())])
    appearances = card.fine_tuned_on(samples) if job.origin else appearances_of(samples)
    return Model(replace(card, appearances=appearances), model.network)


def new_model(table: ModelTable, freeze: bool, **data: Any) -> Model:
    """`data` are the card's fields that come from the imagery and labels."""
    arch = architecture(table.arch)
    settings = arch.settings | table.settings
    base = arch.base if table.pretrained else None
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
            overlap=arch.overlap,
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


def interpolated(
    model: Model, start: Mapping[str, Tensor], share: float, old_outputs: Sequence[int]
) -> Model:
    """Weight interpolation: a copy that has gone this `share` of the way back to the `start`.

    Of the last layer only the `old_outputs` do, since the others had learnt nothing then.
    """
    if not share:
        return model
    network = copy.deepcopy(model.network)
    for name, values in network.state_dict().items():
        if values.is_floating_point():
            rows = list(old_outputs) if name.startswith("head.") else ...
            values[rows] = values.lerp(start[name].to(values), share)[rows]
    return Model(model.card, network)


@torch.no_grad()
def with_logit_bias(model: Model, amounts: Mapping[str, float]) -> Model:
    """A copy with these amounts added to the logits of the classes that they name."""
    if not amounts:
        return model
    keys = [entry.key for entry in model.card.classes]
    network = copy.deepcopy(model.network)
    for name, amount in amounts.items():
        if class_key(name) not in keys:
            raise InputError(f"model.lean names {name}; the classes are {', '.join(keys)}.")
        network.head.get_parameter("bias")[keys.index(class_key(name))] += amount
    return Model(model.card, network)


@torch.no_grad()
def extended(original: Model, classes: tuple[LandClass, ...], outline: bool) -> Model:
    """The model with more classes after its own, and an outline output if it has or wants one."""
    card = replace(original.card, classes=classes, scores={})
    card = replace(card, outline=outline or card.outline)
    known = len(original.card.classes)
    if len(classes) == known and card.outline == original.card.outline:
        return Model(card, original.network)
    background = next((n for n, entry in enumerate(classes[:known]) if entry.key == BACKGROUND), 0)
    state = original.network.state_dict()
    weight = state["head.weight"]
    bias = state["head.bias"]
    added = len(classes) - known
    # A new row that equalled the background's would send no gradient to the features.
    noise = torch.randn(added, *weight.shape[1:]) * weight.std()
    weights = [weight[:known], weight[background] + noise, weight[known:]]
    biases = [bias[:known], bias[background].expand(added) - NEW_CLASS_HANDICAP, bias[known:]]
    if card.outline and not original.card.outline:
        weights.append(torch.zeros_like(weight[:1]))
        biases.append(torch.tensor([OUTLINE_BIAS]))
    network = untrained_network(card)
    network.load_state_dict(
        state | {"head.weight": torch.cat(weights), "head.bias": torch.cat(biases)}
    )
    return Model(card, network)
