"""The classes of a map: their values, names and colours."""

import colorsys
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass

NODATA = 255
"""The class value of pixels with no imagery, and of labels to ignore."""
BACKGROUND = "background"
"""The name of the class that gets no polygons."""
_COLOURS = {BACKGROUND: "#e8e6df", "building": "#e4572e", "water": "#1f78d1"}


def class_key(name: str) -> str:
    """A name as it is compared: letter case and stray spaces make no new class."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def same_class(key: str, known: Collection[str]) -> str:
    """The known key that differs from this one at most by a plural's s; else the key itself."""
    return next((k for k in (key, key.removesuffix("s"), key + "s") if k in known), key)


def singular(key: str, keys: Collection[str]) -> str:
    """The key without its plural's s, if that is among `keys` too; else the key itself."""
    stem = key.removesuffix("s")
    return stem if stem and stem in keys else key


@dataclass(frozen=True)
class LandClass:
    """One class; `colour` is `#rrggbb`."""

    id: int
    name: str
    colour: str

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))

    @property
    def key(self) -> str:
        return class_key(self.name)

    def is_a(self, kind: str) -> bool:
        """Whether the name says so, as "Buildings" and "open water" do for building and water."""
        return (
            re.search(
                rf"(?<![a-z])(?<!no.)(?<!non.)(?<!not.){re.escape(kind)}s?(?![a-z])", self.key
            )
            is not None
        )


def legend(names: Mapping[int, str]) -> tuple[LandClass, ...]:
    """Classes in order of value, with customary colours or else well-separated ones."""

    def colour(value: int, name: str) -> str:
        rgb = colorsys.hsv_to_rgb(value * 0.618 % 1, 0.6, 0.85)
        return _COLOURS.get(
            same_class(class_key(name), _COLOURS), "#" + bytes(round(c * 255) for c in rgb).hex()
        )

    return tuple(LandClass(v, name, colour(v, name)) for v, name in sorted(names.items()))
