"""What a model's card says of the imagery that it is trained on."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from landtrace.errors import InputError
from landtrace.models.appearance import Pixels
from landtrace.models.card import WHITE
from landtrace_training.data.cache import EMPTY, CachedScene

PATCH = 64
PATCHES_A_SAMPLE = 48


def band_statistics(scenes: Sequence[CachedScene]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each band's mean and deviation, from 0 to 1, over evenly spread patches."""
    boxes = [(scene, box) for scene in scenes for box in scene.box.split(256, 256)]
    cuts = (scene.cut(box) for scene, box in boxes[:: math.ceil(len(boxes) / 2000)])
    values = np.concatenate(
        [pixels[::8, ::8][labels[::8, ::8] != EMPTY] for pixels, labels in cuts]
    )
    if not len(values):
        raise InputError(f"{scenes[0].name} holds next to no imagery.")
    scaled = values.astype(np.float64) / WHITE
    return tuple(scaled.mean(0).round(4).tolist()), tuple(
        scaled.std(0).clip(0.01).round(4).tolist()
    )


def samples_of(scenes: Sequence[CachedScene]) -> list[Pixels]:
    """A sample of each image that the scenes come from, packed from evenly spread patches."""
    samples: list[Pixels] = []
    for _, parts in groupby(sorted(scenes, key=lambda s: s.path), key=lambda s: s.path):
        boxes = [(part, box) for part in parts for box in part.box.split(PATCH, PATCH)]
        chosen = np.random.default_rng(0).permutation(len(boxes))[:PATCHES_A_SAMPLE]
        cuts = [boxes[n][0].cut(boxes[n][1].aligned(PATCH, PATCH)) for n in chosen]
        pixels, labels = (np.concatenate(planes) for planes in zip(*cuts, strict=True))
        samples.append((pixels, labels != EMPTY))
    return samples
