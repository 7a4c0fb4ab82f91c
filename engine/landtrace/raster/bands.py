"""Which of a raster's bands the model gets, and which band is a mask."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp

from landtrace.errors import InputError
from landtrace.models.card import RGB
from landtrace.raster.band_names import SPECTRUM, described_colour
from landtrace.raster.sample import Sample
from landtrace.raster.source import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bands:
    """The 1-based `indexes` to read and their `names`. A `palette` band expands to RGB."""

    indexes: tuple[int, ...]
    names: tuple[str, ...]
    alpha: int | None = None
    palette: bool = False


def choose_bands(
    source: Source,
    sample: Sample,
    wanted: Sequence[str] | None,
    chosen: Sequence[int] | None,
    any_bands: bool,
) -> Bands:
    """Match the model's `wanted` bands, or take all imagery bands for a new model.

    `chosen` is the user's choice, which overrules the file's tags. With `any_bands`, a file that
    lacks one of the model's colours gives its bands in order.
    """
    dataset = source.dataset
    if dataset.colorinterp[0] == ColorInterp.palette and tuple(wanted or RGB) == RGB:
        log.info("Expanding the palette to red, green and blue.")
        return Bands((1,), RGB, _alpha(source, sample, (1,)), palette=True)
    if chosen and max(chosen) > dataset.count:
        raise InputError(
            f"--bands names band {max(chosen)}, but {source.name} has {dataset.count}."
        )
    alpha = _alpha(source, sample, chosen or ())
    names = {index: _name(source, index) for index in dataset.indexes if index != alpha}
    if chosen:
        if wanted and len(chosen) != len(wanted):
            raise InputError(
                f"--bands names {len(chosen)} bands; the model needs {len(wanted)}:"
                f" {', '.join(wanted)}."
            )
        return Bands(tuple(chosen), tuple(wanted or (names[i] for i in chosen)), alpha)
    if wanted is None:
        colours = RGB if set(RGB) <= set(names.values()) else ()
        wanted = (*colours, *(name for name in names.values() if name not in colours))
    if len(names) < len(wanted):
        plural = "" if len(names) == 1 else "s"
        raise InputError(
            f"{source.name} has {len(names)} band{plural} of imagery; the model"
            f" needs {len(wanted)}: {', '.join(wanted)}. Use imagery that has them, or train a"
            " model on imagery like this. --bands can give one band twice, for a poorer map."
        )
    stated = {index: name for index in names if (name := _stated_name(source, index))}
    indexes = _match(names, stated, wanted)
    if not all(indexes) and any_bands:
        indexes = tuple(names)[: len(wanted)]
    if not all(indexes):
        raise InputError(
            f"{source.name} has the bands {', '.join(names.values())}, and so no"
            f" {wanted[indexes.index(0)]}; the model needs {', '.join(wanted)}. If the file's names"
            " are wrong, choose the bands with --bands. Else train a model on imagery like this."
        )
    if indexes != tuple(dataset.indexes):
        log.info("Reading bands %s as %s.", ", ".join(map(str, indexes)), ", ".join(wanted))
    return Bands(indexes, tuple(wanted), alpha)


def _stated_name(source: Source, index: int) -> str | None:
    """A band's colour, if someone has named it. GeoTIFF calls any three bands red, green, blue."""
    dataset = source.dataset
    interpreted = dataset.colorinterp[index - 1].name
    described = described_colour(dataset.descriptions[index - 1] or "")
    return described or (None if interpreted in RGB else described_colour(interpreted))


def _name(source: Source, index: int) -> str:
    """A band's colour by its description, else by its colour interpretation."""
    interpreted: str = source.dataset.colorinterp[index - 1].name
    return _stated_name(source, index) or (interpreted if interpreted in RGB else f"band {index}")


def _match(names: dict[int, str], stated: dict[int, str], wanted: Sequence[str]) -> tuple[int, ...]:
    """Bands by name where the file names all of the model's colours, and the rest in order.

    A band whose colour is `stated` stands in for no other colour. 0 is a band that is lacking.
    """
    colours = {name for name in wanted if name in RGB}
    others = [name for name in names.values() if name not in RGB]
    # Colour-infrared files are usually tagged red, green, blue; blue is no stand-in for infrared.
    complete = colours <= set(names.values()) and len(others) >= len(wanted) - len(colours)
    trusted = [*stated.items(), *(names.items() if colours and complete else ())]
    by_name = {name: index for index, name in reversed(trusted) if name in wanted}
    spare = [index for index in names if index not in by_name.values()]
    indexes = []
    for name in wanted:
        index = by_name.pop(name, 0)
        if not index:
            index = next((i for i in spare if i not in stated or name not in SPECTRUM), 0)
            spare = [i for i in spare if i != index]
        indexes.append(index)
    return tuple(indexes)


def _alpha(source: Source, sample: Sample, imagery: Sequence[int]) -> int | None:
    """The band that is really a mask, whatever its tag says."""
    dataset = source.dataset
    tagged = ColorInterp.alpha in dataset.colorinterp
    index = dataset.colorinterp.index(ColorInterp.alpha) + 1 if tagged else dataset.count
    if index in imagery or not (tagged or dataset.count in (4, 5)):
        return None
    values = sample.values(index)
    shown = values[values > 0]
    if shown.size:
        # Zeros prove nothing, as near-infrared is 0 over water. A feathered edge leaves at
        # least a fair part fully opaque; imagery hardly ever has so much at its maximum.
        is_mask = np.mean(shown == shown.max()) >= (0.25 if tagged else 0.99)
    else:
        is_mask = tagged and np.ptp(sample.values(1)) == 0
    if tagged and not is_mask:
        log.info("Band %d is tagged as alpha but holds imagery, so it hides nothing.", index)
    return index if is_mask else None
