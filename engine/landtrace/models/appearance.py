"""What imagery looks like, in a few numbers: a card keeps them for each place it was trained on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = tuple[NDArray[Any], NDArray[np.bool_] | None]
"""Values (H, W, bands) from 0 to 255, and which are valid (None: all of them)."""

LEAST_PIXELS = 1024
MOST_PIXELS = 2**16
FLAT_RUN = 4
"""A pixel that equals those this far from it, across and down, is fill or tells nothing."""
MAX_PLACES = 256


@dataclass(frozen=True)
class Appearance:
    """Statistics of the first three bands, taken as red, green and blue from 0 to 255.

    `dark`, `median` and `bright` are the 0.5th, 50th and 99.5th percentiles of brightness, and
    `warmth` is the mean of red less blue. The rest are shares of the pixels: those with no colour,
    those as green as plants, and those as crimson as plants are in colour-infrared.
    """

    dark: float
    median: float
    mean: float
    bright: float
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

    A sample may be thinned or packed from patches. Those with next to no imagery are left out.
    """
    found = (appearance_of(detailed_pixels([place])) for place in places)
    return merged_appearances((), [appearance for appearance in found if appearance])


def merged_appearances(
    known: Sequence[Appearance], added: Sequence[Appearance]
) -> tuple[Appearance, ...]:
    """Both without repeats; the oldest give way to the limit. See also `Card.fine_tuned_on`."""
    return tuple(dict.fromkeys([*known, *added]))[-MAX_PLACES:]


def detailed_pixels(patches: Sequence[Pixels]) -> NDArray[np.float32]:
    """An even sample (N, up to 3 bands) of the valid pixels that are not in a flat area."""
    total = sum(math.prod(pixels.shape[:2]) for pixels, _ in patches)
    step = max(1, math.isqrt(total // MOST_PIXELS))
    near, far = slice(None, -FLAT_RUN, step), slice(FLAT_RUN, None, step)
    kept = []
    for pixels, valid in patches:
        here = pixels[near, near, :3]
        differs = (here != pixels[near, far, :3]) | (here != pixels[far, near, :3])
        # The last rows and columns of a flat area differ from what follows them.
        rows, cols = (np.arange(side)[near].clip(1) - 1 for side in pixels.shape[:2])
        wanted = differs.any(axis=2) & (here != pixels[rows[:, None], cols, :3]).any(axis=2)
        kept.append(here[wanted if valid is None else wanted & valid[near, near]])
    return np.concatenate(kept).astype(np.float32)


def appearance_of(pixels: NDArray[np.float32]) -> Appearance | None:
    """The statistics of `detailed_pixels`, or None if they are too few to tell."""
    if len(pixels) < LEAST_PIXELS:
        return None
    brightness = pixels.mean(axis=1)
    dark, median, bright = np.percentile(brightness, [0.5, 50, 99.5])
    red, green, blue = pixels.T if pixels.shape[1] == 3 else [brightness] * 3
    # Colours are measured from black, wherever haze has put it, and against the scene's contrast.
    margin = (bright - dark) / 16
    statistics = (
        dark,
        median,
        brightness.mean(),
        bright,
        np.mean(red - blue),
        np.mean(np.maximum(abs(red - green), abs(blue - green)) <= min(1, margin / 4)),
        np.mean((green > red + margin / 2) & (green > blue)),
        np.mean((red > green + 2 * margin) & (blue >= green - margin / 4)),
    )
    return Appearance(*(round(float(value), 3) for value in statistics))
