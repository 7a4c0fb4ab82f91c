"""Which classes go into which layers of which files."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from landtrace.errors import InputError
from landtrace.legend import LandClass


@dataclass(frozen=True)
class VectorOutput:
    """One layer to write, with the named `classes` in it, or all of them."""

    path: Path
    layer: str
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class WrittenLayer:
    """Where a layer went, and the classes in it."""

    path: Path
    layer: str
    classes: list[LandClass]
    features: int

    def __str__(self) -> str:
        return f"{self.path}: {self.features:,} polygons in {self.layer}"


Destination = str | Path | Sequence[VectorOutput]
"""A file for all classes, or the layers one by one."""


def plan_outputs(
    destination: Destination, classes: Sequence[LandClass]
) -> dict[VectorOutput, list[LandClass]]:
    """The layers to write with their classes. A GeoPackage gets a layer a class."""
    if isinstance(destination, str | Path):
        path = Path(destination)
        if path.suffix.lower() == ".gpkg" and classes:
            return {VectorOutput(path, c.name): [c] for c in classes}
        return {VectorOutput(path, "polygons"): list(classes)}
    if not isinstance(destination, list | tuple) or not all(
        isinstance(output, VectorOutput) for output in destination
    ):
        raise InputError(f"The polygons' output is {reprlib.repr(destination)}; expected a path.")
    planned = {}
    for output in destination:
        chosen = [c for c in classes if not output.classes or any(map(c.is_a, output.classes))]
        if output.classes and not chosen:
            raise InputError(
                f"There is no class {' or '.join(output.classes)} to write to {output.path.name};"
                f" the classes are {', '.join(c.name for c in classes)}. Leave that output out."
            )
        planned[output] = chosen
    return planned
