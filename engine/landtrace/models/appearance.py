"""What imagery looks like, in a few numbers: a card keeps them for each place it was trained on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = tuple[NDArray[Any], NDArray[np.bool_] | None]
"""Values (H, W, bands) from 0 to 255, and which are valid (None: all of them)."""

LEAST_PIXELS = 1024
MOST_PIXELS = 2**14
FLAT_RUN = 4
"""A pixel that equals those this far from it, across and down, is fill or tells nothing."""
MAX_PLACES = 256


@dataclass(frozen=True)
class Appearance:
    """Statistics of the first three bands, taken as red, green and blue from 0 to 255.

    `dark`, `median` and `bright` are the 0.5th, 50th and 99.5th percentiles of brightness, `spread`
    is the 90th less the 10th, and `grain` is the median step between neighbours. `warmth` is the
    mean of red less blue. The rest are shares of the pixels: those with no colour, those as green
    as plants, and those as crimson as plants are in colour-infrared.
    """

    dark: float
    median: float
    bright: float
    mean: float
    spread: float
    grain: float
    warmth: float
    grey: float
    green: float
    crimson: float

    def __post_init__(self) -> None:
        if not math.isfinite(sum(astuple(self))):
            raise ValueError("an appearance needs finite numbers")

    @property
    def contrast(self) -> float:
        return self.bright - self.dark


def appearances_of(places: Iterable[Pixels]) -> tuple[Appearance, ...]:
    """`Card.appearances` for a model that is trained on these places, one sample of each.

    A sample may be packed from patches. Those with next to no imagery are left out.
    """
    found = (appearance_of([place]) for place in places)
    return merged_appearances((), [appearance for appearance in found if appearance])


def merged_appearances(
    known: Sequence[Appearance], added: Sequence[Appearance]
) -> tuple[Appearance, ...]:
    """Both without repeats; the oldest give way to the limit. See also `Card.fine_tuned_on`."""
    return tuple(dict.fromkeys([*known, *added]))[-MAX_PLACES:]


def appearance_of(patches: Sequence[Pixels]) -> Appearance | None:
    """The statistics of the pixels that are valid and not in a flat area, if there are enough."""
    total = sum(math.prod(pixels.shape[:2]) for pixels, _ in patches)
    step = max(1, math.isqrt(total // MOST_PIXELS))
    pairs = np.concatenate([_detailed(*patch, step) for patch in patches], axis=1)
    if pairs.shape[1] < LEAST_PIXELS:
        return None
    pixels = pairs[0].astype(np.float32)
    brightness, beside = pairs.mean(axis=2, dtype=np.float32)
    dark, low, median, high, bright = np.percentile(brightness, [0.5, 10, 50, 90, 99.5])
    red, green, blue = pixels.T if pixels.shape[1] == 3 else [brightness] * 3
    margin = (bright - dark) / 16  # colours fade with the contrast, in haze and in the dark
    statistics = (
        dark,
        median,
        bright,
        brightness.mean(),
        high - low,
        np.median(abs(brightness - beside)),
        np.mean(red - blue),
        np.mean(np.maximum(abs(red - green), abs(blue - green)) <= min(1, margin / 4)),
        np.mean((green > red + margin / 2) & (green > blue)),
        np.mean((red > green + max(12, 2 * margin)) & (blue > green + margin / 8)),
    )
    return Appearance(*(round(float(value), 3) for value in statistics))


def _detailed(pixels: NDArray[Any], valid: NDArray[np.bool_] | None, step: int) -> NDArray[Any]:
    """Every `step`th valid pixel outside flat areas, and its neighbour: (2, N, up to 3 bands)."""

    def shifted(values: NDArray[Any], down: int, across: int) -> NDArray[Any]:
        height, width = (max(0, side - 2 * FLAT_RUN) for side in values.shape[:2])
        return values[FLAT_RUN + down :, FLAT_RUN + across :][:height:step, :width:step]

    colours = pixels[..., :3]
    here = shifted(colours, 0, 0)
    wanted = np.ones(here.shape[:2], bool) if valid is None else shifted(valid, 0, 0).copy()
    for down, across in product((-FLAT_RUN, FLAT_RUN), repeat=2):
        flat = (here == shifted(colours, down, 0)) & (here == shifted(colours, 0, across))
        wanted &= ~flat.all(axis=2)
    return np.stack([here[wanted], shifted(colours, 0, 1)[wanted]])
