"""The starters' building polygons against single true footprints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from numpy.typing import NDArray

import landtrace
from benchmarks.measure import Bench, report
from benchmarks.polygons import regularised_by_peer
from landtrace.vector.io.read import read_polygons
from landtrace.vector.outlines import Outlines

TOWNS = {"pardubice": ("pardubice_r0c2", "pardubice_r2c1"), "chateaugiron": ("chateaugiron",)}
LEAST_AREA = 20
LEAST_COHERENCE = 0.1
"""A footprint whose walls agree less than this, such as a round tank, has no direction."""
RIM = 3
"""Buildings within so many metres of a scene's edge are left out."""


@dataclass(frozen=True)
class Quality:
    """`square` is the share of corners within 5 degrees of a right angle, and `turned` the share
    of matched buildings that are turned by over 10 degrees.
    """

    f1: float
    square: float
    turned: float
    iou: float
    corners: float
    faulty: int

    def __str__(self) -> str:
        return (
            f"F1 {self.f1:.3f}, square {self.square:.0%}, turned {self.turned:.1%},"
            f" IoU {self.iou:.4f}, median corners {self.corners:g}, {self.faulty} faulty"
        )


def quality(found: NDArray[Any], truth: NDArray[Any], ground: shapely.Geometry) -> Quality:
    """Of the polygons `found` on this `ground`. Coordinates are in metres."""
    one, other = shapely.STRtree(found).query(found, "overlaps")
    overlaps = shapely.area(shapely.intersection(found[one], found[other])) > 1e-6
    faulty = np.count_nonzero(~shapely.is_valid(found)) + np.count_nonzero(overlaps) // 2
    on_ground = shapely.intersection(truth[shapely.intersects(ground, truth)], ground)
    _, _, shared = _pairs(found, on_ground)
    iou = shared.sum() / (shapely.area(found).sum() + shapely.area(on_ground).sum() - shared.sum())
    inner = ground.buffer(-RIM)
    found, truth = (
        side[shapely.contains(inner, side) & (shapely.area(side) >= LEAST_AREA)]
        for side in (found, truth)
    )
    own, true, shared = _pairs(found, truth)
    same = 3 * shared > shapely.area(found[own]) + shapely.area(truth[true])  # IoU over 0.5
    wanted = _directions(truth[true[same]])
    directed = abs(wanted) > LEAST_COHERENCE * shapely.length(truth[true[same]])
    turns = np.angle(_directions(found[own[same]]) * wanted.conj(), deg=True)[directed] / 4
    bends, owners = _bends(found)
    return Quality(
        2 * same.sum() / (len(found) + len(truth)),
        float(np.mean(abs(bends - 90) <= 5)),
        float(np.mean(abs(turns) > 10)),
        iou,
        float(np.median(np.bincount(owners))),
        int(faulty),
    )


def _pairs(these: NDArray[Any], those: NDArray[Any]) -> tuple[Any, Any, Any]:
    own, other = shapely.STRtree(those).query(these, "intersects")
    return own, other, shapely.area(shapely.intersection(these[own], those[other]))


def _walls(polygons: NDArray[Any]) -> tuple[Any, Any]:
    """The edges of the shells as complex numbers, and the polygon of each."""
    shells = shapely.get_exterior_ring(shapely.get_geometry(polygons, 0))
    outlines = Outlines.of(shapely.polygons(shells))
    starts, ends = outlines.edges().view(complex).T
    return ends - starts, np.arange(len(polygons)).repeat(np.diff(outlines.rings) - 1)


def _directions(polygons: NDArray[Any]) -> Any:
    """Complex numbers whose angles are four times the polygons' main directions."""
    walls, owners = _walls(polygons)
    sums = np.zeros(len(polygons), complex)
    np.add.at(sums, owners, abs(walls) * np.exp(4j * np.angle(walls)))
    return sums


def _bends(polygons: NDArray[Any]) -> tuple[Any, Any]:
    """The degrees by which each corner turns, and its polygon. A vertex in a wall is no corner."""
    walls, owners = _walls(polygons)
    before = np.arange(len(walls)) - 1
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    before[firsts] += np.bincount(owners)
    bends = abs(np.angle(walls * walls[before].conj(), deg=True))
    return bends[bends > 1], owners[bends > 1]


def _mapped(bench: Bench, image: Path, model: str) -> dict[str, NDArray[Any]]:
    """One map's buildings, drawn in each way."""
    classes, polygons = bench.folder / "map.tif", bench.folder / "map.gpkg"
    landtrace.segment(image, classes, vectors=polygons, model=model)
    drawn = {"segment": read_polygons(polygons, ["building"]).geometries}
    ways: dict[str, dict[str, Any]] = {
        "vectorise --imagery": {"imagery": image},
        "vectorise": {},
        "raw trace": {"shape": "pixel"},
    }
    for label, options in ways.items():
        landtrace.vectorise(classes, polygons, **options)
        drawn[label] = read_polygons(polygons, ["building"]).geometries
    if peer := regularised_by_peer(bench, drawn["raw trace"]):
        drawn["buildingregulariser"] = peer[0]
    return drawn


def buildings(bench: Bench) -> None:
    """MFPI-Net's polygons on the validation scenes, against footprints of 20 m² or more."""
    for town, scenes in TOWNS.items():
        images = [bench.real(f"val/images/{scene}.tif") for scene in scenes]
        maps = [_mapped(bench, image, "mfpinet") for image in images]
        frames = []
        for image in images:
            with rasterio.open(image) as source:
                frames.append(shapely.box(*source.bounds))
        truth = read_polygons(bench.real(f"footprints/{town}.gpkg"), ["building"]).geometries
        for label in maps[0]:
            found = np.concatenate([drawn[label] for drawn in maps])
            report(f"{town}, {label}", quality(found, truth, shapely.union_all(frames)))
