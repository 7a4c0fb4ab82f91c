"""Which pixel values are black and white: one scaling a file."""

import logging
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
"""How many times darker or brighter than the training imagery a scaled scene may be."""


def value_range(
    source: Source, band: int, values: NDArray[Any], expected_mean: float | None
) -> tuple[float, float]:
    """Black and white for a raster that is not 8-bit, from its valid sampled `values`.

    A scaling must leave the scene about as bright as the model's training imagery, whose mean
    (0 to 1) is `expected_mean`. A new model has none, and takes the first that holds the values.
    """
    if not values.size:
        return 0.0, 255.0
    darkest, brightest = np.percentile(values, [0.5, 99.5]).tolist()
    mean = float(values.clip(darkest, brightest).mean(dtype=np.float64))
    whites = (1, *USUAL_WHITES) if values.dtype.kind == "f" else USUAL_WHITES
    holding = [(0.0, float(white)) for white in whites if brightest <= white * HEADROOM]
    candidates = [("metadata", r) for r in _declared(source, band)]
    candidates += [("values", r) for r in holding[:1]]
    for origin, (low, high) in candidates:
        span = high - low
        holds = darkest >= low - 0.05 * span and brightest <= low + HEADROOM * span
        ratio = (mean - low) / span / expected_mean if expected_mean else 1
        if holds and 1 / BRIGHTNESS_TOLERANCE <= ratio <= BRIGHTNESS_TOLERANCE:
            log.info("Taking %g as black and %g as white, from the file's %s.", low, high, origin)
            return low, high
    if expected_mean is None and darkest < brightest:
        log.info("Taking %g as black and %g as white.", darkest, brightest)
        return darkest, brightest
    raise InputError(
        f"{source.name} holds {values.dtype} values mostly from {darkest:.5g} to {brightest:.5g},"
        " which fit no usual bit depth at the brightness that the model knows. Give the values of"
        f" black and white with --value-range {min(darkest, 0):.5g},{brightest:.5g} or similar."
    )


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
