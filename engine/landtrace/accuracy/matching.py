"""Matching a map's classes to a reference's, by name."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from landtrace.errors import InputError
from landtrace.labels.open import open_labels
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import VectorLabels, split_name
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


def open_pair(prediction: Sequence[str], reference: Sequence[str], options: AssessOptions) -> Pair:
    found = open_labels(prediction, options)
    beneath = found.grid if isinstance(found, RasterLabels) else None
    true = open_labels(reference, options, beneath)
    # A raster that names no classes takes the other side's names for its values.
    if isinstance(true, RasterLabels) and not true.named:
        true = RasterLabels(true.name, _names_by_id(found, true), beneath=beneath)
    if isinstance(found, RasterLabels) and not found.named:
        # A map that lacks one of the reference's values has missed that class.
        names = _names_by_id(true, found)
        found = RasterLabels(found.name, names and _named_values(true, names))
    for side, other in ((true, found), (found, true)):
        if isinstance(side, VectorLabels):
            _name_lone_layer(side, other, options)
    return Pair(Path(split_name(prediction[0])[1]).name, found, true)


def _named_values(labels: Map, names: dict[int, str]) -> dict[int, str]:
    """`names`, and any other classes of the labels under their own values."""
    others = {v: key for key, v in labels.classes.items() if v and key not in names.values()}
    return others | names


def _names_by_id(named: Map, unnamed: RasterLabels) -> dict[int, str] | None:
    """The names that `named` has for the other side's values; None if it has none either."""
    if isinstance(named, RasterLabels) and not named.named:
        return None
    if not any(key.startswith(("class_", "colour_")) for key in unnamed.classes):
        return None  # it has only background, or ISPRS's colours
    names = {value: key for key, value in named.classes.items() if value is not None}
    if set(unnamed.classes.values()) <= {*names, 0}:
        return names_held(names, unnamed.values)
    if len(named.classes) == len(unnamed.classes) == 2:  # one class on each side
        return {max(unnamed.values): max(named.classes, key=lambda key: key != BACKGROUND)}
    raise InputError(
        f"{unnamed.name} does not say which of its values are"
        f" {' and '.join(k for k in named.classes if k != BACKGROUND)}. Name them with --classes."
    )


def names_held(names: Mapping[int, str], values: Collection[int]) -> dict[int, str]:
    """The names of just these values, and of 0: a raster says nothing of a class that it lacks."""
    return {value: name for value, name in names.items() if value in values or not value}


def _name_lone_layer(side: VectorLabels, other: Map, options: AssessOptions) -> None:
    """A layer called "footprints" is the class "building" if that is the only one in question."""
    own = [key for key in side.classes if key != BACKGROUND]
    theirs = [class_key(n) for n in (options.classes or {}).values()] or [*_legend(other)]
    theirs = [key for key in theirs if key != BACKGROUND]
    if not own or not theirs or any(same_class(k, theirs) in theirs for k in _legend(side)):
        return
    if len(own) > 1 or len(theirs) > 1:
        raise InputError(
            f"{side.name} has the classes {', '.join(own)}, and none of {', '.join(theirs)}. Say"
            f" what it holds, as in {theirs[0]}=FILE, or with --classes or --class-field."
        )
    side.rename(own[0], theirs[0])


def _legend(side: Map) -> list[str]:
    """The classes that a side holds or was searched for, less the background."""
    searched = side.searched if isinstance(side, VectorLabels) else set()
    return sorted({*side.classes, *searched} - {BACKGROUND})


def scored_names(pair: Pair, options: AssessOptions) -> list[str]:
    """The classes that the reference can speak of, in the order of their ids."""
    ids = {same_class(key, pair.true.classes): id for key, id in pair.found.classes.items()}
    names = {*pair.true.classes}
    if options.classes:
        asked = {same_class(class_key(name), names) for name in options.classes.values()}
        labelled = _legend(pair.true)
        names = {BACKGROUND, *(key for key in asked if key in labelled or not labelled)}
    elif _legend(pair.true):
        names |= {*_legend(pair.true)} & ids.keys()
    else:  # a reference with nothing in it: whatever the map shows is false
        names |= ids.keys()
    if left_out := sorted(ids.keys() - names - {BACKGROUND}):
        log.info("Taking the map's %s as background: it is not being scored.", ", ".join(left_out))
    names |= {BACKGROUND} if left_out or BACKGROUND in ids else set()
    ids |= {key: id for key, id in pair.true.classes.items() if id is not None}
    if len(names) >= NODATA:
        raise InputError(f"There are {len(names)} classes; the limit is {NODATA - 1}.")
    return sorted(names, key=lambda name: (name != BACKGROUND, ids.get(name) or 0, name))


def unknown_names(pair: Pair, names: Sequence[str], options: AssessOptions) -> set[str]:
    """The reference's classes that the map was never meant to show, and is not scored on."""
    found = pair.found
    known = _legend(found)
    if isinstance(found, VectorLabels) and found.has_class_field and not found.searched:
        known += [class_key(name) for name in (options.classes or {}).values()]
    unknown = set()
    if known and (isinstance(found, VectorLabels) or found.named):
        unknown = {name for name in names if same_class(name, known) not in known} - {BACKGROUND}
    if not set(names) - unknown - {BACKGROUND} and (known or unknown):
        raise InputError(
            f"{found.name} shows {', '.join(known)}, and {pair.true.name} labels"
            f" {', '.join(_legend(pair.true)) or 'nothing'}: there is no class to score. Give them"
            " the same names, with --classes or as in NAME=FILE."
        )
    return unknown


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
