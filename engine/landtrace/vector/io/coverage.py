"""The ground and the classes that were searched for a layer's polygons."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from numpy.typing import NDArray

from landtrace.vector.io.read import Polygons, local_crs
from landtrace.vector.io.record import Record

MARGIN_METRES = 20
"""Coverage is traced coarsely, so a layer's own polygons may lie this far outside it."""
HAND_DRAWN = 10
"""So many polygons beyond the coverage are additions by hand; more come from another map."""


@dataclass(frozen=True)
class Coverage:
    """`ground` is one geometry. `classes` and the count of `features` are as first written.

    Those two are empty and 0 for a layer of Landtrace 0.1.0. Mapping left out the polygons that
    were smaller than `min_area`. `origin` is the `Record`'s.
    """

    ground: Polygons
    classes: list[str]
    features: int
    min_area: float
    origin: dict[str, str]

    def outside(self, polygons: Polygons) -> NDArray[np.bool_]:
        """Which of the polygons do not touch the ground."""
        (ground,) = self.ground.to_crs(polygons.crs).geometries
        shapely.prepare(ground)
        outside: NDArray[np.bool_] = ~shapely.intersects(ground, polygons.geometries)
        shapely.destroy_prepared(ground)
        return outside

    def is_stale(self, polygons: Polygons) -> bool:
        """Whether the layer has since been merged with, or replaced by, a map of other ground."""
        strays = polygons.only(self.outside(polygons))
        if not len(strays.geometries):
            return False
        metres = local_crs(strays)
        tree = shapely.STRtree(strays.to_crs(metres).geometries)
        near = tree.query(self.ground.to_crs(metres).geometries[0], "dwithin", MARGIN_METRES)
        far = len(strays.geometries) - len(near)
        return far > HAND_DRAWN or far == len(polygons.geometries)


def read_coverage(path: str, layer: str) -> Coverage | None:
    """A layer's coverage, if Landtrace recorded it."""
    try:
        record = Record.from_metadata(pyogrio.read_info(path, layer)["layer_metadata"] or {})
        if record.coverage is None:
            record = Record.beside(Path(path))
        if record.coverage is None:
            return None
        wkb, crs = record.coverage.split(";", 1)
        ground = shapely.from_wkb(wkb)
    except (ValueError, shapely.errors.GEOSException):  # a damaged record is as good as none
        return None
    if ground.is_empty:  # it has no place to reproject
        ground = shapely.Polygon()
        crs = ""
    polygons = Polygons(path, np.array([ground]), crs or None)
    return Coverage(polygons, record.classes, record.features, record.min_area, record.origin)
