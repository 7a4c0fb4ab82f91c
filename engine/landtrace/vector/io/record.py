"""What Landtrace records with a layer: the ground and classes that it covers, and checksums.

A GeoPackage holds the record itself. Other formats have it in a sidecar, `NAME.EXT.landtrace`.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

from landtrace.core.staging import ProtectedOutputError

COVERAGE_KEY = "LANDTRACE_COVERAGE"
FEATURES_KEY = "LANDTRACE_FEATURES"
CLASSES_KEY = "LANDTRACE_CLASSES"
MIN_AREA_KEY = "LANDTRACE_MIN_AREA"
ORIGIN_KEY = "LANDTRACE_ORIGIN"
EDITED = "edited"
"""Stands in for the checksum of a layer that took the user's edits over, and so protects it."""
SIDECAR = ".landtrace"
OLD_SIDECAR = ".coverage"
"""Landtrace 0.1.0's, which holds only the coverage."""


@dataclass(frozen=True)
class Record:
    """`coverage` is `HEX WKB;CRS`. `classes` were searched for, even if none was found.

    `features` is how many were written. `checksums` has each file's SHA-256, by extension.
    Polygons smaller than `min_area`, in square metres, were left out. `origin` has the
    class raster's tags that name the model and the imagery.
    """

    coverage: str | None = None
    classes: list[str] = field(default_factory=list)
    features: int = 0
    checksums: dict[str, str] = field(default_factory=dict)
    min_area: float = 0.0
    origin: dict[str, str] = field(default_factory=dict)

    @classmethod
    def beside(cls, path: Path) -> Self:
        """The record in a file's sidecar; an empty one if that is missing or damaged."""
        old = path.with_name(path.name + OLD_SIDECAR)
        try:
            return cls(**json.loads(path.with_name(path.name + SIDECAR).read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls(old.read_text("utf-8", "replace") if old.is_file() else None)

    @classmethod
    def from_metadata(cls, metadata: dict[str, str]) -> Self:
        classes = json.loads(metadata.get(CLASSES_KEY, "[]"))
        features = int(metadata.get(FEATURES_KEY, 0))
        min_area = float(metadata.get(MIN_AREA_KEY, 0))
        origin = json.loads(metadata.get(ORIGIN_KEY, "{}"))
        return cls(metadata.get(COVERAGE_KEY), classes, features, min_area=min_area, origin=origin)

    def metadata(self) -> dict[str, str]:
        """The record as a GeoPackage layer's metadata."""
        if self.coverage is None:
            return {}
        return {
            COVERAGE_KEY: self.coverage,
            CLASSES_KEY: json.dumps(self.classes),
            FEATURES_KEY: str(self.features),
            MIN_AREA_KEY: str(self.min_area),
            ORIGIN_KEY: json.dumps(self.origin),
        }

    def write_beside(self, path: Path) -> None:
        path.with_name(path.name + SIDECAR).write_text(json.dumps(asdict(self)), "utf-8")


def styled_classes(qml: str) -> list[str]:
    """A layer's legend: the classes in the style that `polygon_style` made for it."""
    root = ElementTree.fromstring(qml)  # nosec B314
    return [category.attrib["value"] for category in root.iter("category")]


def edited(layer: object) -> ProtectedOutputError:
    """The refusal to replace a layer that the user has corrected."""
    return ProtectedOutputError(
        f"{layer} has been edited since Landtrace wrote it, and edits are never replaced. Choose"
        " another name for the output, or rename or delete the edited layer."
    )
