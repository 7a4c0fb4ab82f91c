"""Recipes: how a model is trained, as TOML. docs/reference.md describes every key."""

import difflib
import logging
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from landtrace.errors import InputError

log = logging.getLogger("landtrace.training")

FOLDER = Path(__file__).parent / "recipes"


def _key(default: Any, low: float = 0, high: float = float("inf")) -> Any:
    return field(default=default, metadata={"limits": (low, high)})


@dataclass(frozen=True, kw_only=True)
class ModelTable:
    arch: str = "mfpinet"
    settings: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = True
    pixel_size: float = _key(0.0)
    tile_size: int = _key(0, 0, 4096)
    overlap: float = _key(0.0, 0, 0.5)
    credits: list[str] = field(default_factory=list)
    blend: float = _key(0.0, 0, 0.9)
    lean: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(abs(amount) <= 10 for amount in self.lean.values()):
            raise ValueError("the amounts in model.lean must be from -10 to 10")


@dataclass(frozen=True, kw_only=True)
class DataTable:
    classes: str = ""
    background: list[str] = field(default_factory=list)
    unlabelled: dict[str, list[str]] = field(default_factory=dict)
    skip: list[str] = field(default_factory=list)
    resample: bool = True
    split: Literal["place", "random-crops"] = "place"
    shares: list[float] = field(default_factory=lambda: [5.0, 1.0])
    stride: int = _key(0)
    drop_single_class: bool = False

    def __post_init__(self) -> None:
        if len(self.shares) not in (2, 3) or min(self.shares) <= 0:
            raise ValueError(
                f"data.shares is {self.shares}; expected two or three positive numbers"
            )


@dataclass(frozen=True, kw_only=True)
class SamplingTable:
    crop_size: int = _key(256, 64, 2048)
    batch_size: int = _key(8, 1, 4096)
    early_crop_size: int = _key(0, 0, 2048)
    early_share: float = _key(0.0, 0, 1)
    class_balance: float = _key(0.5, 0, 1)
    synthetic_share: float = _key(0.0, 0, 1)
    places: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if 0 < self.early_crop_size < 64:
            raise ValueError(
                f"sampling.early_crop_size is {self.early_crop_size}; expected 64 or more"
            )
        if not all(0 < share <= 1 for share in self.places.values()):
            raise ValueError("the shares in sampling.places must be above 0 and at most 1")


@dataclass(frozen=True, kw_only=True)
class AugmentationTable:
    flips: bool = True
    turns: bool = True
    warp: float = _key(0.0, 0, 1)
    zoom: float = _key(1.3, 1, 2)
    photometric: bool = False
    colour: float = _key(0.0, 0, 2)
    repaint: float = _key(0.0, 0, 1)
    seasons: float = _key(0.0, 0, 1)
    roofs: float = _key(0.0, 0, 1)
    fields: float = _key(0.0, 0, 1)
    silt: float = _key(0.0, 0, 1)
    haze: float = _key(0.0, 0, 1)
    shade: float = _key(0.0, 0, 1)
    coarsen: float = _key(0.0, 0, 1)
    blur: float = _key(0.0, 0, 1)
    jpeg: float = _key(0.0, 0, 1)
    posterise: float = _key(0.0, 0, 1)


@dataclass(frozen=True, kw_only=True)
class OptimiserTable:
    name: Literal["muon", "adamw", "adam"] = "muon"
    learning_rate: float = _key(1e-3, 1e-9, 1)
    encoder_factor: float = _key(1.0, 0, 10)
    head_factor: float = _key(1.0, 1, 100)
    weight_decay: float = _key(0.01, 0, 1)
    steps: int = _key(2000, 1)
    epochs: int = _key(0)
    warmup: float = _key(0.02, 0, 1)
    hold: float = _key(0.0, 0, 0.99)
    power: float = _key(1.0, 0, 10)
    clip: float = _key(0.0)
    dice: float = _key(0.0, 0, 10)
    crop_dice: float = _key(0.0, 0, 10)
    outline: float = _key(1.0, 0, 10)
    distil: float = _key(1.0, 0, 100)


@dataclass(frozen=True, kw_only=True)
class TeacherTable:
    megapixels: float = _key(0.0)


@dataclass(frozen=True, kw_only=True)
class ValidationTable:
    times: int = _key(5, 1, 10_000)
    megapixels: float = _key(6.0, 0.01)
    keep: Literal["best", "last"] = "best"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """One attribute a TOML table."""

    model: ModelTable = field(default_factory=ModelTable)
    data: DataTable = field(default_factory=DataTable)
    sampling: SamplingTable = field(default_factory=SamplingTable)
    augmentation: AugmentationTable = field(default_factory=AugmentationTable)
    optimiser: OptimiserTable = field(default_factory=OptimiserTable)
    teacher: TeacherTable = field(default_factory=TeacherTable)
    validation: ValidationTable = field(default_factory=ValidationTable)


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def load_recipe(recipe: str | Path, changes: Sequence[str] = ()) -> Recipe:
    """A packaged recipe by name, or a TOML file, with `changes` of the form `table.key=value`."""
    path = FOLDER / f"{recipe}.toml" if recipe in recipe_names() else Path(recipe)
    if not path.is_file():
        raise InputError(
            f"--recipe is {recipe}; expected a TOML file or one of {', '.join(recipe_names())}."
        )
    try:
        table = _read(path)
        for change in changes:
            table = _merged(table, _change(change))
        return _build(Recipe, _migrated(table), "")
    except UnicodeDecodeError as error:
        raise InputError(f"The recipe {path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"The recipe {path} cannot be used: {error}.") from error


def _migrated(table: dict[str, Any]) -> dict[str, Any]:
    """The recipe without the keys of format 1 that drew things into crops."""
    augmentation = table.get("augmentation")
    for key in ("ponds", "halls") if isinstance(augmentation, dict) else ():
        if table["augmentation"].pop(key, 0):
            log.info("augmentation.%s has no effect: models learn better without it.", key)
    return table


def _read(path: Path) -> dict[str, Any]:
    table = tomllib.loads(path.read_text("utf-8-sig"))
    if not table:
        raise ValueError("it is empty")
    parent = table.pop("extends", None)
    if parent is not None and parent not in recipe_names():
        raise ValueError(f"extends is {parent!r}; expected one of {', '.join(recipe_names())}")
    return _merged(_read(FOLDER / f"{parent}.toml"), table) if parent else table


def _change(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"--set is {text}; expected TOML, such as optimiser.steps=500 or"
            " 'optimiser.name=\"adam\"'."
        ) from error


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {k for k in over if isinstance(over[k], dict) and isinstance(base.get(k), dict)}
    return base | over | {key: _merged(base[key], over[key]) for key in both}


def _build[Table](kind: type[Table], table: dict[str, Any], prefix: str) -> Table:
    known = {f.name: f for f in fields(kind)}  # type: ignore[arg-type]
    values = {}
    for name, value in table.items():
        if name not in known:
            hints = difflib.get_close_matches(name, known) or known
            raise ValueError(f"{prefix}{name} is not a key; did you mean {' or '.join(hints)}")
        values[name] = _checked(known[name].type, value, prefix + name)
        low, high = known[name].metadata.get("limits", (None, None))
        if low is not None and not low <= value <= high:
            raise ValueError(f"{prefix}{name} is {value}; expected {low:g} to {high:g}")
    return kind(**values)


def _checked(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        return _build(kind, value, f"{name}.")
    if origin is dict and isinstance(value, dict):
        return {key: _checked(arguments[1], item, f"{name}.{key}") for key, item in value.items()}
    if origin is list and isinstance(value, list):
        return [_checked(arguments[0], item, name) for item in value]
    if kind is Any or type(value) is kind or (origin is Literal and value in arguments):
        return value
    if kind is float and type(value) is int:
        return float(value)
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text in quotes"}
    expected = " or ".join(arguments) if origin is Literal else words.get(kind, "a table")
    raise ValueError(f"{name} is {value!r}; expected {'a list' if origin is list else expected}")
