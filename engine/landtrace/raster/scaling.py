"""Which pixel values are black and white: one scaling a file."""

import logging
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.raster.source import Source

log = logging.getLogger(__name__)

USUAL_WHITES = (255, 1023, 2047, 4095, 10_000, 16_383, 65_535)
HEADROOM = 1.02
"""Resampling and glints push some values a little over white."""
BRIGHTNESS_TOLERANCE = 2.2
"""How many times darker or brighter than the usual training imagery a scaled scene may be."""
PLACE_TOLERANCE = 1.3
"""The same against any one place. Many places together would otherwise admit every scaling."""
NEARLY_WHITE = 0.9


def value_range(
    source: Source,
    band: int,
    values: NDArray[Any],
    means: Sequence[float] | None,
    *,
    as_it_is: bool,
) -> tuple[float, float]:
    """Black and white for a raster that is not 8-bit, from its valid sampled `values`.

    A scaling must leave the scene about as bright as the model's training imagery, whose places
    have these `means` (0 to 1). Imagery that is taken `as_it_is` may have any that holds it.
    """
    if not values.size:
        return 0.0, 255.0
    darkest, brightest = np.percentile(values, [0.5, 99.5]).tolist()
    mean = float(values.clip(darkest, brightest).mean(dtype=np.float64))
    whites = (1, *USUAL_WHITES) if values.dtype.kind == "f" else USUAL_WHITES
    holding = [(0.0, float(white)) for white in whites if brightest <= white * HEADROOM]
    candidates = [("metadata", r) for r in _declared(source, band)]
    candidates += [("values", r) for r in holding[:1]]
    candidates = [
        (origin, (low, high))
        for origin, (low, high) in candidates
        if darkest >= low - 0.05 * (high - low) and brightest <= low + HEADROOM * (high - low)
    ]
    fitting = [
        (origin, (low, high))
        for origin, (low, high) in candidates
        if means and _about_as_bright((mean - low) / (high - low), means)
    ]
    if chosen := fitting or (candidates if as_it_is else []):
        origin, (low, high) = chosen[0]
        log.info("Taking %g as black and %g as white, from the file's %s.", low, high, origin)
        return low, high
    if as_it_is and darkest < brightest:
        log.info("Taking %g as black and %g as white.", darkest, brightest)
        return darkest, brightest
    found = f"{source.name} holds {values.dtype} values"
    found += f" mostly from {darkest:.5g} to {brightest:.5g}"
    if darkest < 0 and np.mean(values == darkest) > 0.005:
        raise InputError(
            f"{found}, and many are exactly {darkest:g}. If that marks empty pixels, give --nodata"
            f" {darkest:.17g}. Else give the values of black and white with --value-range."
        )
    raise InputError(
        f"{found}, which fit no usual bit depth at the brightness that the model knows. Give the"
        f" values of black and white with --value-range {min(darkest, 0):.5g},{brightest:.5g} or"
        " similar."
    )


def _about_as_bright(mean: float, places: Sequence[float]) -> bool:
    def near(known: float, tolerance: float) -> bool:
        return known / tolerance <= mean <= known * tolerance

    like_one = any(near(place, PLACE_TOLERANCE) for place in places)
    return mean < NEARLY_WHITE and (like_one or near(median(places), BRIGHTNESS_TOLERANCE))


def _declared(source: Source, band: int) -> list[tuple[float, float]]:
    """The ranges that the file's bit depth, or its scale to reflectance, would give."""
    dataset = source.dataset
    ranges = []
    bits = dataset.tags(band, ns="IMAGE_STRUCTURE").get("NBITS")
    if bits and np.dtype(dataset.dtypes[band - 1]).kind in "ui":
        ranges.append((0.0, 2.0 ** int(bits) - 1))
    scale, offset = dataset.scales[band - 1], dataset.offsets[band - 1]
    if 0 < scale < 1:
        ranges.append((-offset / scale + 0.0, (1 - offset) / scale))
    return ranges
