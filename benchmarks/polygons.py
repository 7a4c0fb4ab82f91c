"""Outline quality and speed, vectorising, and comparing."""

import json
import sys
from functools import partial
from typing import Any

import numpy as np
import pyogrio
import shapely
from affine import Affine
from rasterio.crs import CRS

import landtrace
from benchmarks import peers, scenes
from benchmarks.environments import peer_packages
from benchmarks.footprints import PIXEL_SIZE, burnt_footprints, corners, matched_ious
from benchmarks.measure import LANDTRACE, Bench, best_of, report, run
from landtrace.options import ShapeOptions
from landtrace.raster.grid import Grid
from landtrace.vector.polygonise.join import Joiner, Regions
from landtrace.vector.polygonise.trace import trace_block
from landtrace.vector.regularise.features import Features
from landtrace.vector.regularise.regulariser import Regulariser

UTM = "EPSG:32633"
POLYGONIZE = """
import sys, time
from osgeo_utils.gdal_polygonize import gdal_polygonize
started = time.perf_counter()
gdal_polygonize(sys.argv[1], dst_filename=sys.argv[2], driver_name="GPKG", quiet=True)
print(time.perf_counter() - started)
"""


def outlines(bench: Bench) -> None:
    """True footprints, burnt at 0.5 m and drawn again. "Apart" leaves out those that merged."""
    for town in ("pardubice", "chateaugiron", "tokyo", "banepa"):
        truth, mask = burnt_footprints(bench.real(f"footprints/{town}.gpkg"))
        place = Affine(PIXEL_SIZE, 0, 500_000, 0, -PIXEL_SIZE, 5_540_000)
        grid = Grid(mask.shape[0], mask.shape[1], place, CRS.from_string(UTM))
        joiner = Joiner([grid.box])
        regions, junctions = joiner.add(
            grid.box, trace_block(mask, np.arange(256, dtype=np.uint8), grid.box, None)
        )

        fit = partial(_fitted, grid, regions, junctions, joiner)
        drawn = {"raw trace": (regions.geometries, 0.0), "Landtrace": (fit(), best_of(3, fit))}
        in_metres = shapely.transform(regions.geometries, lambda xy: xy * PIXEL_SIZE)
        if town == "chateaugiron" and (peer := regularised_by_peer(bench, in_metres)):
            in_pixels = shapely.transform(peer[0], lambda xy: xy / PIXEL_SIZE)
            drawn["buildingregulariser"] = (in_pixels, peer[1])
        apart = matched_ious(truth, regions.geometries) > 0.6
        report(
            f"{town}: {len(truth):,} footprints, {apart.sum():,} apart",
            f"median corners {np.median(corners(truth)):g}",
        )
        for label, (shapes, seconds) in drawn.items():
            ious = matched_ious(truth, shapes)
            speed = f"{len(regions.codes) / seconds:,.0f} a second" if seconds else ""
            report(
                f"  {label}",
                f"IoU {ious.mean():.3f}, apart {ious[apart].mean():.3f}",
                f"median corners {np.median(corners(shapes)):g}",
                speed,
            )


def _fitted(grid: Grid, regions: Regions, junctions: list[Any], joiner: Joiner) -> Any:
    regulariser = Regulariser(grid, ShapeOptions(min_area=0), [1], None)
    return Features.joined(regulariser.add(regions, junctions, joiner)).geometries


def regularised_by_peer(bench: Bench, traced: Any) -> tuple[Any, float] | None:
    """buildingregulariser's outlines for polygons in metres, and its seconds, if it installs."""
    packages = peer_packages(bench, "buildingregulariser")
    if packages is None:
        return None
    path = bench.folder / "traced.fgb"
    pyogrio.raw.write(path, shapely.to_wkb(traced), [], [], geometry_type="Polygon", crs=UTM)
    command = (sys.executable, peers.__file__, "regulariser", path)
    seconds = float(run(*command, env={"PYTHONPATH": str(packages)}).output.split()[-1])
    shapes = shapely.get_parts(shapely.make_valid(shapely.from_wkb(pyogrio.raw.read(path)[2])))
    shapes = shapely.get_parts(shapes)
    return shapes[shapely.area(shapes) > 0], seconds


def vectorising(bench: Bench) -> None:
    """A town's class raster to a GeoPackage: whole commands, and the work in a warm process."""
    for megapixels in [bench.megapixels] if bench.megapixels else (85, 1000):
        raster, output = scenes.classes(bench, scenes.square(megapixels)), bench.folder / "out.gpkg"

        def vectorise(shape: str, raster: Any = raster, output: Any = output) -> None:
            output.unlink(missing_ok=True)
            landtrace.vectorise(
                raster, output, classes="1=building,2=water", shape=shape, min_area=0
            )

        for shape in ("pixel", "auto"):
            warm = best_of(2, partial(vectorise, shape))
            output.unlink()
            options = ("--classes", "1=building,2=water", "--shape", shape, "--min-area", 0)
            whole = run(*LANDTRACE, "vectorise", raster, "-o", output, *options)
            report(f"{megapixels:g} Mpx, --shape {shape}", f"command {whole}", f"warm {warm:.2f} s")
        if bench.qgis and (python := bench.qgis.with_name("python")).exists():
            output.unlink()
            whole = run(
                python,
                "-c",
                POLYGONIZE,
                raster,
                output,
                env={"PROJ_DATA": str(python.parents[1] / "share/proj")},
            )
            report(
                f"{megapixels:g} Mpx, gdal_polygonize",
                f"command {whole}",
                f"warm {float(whole.output.split()[-1]):.2f} s",
            )


def comparing(bench: Bench) -> None:
    """100,000 real footprints a side, with lean, gaps and extensions."""
    sides = scenes.registers(bench, 100_000)
    measured = run(*LANDTRACE, "compare", *sides, "-o", bench.folder / "changes.gpkg", "--json")
    report("compare", measured, json.loads(measured.output.splitlines()[-1])["counts"])
