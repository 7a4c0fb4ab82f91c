"""Judging a scene against the imagery that its model was trained on, and correcting its exposure.

Dark sea, forest, desert and snow are ordinary, though their brightness is not. So a scene counts as
badly exposed only if it also has the make-up of mixed ground, squeezed into a few values.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.models.appearance import Appearance, Pixels, appearance_of
from landtrace.models.card import WHITE

log = logging.getLogger(__name__)

DARK_SHARE = 0.27
"""A scene is dark if its brightest ground has less than this share of the usual brightness."""
HAZE = 112
"""A scene may be hazy if its deepest shadows are brighter than this."""
MAX_GAIN = 6
"""Beyond this, too few values are left to give the map of a well exposed scene."""
REGARDLESS = "Train a model on such imagery, or map it regardless with --any-imagery."


@dataclass(frozen=True)
class Exposure:
    """A correction: each value less its band's `black`, times `gain`."""

    black: tuple[float, ...]
    gain: float

    def apply(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Corrected pixels (bands, H, W) from 0 to `WHITE`, of the same type."""
        black = np.array(self.black, np.float32)[:, None, None]
        if pixels.dtype != np.uint8:
            return np.asarray((pixels - black) * self.gain).clip(0, WHITE)
        tables = self.apply(np.tile(np.arange(WHITE + 1, dtype=np.float32), (len(black), 1, 1)))
        rounded = tables[:, 0].round().astype(np.uint8)
        return np.stack([table[band] for table, band in zip(rounded, pixels, strict=True)])


def is_plainly_familiar(look: Appearance | None, familiar: Sequence[Appearance]) -> bool:
    """Whether a first glance leaves no doubt: true colour with plants, shadows and highlights."""

    def plain(one: Appearance) -> bool:
        return one.dark < HAZE - 30 and one.bright > 120 and one.green > 0.1 + 2 * one.crimson

    return look is not None and plain(look) and any(map(plain, familiar))


def is_dark(look: Appearance, usual_bright: float) -> bool:
    """Whether this is underexposed ground. Dark water is even, or else all ripples and noise."""
    return (
        look.bright < DARK_SHARE * usual_bright
        and look.dark < 0.4 * look.bright
        and look.median < 0.7 * look.bright
        and look.spread > 0.25 * look.bright
        and look.grain < 0.09 * look.spread + look.bright / 100
    )


def correction_for(
    name: str, patches: Sequence[Pixels], familiar: Sequence[Appearance]
) -> Exposure | None:
    """What makes a sample look `familiar`, if it needs anything; InputError if nothing does."""
    look = appearance_of(patches)
    eight_bit = patches[0][0].dtype == np.uint8
    if look is None or any(_exposed_alike(look, known) for known in familiar):
        return None
    dark, mean, bright, warmth = (
        median(getattr(known, what) for known in familiar)
        for what in ("dark", "mean", "bright", "warmth")
    )
    values = f"its brightness runs from {look.dark:.0f} to {look.bright:.0f} of {WHITE}"
    usual = f"the model's imagery runs from {dark:.0f} to {bright:.0f}"
    if all(is_dark(known, look.bright) for known in familiar):
        raise InputError(f"{name} is too bright for the model: {values}, and {usual}. {REGARDLESS}")
    if is_dark(look, bright):
        fault, floor, target = "dark", 0.0, 0.0
    elif _is_hazy(look) and look.dark > dark + HAZE / 2:
        fault, floor, target = "hazy", look.dark, dark
    else:
        return None
    gain = min((mean - target) / (look.mean - floor), (WHITE - target) / (look.bright - floor))
    low = floor - target / gain
    if gain > MAX_GAIN:
        stretch = f"{low:.0f},{low + WHITE / gain:.0f}"
        advice = f" For a rougher map, stretch it with --value-range {stretch}."
        raise InputError(
            f"{name} is too {fault} to be corrected: {values}, and {usual}. Use a better exposed"
            f" copy, such as the original with more bits.{advice if eight_bit else ''} {REGARDLESS}"
        )
    black = np.full(patches[0][0].shape[2], low)
    if floor and len(black) >= 3:  # haze is bluish
        black[:3] += (look.warmth - warmth / gain) * np.array([0.5, 0, -0.5])
    log.info(
        "%s is %s: %s, and %s. Stretching it %.1f times. --any-imagery takes it as it is.",
        *(name, fault, values, usual, gain),
    )
    return Exposure(tuple(black.tolist()), gain)


def check_colours(name: str, look: Appearance | None, familiar: Sequence[Appearance]) -> None:
    """Refuse grey, colour-infrared or true colour, if the model has seen none of that kind."""
    if look is None or look.contrast < 8:
        return
    seen_grey = [known.grey > 0.9 for known in familiar]
    if look.grey > 0.97 and not any(seen_grey):
        raise InputError(
            f"{name} is grey, as a black-and-white photograph or a hillshade is:"
            f" {look.grey:.0%} of its pixels have no colour. The model needs colour. {REGARDLESS}"
        )
    if look.crimson > 0.15 + 0.1 * look.green and not has_seen_infrared(familiar):
        raise InputError(
            f"{name} looks like colour-infrared: {look.crimson:.0%} of its pixels are crimson, as"
            " plants are there. The model needs true colour. If the file has red, green and blue"
            f" bands, choose them with --bands. {REGARDLESS}"
        )
    if look.grey < 0.5 and all(seen_grey):
        raise InputError(f"{name} is in colour, and the model knows only grey. {REGARDLESS}")
    if look.green > 0.2 and look.crimson < 0.02 and all(map(_is_infrared, familiar)):
        raise InputError(
            f"{name} looks like true colour: {look.green:.0%} of its pixels are green. The model"
            " knows only colour-infrared. If the file has a near-infrared band, choose it with"
            f" --bands. {REGARDLESS}"
        )


def has_seen_infrared(familiar: Sequence[Appearance]) -> bool:
    return any(map(_is_infrared, familiar))


def _is_infrared(known: Appearance) -> bool:
    return known.crimson > 0.08


def _is_hazy(look: Appearance) -> bool:
    """Sand is as pale but warm, and snow has a long tail of shadows below its median."""
    return (
        look.dark > HAZE
        and look.contrast > 12
        and look.warmth < 18
        and look.median < look.dark + 0.5 * look.contrast
        and look.grain < 0.12 * look.spread
    )


def _exposed_alike(look: Appearance, known: Appearance) -> bool:
    return abs(look.dark - known.dark) < 20 and 0.5 < (look.bright + 1) / (known.bright + 1) < 2
