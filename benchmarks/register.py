"""Updating a register: how well planted changes are ranked, and what a review teaches a model."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import rasterio
import shapely
from numpy.typing import NDArray

import landtrace
from benchmarks.measure import Bench, report
from landtrace.options import DEFAULT_MODEL
from landtrace.register.changes import LEAST_OVERLAP
from landtrace.vector.io.read import Polygons, read_polygons

TOWNS = {
    "pardubice_r0c2": "pardubice",
    "pardubice_r2c1": "pardubice",
    "chateaugiron": "chateaugiron",
}
"""Each validation scene's register. The score was chosen on Pardubice alone."""
PLANTED = 30
FIRST = 40
HOUSE_M2 = (50, 400)
SEEDS = range(5)
TOWN_METRES = 400
"""Half the side of the square of Châteaugiron in which a model is trained and scored."""
STEPS = 100
DECISIONS = 50


def planted_changes(bench: Bench) -> None:
    """Of 30 houses taken off a register and 30 invented, those in the first 40 of their status."""
    for scene, town in TOWNS.items():
        image = bench.real(f"val/images/{scene}.tif")
        found = bench.folder / "found.gpkg"
        probabilities = bench.folder / "probabilities.tif"
        landtrace.segment(
            image, bench.folder / "map.tif", vectors=found, probabilities=probabilities
        )
        rank_planted(bench, scene, town, found, probabilities)


def rank_planted(bench: Bench, scene: str, town: str, found: Path, probabilities: Path) -> None:
    """Report the median and the range over the seeds, with the probabilities and without."""
    ground = _ground(bench.real(f"val/images/{scene}.tif"))
    register = _footprints(bench, town, ground)
    names = ("removed and mapped at all", "new", "missing")
    for evidence in (probabilities, None):
        hits = [_hits(bench, register, ground, found, evidence, seed) for seed in SEEDS]
        cells = [
            f"{status} {median(counts):g} ({min(counts)} to {max(counts)})"
            for status, counts in zip(names, zip(*hits, strict=True), strict=True)
        ]
        report(f"{scene}, {'with' if evidence else 'without'} probabilities", *cells)


def _hits(
    bench: Bench,
    register: Polygons,
    ground: shapely.Geometry,
    found: Path,
    probabilities: Path | None,
    seed: int,
) -> tuple[int, int, int]:
    """How many removed houses the map has, how many lead the list, and how many invented do."""
    removed, invented = plant(register.geometries, ground, seed)
    shapes = [*np.delete(register.geometries, removed), *invented]
    planted = _write(bench.folder / "planted.gpkg", shapes, register.crs)
    output = bench.folder / "planted_changes.gpkg"
    landtrace.compare(found, planted, output, probabilities=probabilities)
    changes = read_polygons(output)

    new, missing = (
        changes.geometries[changes.columns["status"] == status][:FIRST]
        for status in ("new", "missing")
    )
    houses = register.geometries[removed]
    mapped = read_polygons(found, ["building"]).geometries
    return _covered(houses, mapped), _covered(houses, new), _covered(invented, missing)


def _covered(houses: NDArray[Any], shapes: NDArray[Any]) -> int:
    """How many houses the shapes cover as much of as `compare` takes for a match."""
    house, shape = shapely.STRtree(shapes).query(houses, "intersects")
    shared = shapely.area(shapely.intersection(houses[house], shapes[shape]))
    covered = np.bincount(house, shared, len(houses)) / shapely.area(houses)
    return int(np.count_nonzero(covered >= LEAST_OVERLAP))


def plant(
    footprints: NDArray[Any], ground: shapely.Geometry, seed: int
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The indices of detached houses to remove, and copies of others on open ground near them."""
    random = np.random.default_rng(seed)
    inner = ground.buffer(-10)
    areas = shapely.area(footprints)
    neighbours = np.bincount(shapely.STRtree(footprints).query(footprints, "dwithin", 0.5)[0])
    sized = (areas >= HOUSE_M2[0]) & (areas <= HOUSE_M2[1])
    houses = np.flatnonzero(sized & (neighbours == 1) & shapely.contains(inner, footprints))
    invented: list[shapely.Geometry] = []
    while len(invented) < PLANTED:
        house = shapely.affinity.translate(
            footprints[random.choice(houses)], *random.uniform(-60, 60, 2)
        )
        if inner.contains(house) and not shapely.dwithin(house, [*footprints, *invented], 3).any():
            invented.append(house)
    return random.choice(houses, PLANTED, replace=False), np.array(invented)


def learning(bench: Bench) -> None:
    """Buildings south of Châteaugiron's centre, after training on a few labels north of it."""
    image = bench.real("val/images/chateaugiron.tif")
    everything = _footprints(bench, "chateaugiron", _ground(image))
    x, y = np.median(shapely.get_coordinates(shapely.centroid(everything.geometries)), axis=0)
    north, south = (
        shapely.box(x - TOWN_METRES, y, x + TOWN_METRES, y + step)
        for step in (TOWN_METRES, -TOWN_METRES)
    )
    footprints = _footprints(bench, "chateaugiron", north)
    register = f"{bench.real('footprints/chateaugiron.gpkg')}:building"
    classes = bench.folder / "map.tif"
    found = bench.folder / "found.gpkg"

    def scores(model: str | Path) -> str:
        landtrace.segment(image, classes, model=model, aoi=south)
        row = landtrace.assess(classes, f"building={register}", aoi=south).classes["building"]
        return f"IoU {row['iou']:.3f}, F1 {row['f1']:.3f}, object F1 {row['objects']['f1']:.3f}"

    report(DEFAULT_MODEL, scores(DEFAULT_MODEL))
    changes = bench.folder / "north_changes.gpkg"
    landtrace.segment(image, classes, vectors=found, aoi=north)
    landtrace.compare(found, register, changes)
    sixth = _write(bench.folder / "sixth.gpkg", footprints.geometries[::6], footprints.crs)
    for label, labels in (
        ("every sixth footprint", sixth),
        (f"{DECISIONS} decisions", _reviewed(changes, bench.folder / "reviewed.gpkg")),
    ):
        model = bench.folder / "tuned.safetensors"
        landtrace.train(
            image, model, labels={"building": labels}, from_model=DEFAULT_MODEL, steps=STEPS
        )
        report(f"  {label}, {STEPS} steps", scores(model))


def _reviewed(changes: Path, output: Path) -> Path:
    """The list with its first changes rejected: the register is the truth that it is scored by."""
    meta, table = pyogrio.read_arrow(changes, "changes")
    rejected = [
        "reject" if row < DECISIONS and status != "unchanged" else None
        for row, status in enumerate(table["status"].to_pylist())
    ]
    place = table.column_names.index("decision")
    table = table.set_column(place, "decision", pa.array(rejected, pa.string()))
    output.unlink(missing_ok=True)
    pyogrio.write_arrow(
        table, output, geometry_name="geom", geometry_type="Unknown", crs=meta["crs"]
    )
    return output


def _ground(image: Path) -> shapely.Geometry:
    with rasterio.open(image) as raster:
        return shapely.box(*raster.bounds)


def _footprints(bench: Bench, town: str, ground: shapely.Geometry) -> Polygons:
    register = read_polygons(bench.real(f"footprints/{town}.gpkg"), ["building"])
    return register.only(shapely.intersects(ground, register.geometries))


def _write(path: Path, shapes: Iterable[shapely.Geometry], crs: str | None) -> Path:
    path.unlink(missing_ok=True)
    pyogrio.raw.write(path, shapely.to_wkb(list(shapes)), [], [], geometry_type="Unknown", crs=crs)
    return path
