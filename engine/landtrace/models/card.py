"""A model's card: all that is needed to use its weights. Reading it needs no torch."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from landtrace.errors import InputError
from landtrace.legend import NODATA, LandClass
from landtrace.models.appearance import Appearance, Pixels, appearances_of, merged_appearances

FORMAT_VERSION = 2
FORMAT_1_SETTINGS = {"msnet": {"compact": True}, "mfpinet": {"shift_last_stage": False}}
"""The settings under which each network has the function that it had in format 1."""
FORMAT_1_OVERLAPS = {"msnet": 0.0625, "mfpinet": 0.25}
METADATA_KEY = "landtrace"
STARTERS = ("msnet", "mfpinet", "dino")
MAX_BANDS = 512
MAX_TILE_SIZE = 4096
RGB = ("red", "green", "blue")
WHITE = 255
"""Scaled pixels run from 0 to this, so that 8-bit imagery needs no conversion."""


@dataclass(frozen=True)
class BaseWeights:
    """Pretrained encoder weights on the model hub."""

    hub_id: str
    revision: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class Card:
    """`mean` and `std` are per band, on a scale where black is 0 and white is 1.

    `pixel_size` is in ground metres; a model without one sees every raster as it is.
    `overlap` is the least share of a tile that it needs neighbouring tiles to have in common.
    `outline` marks a network with one more output, for the outlines of buildings.
    `fixed_tile` marks a network that takes no other tile size.
    `base` is set if the file holds only the weights that were trained.
    `appearances` tells what each place that it was trained on looks like, if that is known.
    """

    network: str
    settings: dict[str, Any]
    classes: tuple[LandClass, ...]
    bands: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pixel_size: float | None
    tile_size: int
    overlap: float = 0.125
    outline: bool = False
    base: BaseWeights | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    credits: tuple[str, ...] = ()
    appearances: tuple[Appearance, ...] = ()
    fixed_tile: bool = False
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        ids, names = {c.id for c in self.classes}, {c.key for c in self.classes}
        rules = {
            "two or more classes with different ids and names": (
                2 <= len(self.classes) == len(ids) == len(names)
            ),
            f"class ids from 0 to {NODATA - 1}": ids <= set(range(NODATA)),
            "colours as #rrggbb": all(
                re.fullmatch("#[0-9a-fA-F]{6}", c.colour) for c in self.classes
            ),
            f"1 to {MAX_BANDS} bands, each with a mean and a positive deviation": (
                1 <= len(self.bands) == len(self.mean) == len(self.std) <= MAX_BANDS
                and min(self.std) > 0
                and math.isfinite(sum(self.mean) + sum(self.std))
            ),
            "an overlap of up to half a tile": 0 <= self.overlap <= 0.5,
            "a positive pixel size": self.pixel_size is None or 0 < self.pixel_size < math.inf,
            f"a tile size from 32 to {MAX_TILE_SIZE}": self.tile_size
            in range(32, MAX_TILE_SIZE + 1),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"a model needs {rule}")

    @property
    def familiar(self) -> tuple[Appearance, ...]:
        """The `appearances`, or else what the bands and their statistics suggest.

        It is empty if the model's first bands are not a picture's, and nothing more is known.
        """
        if self.appearances or self.bands[:3] != RGB:
            return self.appearances
        red, green, blue = (WHITE * mean for mean in self.mean[:3])
        mean = (red + green + blue) / 3
        deviation = WHITE * sum(self.std[:3]) / 3
        grey = red == green == blue and len(set(self.std[:3])) == 1
        infrared = red > 1.1 * green and blue > 0.97 * green
        guess = Appearance(
            dark=max(0.25 * mean, mean - 2 * deviation),
            median=mean,
            mean=mean,
            bright=min(0.9 * WHITE, mean + 2.7 * deviation),
            spread=2.5 * deviation,
            grain=deviation / 10,
            warmth=red - blue,
            grey=float(grey),
            green=0.0 if grey or infrared else 0.3,
            crimson=0.3 if infrared else 0.0,
        )
        return (guess,)

    def fine_tuned_on(self, places: Iterable[Pixels]) -> tuple[Appearance, ...]:
        """The `appearances` of a model that starts from this one, and learns these places too."""
        return merged_appearances(self.familiar, appearances_of(places))

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def model_path(model: str | Path) -> Path:
    """The file of a starter's name or of a path."""
    if model in STARTERS:
        return Path(__file__).parent / "starters" / f"{model}.safetensors"
    if not Path(model).is_file():
        raise InputError(
            f"The model {model} does not exist. Give --model a .safetensors or .onnx"
            " file, or one of"
            f" {', '.join(STARTERS)}."
        )
    return Path(model)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def damaged(path: Path, cause: object) -> InputError:
    """The error for a file that is not a sound model."""
    return InputError(
        f"{path} is damaged or is not a Landtrace model ({cause}). Copy it again, or make one"
        " with `landtrace train`."
    )


def read_safetensors_card(path: Path) -> Card:
    """The card in a `.safetensors` file's metadata."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        if METADATA_KEY not in metadata:
            raise damaged(path, "it has no card")
        return parse_card(metadata[METADATA_KEY])
    except NewerFormatError as error:
        raise InputError(f"{path} cannot be used: {error}.") from error
    except (SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise damaged(path, error) from error


class NewerFormatError(ValueError):
    """A card from a later release."""


def parse_card(text: str) -> Card:
    """The inverse of `Card.to_json`. A card of an earlier format is migrated."""
    stored = json.loads(text)
    if stored["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has the newer format version {stored['format_version']}, and this Landtrace reads"
            f" up to {FORMAT_VERSION}. Upgrade Landtrace"
        )
    if stored["format_version"] == 1:
        stored["settings"] = FORMAT_1_SETTINGS.get(stored["network"], {}) | stored["settings"]
        stored["overlap"] = FORMAT_1_OVERLAPS.get(stored["network"], Card.overlap)
        stored["format_version"] = 2
    stored |= {name: tuple(stored[name]) for name in ("bands", "mean", "std", "credits")}
    stored["classes"] = tuple(LandClass(**entry) for entry in stored["classes"])
    stored["appearances"] = tuple(Appearance(**entry) for entry in stored.get("appearances", ()))
    stored["base"] = stored["base"] and BaseWeights(**stored["base"])
    return Card(**stored)
