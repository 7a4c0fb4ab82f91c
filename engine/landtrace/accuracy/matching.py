"""Matching a map's classes to a reference's, by name."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from landtrace.errors import InputError
from landtrace.labels.open import open_labels
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import VectorLabels
from landtrace.legend import BACKGROUND, NODATA, class_key, same_class
from landtrace.options import AssessOptions

log = logging.getLogger(__name__)

Map = RasterLabels | VectorLabels


@dataclass(frozen=True)
class Pair:
    """One scene's map and reference, and the area to score if that is not the whole."""

    title: str
    found: Map
    true: Map
    area: shapely.Geometry | None = None


def open_pair(prediction: str | Path, reference: str | Path, options: AssessOptions) -> Pair:
    found = open_labels([prediction], options)
    beneath = found.grid if isinstance(found, RasterLabels) else None
    true = open_labels([reference], options, beneath)
    # A raster that names no classes takes the other side's names for its values.
    if isinstance(true, RasterLabels) and not true.named:
        true = RasterLabels(reference, _names_by_id(found, true), beneath=beneath)
    if isinstance(found, RasterLabels) and not found.named:
        found = RasterLabels(prediction, _names_by_id(true, found))
    for side, other in ((true, found), (found, true)):
        if isinstance(side, VectorLabels):
            _name_lone_layer(side, other, options)
    return Pair(Path(str(prediction)).name, found, true)


def _names_by_id(named: Map, unnamed: RasterLabels) -> dict[int, str] | None:
    """The names that `named` has for the other side's values; None if it has none either."""
    if isinstance(named, RasterLabels) and not named.named:
        return None
    if not any(key.startswith(("class_", "colour_")) for key in unnamed.classes):
        return None  # it has only background, or ISPRS's colours
    names = {value: key for key, value in named.classes.items() if value is not None}
    if set(unnamed.classes.values()) <= {*names, 0}:
        return names
    if len(named.classes) == len(unnamed.classes) == 2:  # one class on each side
        return {max(unnamed.values): max(named.classes, key=lambda key: key != BACKGROUND)}
    raise InputError(
        f"{unnamed.name} does not say which of its values are"
        f" {' and '.join(k for k in named.classes if k != BACKGROUND)}. Name them with --classes."
    )


def _name_lone_layer(side: VectorLabels, other: Map, options: AssessOptions) -> None:
    """A layer called "footprints" is the class "building" if that is the only one in question."""
    own = [key for key in side.classes if key != BACKGROUND]
    theirs = [class_key(n) for n in (options.classes or {}).values()] or list(other.classes)
    theirs = [key for key in theirs if key != BACKGROUND]
    if not own or not theirs or any(same_class(key, theirs) in theirs for key in own):
        return
    if len(own) > 1 or len(theirs) > 1:
        raise InputError(
            f"{side.name} has the classes {', '.join(own)}, and none of {', '.join(theirs)}. Say"
            f" what it holds, as in {theirs[0]}=FILE, or with --classes or --class-field."
        )
    side.rename(own[0], theirs[0])


def scored_names(pair: Pair, options: AssessOptions) -> list[str]:
    """The classes that the reference can speak of, in the order of their ids."""
    ids = {same_class(key, pair.true.classes): id for key, id in pair.found.classes.items()}
    names = {*pair.true.classes}
    if options.classes:
        names = {BACKGROUND, *(same_class(class_key(n), names) for n in options.classes.values())}
    elif isinstance(pair.true, RasterLabels) and not pair.true.named:
        names |= ids.keys()
    if left_out := sorted(ids.keys() - names - {BACKGROUND}):
        log.info("Taking the map's %s as background: it is not in question.", ", ".join(left_out))
    names |= {BACKGROUND} if left_out or BACKGROUND in ids else set()
    ids |= {key: id for key, id in pair.true.classes.items() if id is not None}
    if len(names) >= NODATA:
        raise InputError(f"There are {len(names)} classes; the limit is {NODATA - 1}.")
    return sorted(names, key=lambda name: (name != BACKGROUND, ids.get(name) or 0, name))


def ignored_names(pair: Pair, names: Sequence[str], options: AssessOptions) -> set[str]:
    """The names of the ignored classes. A reference raster learns its ignored values too."""
    by_id = {0: BACKGROUND} | {
        id: key
        for side in (pair.found, pair.true)
        for key, id in side.classes.items()
        if id is not None
    }
    ignored = set()
    for item in options.ignore or ():
        if item.lstrip("-").isdigit():
            if isinstance(pair.true, RasterLabels):
                pair.true.ignored.add(int(item))
            ignored |= {by_id[int(item)]} if int(item) in by_id else set()
        elif (key := same_class(class_key(item), names)) in names:
            ignored.add(key)
        else:
            raise InputError(f"--ignore names {item}; the classes are {', '.join(names)}.")
    return ignored
