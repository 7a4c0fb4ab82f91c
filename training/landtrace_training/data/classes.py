"""Which classes a model gets. Their ids depend on names, never on the order of rows or files."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from landtrace.errors import InputError
from landtrace.labels.base import Labels
from landtrace.legend import BACKGROUND, LandClass, class_key, legend, same_class
from landtrace_training.data.cache import EMPTY

log = logging.getLogger("landtrace.training")


@dataclass(frozen=True)
class Classes:
    """The model's `classes`; the labels' keys as indices into them; and where each came from."""

    classes: tuple[LandClass, ...]
    codes: dict[str, int]
    origins: dict[int, str]

    @property
    def unlabelled(self) -> list[int]:
        """The indices of the original model's classes that the labels say nothing of."""
        return [index for index in range(len(self.classes)) if index not in self.codes.values()]

    @property
    def building(self) -> int | None:
        """The index of the class of buildings, if there is one."""
        return next((n for n, entry in enumerate(self.classes) if entry.is_a("building")), None)

    def hidden_in_background(self, names: Collection[str]) -> tuple[int, ...]:
        """The indices of the classes with no labels at all, and of those with these `names`."""
        keys = [entry.key for entry in self.classes]
        named = [same_class(class_key(name), keys) for name in names]
        for name in named:
            if name not in keys or name == BACKGROUND or BACKGROUND not in self.codes:
                raise InputError(
                    f"data.unlabelled names {name}; expected a class that the background may hide."
                    f" The classes are {', '.join(keys)}."
                )
        if BACKGROUND not in self.codes:
            return ()
        return tuple(sorted({*self.unlabelled, *map(keys.index, named)}))


def choose_classes(
    labels: Sequence[Labels], original: Sequence[LandClass], dropped: Collection[str]
) -> Classes:
    """An `original` model's classes come first, then the labels' new ones, less the `dropped`."""
    wishes: dict[str, set[int | None]] = {}
    for source in labels:
        for key, wish in source.classes.items():
            if key not in map(class_key, dropped):
                wishes.setdefault(key, set()).add(wish)
    ids = {entry.key: entry.id for entry in original}
    names: dict[str, str] = {}
    for key in sorted(wishes):
        names[key] = same_class(key, {*ids, *names.values()})
    new = sorted({*names.values()} - ids.keys(), key=lambda key: (key != BACKGROUND, key))
    if len(ids) + len(new) > EMPTY:
        raise InputError(
            f"The labels have {len(new)} classes; the limit is {EMPTY}. Check --class-field."
        )
    for key in new:  # the labels' own ids, where all files agree on one that is free
        wished = {0} if key == BACKGROUND else {w for w in wishes[key] if w is not None}
        if len(wished) == 1 and wished <= set(range(EMPTY)) - set(ids.values()):
            ids[key] = wished.pop()
    for key in new:
        ids.setdefault(key, min(set(range(1, EMPTY + 1)) - set(ids.values())))
    classes = (*original, *legend({ids[key]: key for key in new}))
    if len(classes) < 2:
        raise InputError(f"{labels[0].name} has only one class. Name its values with --classes.")
    if any(key.startswith(("class_", "colour_")) for key in new):
        log.warning(
            "Some classes have no names. Give them with --classes, as in 1=building,2=water."
        )
    order = [entry.key for entry in classes]
    codes = {key: order.index(name) for key, name in names.items()}
    origins = {codes[k]: file for s in labels for k, file in s.origins.items() if k in codes}
    return Classes(classes, codes, origins)
