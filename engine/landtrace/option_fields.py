"""Declaring an option: how it is shown, and how its value is parsed and checked.

The plugin loads this module inside QGIS, so it imports only the standard library.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from .errors import InputError

Kind = Literal["text", "integer", "number", "flag", "choice", "crs"]


@dataclass(frozen=True)
class Option:
    """How an option is shown and checked. `parse` takes text or a value, or raises ValueError."""

    label: str
    help: str
    kind: Kind
    expected: str
    parse: Callable[[Any], Any]
    metavar: str | None = None
    choices: Sequence[str] = ()
    advanced: bool = True
    limits: tuple[float, float] | None = None


def flag_of(name: str) -> str:
    """The command-line spelling of an option's name."""
    return "--" + name.replace("_", "-")


def option_field(default: Any, option: Option) -> Any:
    return field(default=default, metadata={"option": option})


def require(condition: object) -> None:
    if not condition:
        raise ValueError


def number_option(
    default: float | None,
    label: str,
    help: str,
    metavar: str,
    limits: tuple[float, float],
    *,
    advanced: bool = True,
) -> Any:
    """A number within `limits`; a whole one if the limits are."""
    low, high = limits
    whole = isinstance(low, int)

    def parse(value: Any) -> float:
        number = float(value)
        require(low <= number <= high and (number.is_integer() or not whole))
        return int(number) if whole else number

    expected = f"a {'whole number' if whole else 'number'} from {low:.10g} to {high:.10g}"
    kind: Kind = "integer" if whole else "number"
    return option_field(
        default, Option(label, help, kind, expected, parse, metavar, (), advanced, limits)
    )


def choice_option(label: str, help: str, *choices: str, advanced: bool = True) -> Any:
    def parse(value: Any) -> str:
        return choices[choices.index(str(value).lower())]

    expected = " or ".join(choices)
    metavar = "|".join(choices)
    return option_field(
        choices[0], Option(label, help, "choice", expected, parse, metavar, choices, advanced)
    )


def text_option(
    label: str, help: str, metavar: str, expected: str, parse: Callable[[Any], Any]
) -> Any:
    return option_field(None, Option(label, help, "text", expected, parse, metavar))


def flag_option(label: str, help: str) -> Any:
    def parse(value: Any) -> bool:
        require(value in (False, True))
        return bool(value)

    return option_field(False, Option(label, help, "flag", "True or False", parse))


def _items(value: Any) -> list[Any]:
    return re.split(r"\s*[,;]\s*|\s+", value.strip()) if isinstance(value, str) else list(value)


def parse_bands(value: Any) -> tuple[int, ...]:
    bands = tuple(int(item) for item in _items(value))
    require(min(bands) >= 1)
    return bands


def parse_value_range(value: Any) -> tuple[float, float]:
    low, high = (float(item) for item in _items(value))
    require(low < high and math.isfinite(high - low))
    return low, high


def parse_nodata(value: Any) -> float | str:
    return "none" if str(value).strip().lower() == "none" else float(value)


def parse_device(value: Any) -> str:
    device = str(value).strip().lower()
    require(re.fullmatch(r"auto|cpu|all|cuda(:\d+)?", device))
    return device


def _class_value(value: Any) -> int:
    colour = re.fullmatch(r"#([0-9a-fA-F]{6})", str(value).strip())
    return int(colour[1], 16) if colour else int(value)


def parse_names(value: Any) -> tuple[str, ...]:
    items = re.split("[,;]", value) if isinstance(value, str) else value
    return tuple(str(item).strip() for item in ([items] if isinstance(items, int) else items))


def parse_classes(value: Any) -> dict[int, str]:
    if isinstance(value, str):
        pairs = [item.split("=", 1) for item in re.split(r"[,;]", value) if item.strip()]
    else:
        pairs = list(dict(value).items())
    classes = {_class_value(code): " ".join(str.split(name)) for code, name in pairs}
    names = {name.casefold() for name in classes.values() if name}
    require(pairs and len(names) == len(classes) == len(pairs))
    return classes


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks and normalises its fields, which may be given as the command line's text."""

    def __post_init__(self) -> None:
        for name, option, default in self.described():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, default if value is None else option.parse(value))
            except (ValueError, TypeError):
                raise InputError(
                    f"{flag_of(name)} is {value!r}; expected {option.expected}."
                ) from None

    @classmethod
    def described(cls) -> list[tuple[str, Option, Any]]:
        """Each option's name, description and default."""
        return [(f.name, f.metadata["option"], f.default) for f in fields(cls)]
