"""The decisions that are made from samples of one or more files: scaling, exposure and colours."""

from collections.abc import Sequence

import numpy as np

from landtrace.models.appearance import Pixels, appearance_of
from landtrace.models.card import WHITE
from landtrace.raster.exposure import (
    Exposure,
    check_colours,
    correction_for,
    is_dark,
    is_plainly_familiar,
)
from landtrace.raster.imagery import Imagery, Reading
from landtrace.raster.scaling import value_range

ValueRange = tuple[float, float]

BLACK_SHARE = 1 / 40
"""No ground is so dark: a sheet that stays below this share of white has fewer bits."""
LEAST_JUDGED = 128**2
"""A smaller sheet may be all shadow."""


def common_range(files: Sequence[Imagery], reading: Reading) -> ValueRange:
    """The range of black to white for those of the files that have the most bits."""
    if reading.options.value_range or files[0].eight_bit:
        return reading.options.value_range or (0.0, float(WHITE))
    if len(files) > 1:
        brightest = max(map(_brightest, files))
        files = [file for file in files if not _has_fewer_bits(file, (0, brightest))]
    means = None
    if card := reading.card:
        means = [float(np.mean(card.mean)), *(known.mean / WHITE for known in card.appearances)]
    values = np.concatenate([file.sampled_values for file in files])
    source, band = files[0].source, files[0].bands.indexes[0]
    return value_range(source, band, values, means, as_it_is=reading.as_it_is)


def sheet_range(sheet: Imagery, common: ValueRange, reading: Reading) -> ValueRange:
    """The mosaic's range, unless the sheet has another bit depth."""
    if reading.options.value_range or sheet.eight_bit:
        return common
    has_more_bits = _brightest(sheet) > 1.7 * common[1]
    if has_more_bits or _has_fewer_bits(sheet, common):
        return common_range([sheet], reading)
    return common


def judged_exposure(name: str, files: Sequence[Imagery], reading: Reading) -> Exposure | None:
    """The correction that calibrated files need, if any.

    Raises InputError if they are unlike the model's imagery, and no correction makes them so.
    """
    familiar = reading.card.familiar if reading.card else ()
    if reading.as_it_is or not familiar or len(files[0].bands.names) < 3:
        return None
    glance = [patch for file in files for patch in file.patches(file.sample.glance)]
    if is_plainly_familiar(appearance_of(glance), familiar):
        return None
    patches = [patch for file in files for patch in file.patches(file.sample.views)]
    exposure = None if reading.options.value_range else correction_for(name, patches, familiar)
    asked_for_grey = len(set(reading.options.bands or ())) == 1
    if not asked_for_grey:
        check_colours(name, appearance_of(_corrected(patches, exposure)), familiar)
    return exposure


def sheet_exposure(sheet: Imagery, common: Exposure | None, reading: Reading) -> Exposure | None:
    """The mosaic's correction for the sheets that share its fault, and their own for others."""
    own = judged_exposure(sheet.source.name, [sheet], reading)
    if common is None:
        return own
    look = appearance_of(_corrected(sheet.patches(sheet.sample.views), common))
    spoilt = look is not None and not 0 < look.median < WHITE
    return own if spoilt else common


def _corrected(patches: Sequence[Pixels], exposure: Exposure | None) -> Sequence[Pixels]:
    if exposure is None:
        return patches
    return [
        (exposure.apply(pixels.transpose(2, 0, 1)).transpose(1, 2, 0), valid)
        for pixels, valid in patches
    ]


def _brightest(file: Imagery) -> float:
    values = file.sampled_values
    return float(np.percentile(values, 99.5)) if values.size else 0.0


def _has_fewer_bits(file: Imagery, shared: ValueRange) -> bool:
    """Whether the range leaves a file black, or with ground that is dark but not water."""
    low, high = shared
    share = (_brightest(file) - low) / (high - low) if high > low else 1
    if not file.sampled_values.size or share > 0.5:
        return False
    if share < BLACK_SHARE:
        return True
    look = appearance_of(file.patches(file.sample.views, shared))
    large = file.sampled_values.size >= LEAST_JUDGED * len(file.bands.names)
    return large and look is not None and is_dark(look, WHITE)
