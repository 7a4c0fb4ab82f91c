"""The options of each job, written once for the command line, Python and the QGIS plugin.

The plugin loads this module inside QGIS, so it imports only the standard library.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from .errors import InputError

Kind = Literal["text", "integer", "number", "flag", "choice", "crs"]

DEFAULT_MODEL = "mfpinet"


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


def _field(default: Any, option: Option) -> Any:
    return field(default=default, metadata={"option": option})


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _number(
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
        _require(low <= number <= high and (number.is_integer() or not whole))
        return int(number) if whole else number

    expected = f"a {'whole number' if whole else 'number'} from {low:.10g} to {high:.10g}"
    kind: Kind = "integer" if whole else "number"
    return _field(
        default, Option(label, help, kind, expected, parse, metavar, (), advanced, limits)
    )


def _choice(label: str, help: str, *choices: str, advanced: bool = True) -> Any:
    def parse(value: Any) -> str:
        return choices[choices.index(str(value).lower())]

    expected = " or ".join(choices)
    metavar = "|".join(choices)
    return _field(
        choices[0], Option(label, help, "choice", expected, parse, metavar, choices, advanced)
    )


def _text(label: str, help: str, metavar: str, expected: str, parse: Callable[[Any], Any]) -> Any:
    return _field(None, Option(label, help, "text", expected, parse, metavar))


def _flag(label: str, help: str) -> Any:
    def parse(value: Any) -> bool:
        _require(value in (False, True))
        return bool(value)

    return _field(False, Option(label, help, "flag", "True or False", parse))


def _items(value: Any) -> list[Any]:
    return re.split(r"\s*[,;]\s*|\s+", value.strip()) if isinstance(value, str) else list(value)


def _bands(value: Any) -> tuple[int, ...]:
    bands = tuple(int(item) for item in _items(value))
    _require(min(bands) >= 1)
    return bands


def _value_range(value: Any) -> tuple[float, float]:
    low, high = (float(item) for item in _items(value))
    _require(low < high and math.isfinite(high - low))
    return low, high


def _nodata(value: Any) -> float | str:
    return "none" if str(value).strip().lower() == "none" else float(value)


def _device(value: Any) -> str:
    device = str(value).strip().lower()
    _require(re.fullmatch(r"auto|cpu|all|cuda(:\d+)?", device))
    return device


def _class_value(value: Any) -> int:
    colour = re.fullmatch(r"#([0-9a-fA-F]{6})", str(value).strip())
    return int(colour[1], 16) if colour else int(value)


def _names(value: Any) -> tuple[str, ...]:
    items = re.split("[,;]", value) if isinstance(value, str) else value
    return tuple(str(item).strip() for item in ([items] if isinstance(items, int) else items))


def _classes(value: Any) -> dict[int, str]:
    if isinstance(value, str):
        pairs = [item.split("=", 1) for item in re.split(r"[,;]", value) if item.strip()]
    else:
        pairs = list(dict(value).items())
    classes = {_class_value(code): " ".join(str.split(name)) for code, name in pairs}
    names = {name.casefold() for name in classes.values() if name}
    _require(pairs and len(names) == len(classes) == len(pairs))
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


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """What an output may replace."""

    overwrite: bool = _flag(
        "Replace files that Landtrace did not write",
        "Let an output replace a file that Landtrace did not write. Landtrace's own untouched"
        " outputs are always replaced, and layers that you have edited never are.",
    )


@dataclass(frozen=True, kw_only=True)
class CrsOptions(Options):
    """Corrections to where a raster says that it lies."""

    crs: str | None = _field(
        None,
        Option(
            "CRS of the input, if missing or wrong",
            "The input's CRS, where the file has none or a wrong one. Nothing is reprojected.",
            "crs",
            "a CRS, such as EPSG:32633",
            str,
            "CRS",
        ),
    )
    pixel_size: float | None = _number(
        None,
        "Ground size of the input's pixels (m)",
        "The ground size of the input's pixels. By default, from its georeferencing.",
        "METRES",
        (0.001, 100_000.0),
    )


@dataclass(frozen=True, kw_only=True)
class ReadOptions(CrsOptions):
    """Corrections to what a raster says about itself."""

    bands: tuple[int, ...] | None = _text(
        "Bands, in the model's order",
        "The bands to read, in the model's order. By default, by band name, else colour"
        " interpretation.",
        "3,2,1",
        "band numbers from 1, such as 3,2,1",
        _bands,
    )
    value_range: tuple[float, float] | None = _text(
        "Values of black and white (low,high)",
        "The pixel values of black and of white. By default, from the file's metadata or values.",
        "LOW,HIGH",
        "two rising numbers, such as 0,4095",
        _value_range,
    )
    nodata: float | Literal["none"] | None = _text(
        "Nodata value (a number, or none)",
        "The value of empty pixels. 'none' ignores the file's nodata value, and keeps flat fill"
        " and stray values as imagery.",
        "VALUE|none",
        "a number or none",
        _nodata,
    )
    any_imagery: bool = _flag(
        "Map imagery that is unlike the model's",
        "Take the imagery as it is, even if it looks nothing like what the model was trained on.",
    )


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(Options):
    """How polygons are drawn."""

    shape: Literal["auto", "pixel", "square"] = _choice(
        "Outlines",
        "'auto' fits straight walls to buildings and smooths other classes; 'pixel' follows"
        " pixel edges exactly; 'square' is like 'auto' with every building's corner a right angle.",
        "auto",
        "pixel",
        "square",
        advanced=False,
    )
    min_area: float = _number(
        4.0,
        "Smallest polygon (m²)",
        "Leave out polygons whose traced area is smaller.",
        "M2",
        (0.0, 1e9),
        advanced=False,
    )
    tolerance: float | None = _number(
        None,
        "Most that an outline may move (m)",
        "How far an outline may lie from the pixels' edges. By default, four pixels of the model"
        " or of the input, whichever are larger.",
        "METRES",
        (0.0, 100.0),
    )


@dataclass(frozen=True, kw_only=True)
class ClassOptions(Options):
    """What the values of a class raster mean."""

    classes: dict[int, str] | None = _field(
        None,
        Option(
            "Classes (such as 1=building,2=water)",
            "The values of a class raster, and their names. A coloured one has #rrggbb for values.",
            "text",
            "different values with different names, such as 1=building,2=water",
            _classes,
            "1=building,2=water",
            advanced=False,
        ),
    )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ClassOptions):
    """How labels are read."""

    class_field: str | None = _text(
        "Class field",
        "The field that holds each polygon's class. By default, a field named 'class', or else the"
        " layer's name.",
        "FIELD",
        "a field's name",
        str,
    )


@dataclass(frozen=True, kw_only=True)
class AssessOptions(OutputOptions, LabelOptions):
    """The options of `landtrace assess`."""

    ignore: tuple[str, ...] | None = _text(
        "Classes to ignore",
        "Leave out the pixels that have these values or class names in the reference.",
        "IDS",
        "class values or names, such as 0,5",
        _names,
    )
    title: str | None = _field(
        None,
        Option(
            "Title of the report",
            "The report's heading. By default, 'Accuracy statement'.",
            "text",
            "a text",
            str,
            "TEXT",
            advanced=False,
        ),
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(OutputOptions):
    """The options of `landtrace compare`."""

    tolerance: float = _number(
        2.0,
        "Roof lean to tolerate (m)",
        "How far a roof may lie off its footprint.",
        "METRES",
        (0.0, 50.0),
    )
    min_area: float = _number(
        10.0,
        "Smallest change (m²)",
        "Smaller buildings are not called new or missing, nor smaller differences changes.",
        "M2",
        (0.0, 1e9),
        advanced=False,
    )
    id_field: str | None = _text(
        "The register's id field",
        "The register's field to report as register_id. By default 'id', or else the feature id.",
        "FIELD",
        "a field's name",
        str,
    )


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """Where and how the network runs."""

    device: str = _field(
        "auto",
        Option(
            "Device (auto, cpu, cuda, cuda:N or all)",
            "Where the network runs. 'auto' takes a CUDA GPU if one works, else the CPU; 'all'"
            " takes every GPU.",
            "text",
            "auto, cpu, cuda, cuda:N or all",
            _device,
            "D",
        ),
    )
    precision: Literal["auto", "fp32"] = _choice(
        "Precision",
        "'auto' uses half precision where the hardware gains from it. On other Intel and AMD"
        " processors, transformers predict in 8-bit integers.",
        "auto",
        "fp32",
    )


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(OutputOptions, DeviceOptions, ReadOptions, ShapeOptions):
    """The options of `landtrace segment`."""

    min_confidence: float = _number(
        0.6,
        "Least confidence of a polygon",
        "Leave out polygons whose pixels' mean probability is lower. The class raster keeps them.",
        "0..1",
        (0.0, 1.0),
        advanced=False,
    )
    tile_size: int | None = _number(
        None,
        "Tile size (model pixels)",
        "The side of the tiles that the network sees, in the model's pixels. By default, the"
        " model's own.",
        "PX",
        (64, 4096),
    )
    overlap: int | None = _number(
        None,
        "Tile overlap (model pixels)",
        "The least overlap of neighbouring tiles, in the model's pixels. By default, a share of"
        " the tile that suits the network.",
        "PX",
        (0, 3072),
    )
    block_size: int | None = _number(
        None,
        "Block size (input pixels)",
        "The side of the blocks held in memory, in the input's pixels. It does not change the map.",
        "PX",
        (32, 16384),
    )
    tta: bool = _flag(
        "Average flips and turns (8 times the work)",
        "Average the predictions for all flips and quarter turns: eight times the work.",
    )
    compile: Literal["auto", "always", "never"] = _choice(
        "Compile for the GPU",
        "'always' compiles the network, which takes minutes at first; 'auto' does not. It needs"
        " Triton, and does nothing on the CPU.",
        "auto",
        "always",
        "never",
    )
    scheduler: str | None = _text(
        "Dask scheduler's address",
        "Run the blocks on this Dask cluster, whose workers share the input's and"
        " output's storage.",
        "ADDRESS",
        "an address, such as tcp://127.0.0.1:8786",
        str,
    )


@dataclass(frozen=True, kw_only=True)
class VectoriseOptions(OutputOptions, CrsOptions, ShapeOptions, ClassOptions):
    """The options of `landtrace vectorise`."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(OutputOptions, DeviceOptions, ReadOptions, LabelOptions):
    """The options of `landtrace train`."""

    minutes: float | None = _number(
        None,
        "Time budget (minutes)",
        "Fit the schedule to this many minutes.",
        "N",
        (0.01, 1e6),
        advanced=False,
    )
    steps: int | None = _number(
        None, "Steps", "Train for this many steps. By default, the recipe's.", "N", (1, 10**9)
    )
    labelling: Literal["auto", "sparse", "complete"] = _choice(
        "How much is labelled",
        "'complete' teaches ground with no polygon as background; 'sparse' leaves it as the"
        " starting model sees it. 'auto' tells them apart by what that model sees.",
        "auto",
        "sparse",
        "complete",
        advanced=False,
    )
    seed: int = _number(0, "Seed", "The seed of all random choices.", "N", (0, 2**31 - 1))
    freeze_encoder: bool = _flag(
        "Freeze the encoder", "Train only the decoder, which is quicker and needs fewer labels."
    )
    processes: int | None = _number(
        None,
        "Processes",
        "Train in so many processes on this computer. By default, one a device.",
        "N",
        (1, 64),
    )
