"""The starters' scores on real imagery, before and after fine-tuning."""

from pathlib import Path
from typing import Any

import pyogrio
import rasterio
import shapely

import landtrace
from benchmarks.measure import LANDTRACE, Bench, report, run
from tooling.sketch import LAND, WATER, read_sketch, sketched_mask

SCENES = (
    "test/images/pardubice_r1c3.tif",
    "val/images/pardubice_r0c2.tif",
    "val/images/chateaugiron.tif",
    "world/images/christchurch_0.tif",
    "world/images/rio_0.tif",
)
SKETCHED = ("uscoast_2", "denmark_2")


def _scores(found: Path, image: Path, **options: Any) -> str:
    truth = image.parents[1] / "masks" / image.name
    classes = landtrace.assess(found, truth, classes="1=building,2=water", **options).classes
    return " / ".join(f"{classes[name]['iou'] or 0:.3f}" for name in ("building", "water"))


def starters(bench: Bench) -> None:
    """Building / water IoU at default settings."""
    output = bench.folder / "map.tif"
    for model in bench.models:
        for name in SCENES:
            image = bench.real(name)
            landtrace.segment(image, output, model=model)
            report(f"{model}, {name}", _scores(output, image))
        forest = landtrace.segment(
            bench.real("train/images/walferdange.tif"), output, model=model
        ).pixels
        report(
            f"{model}, forest called building or water",
            f"{1 - forest['background'] / sum(forest.values()):.3%}",
        )


def waters(bench: Bench) -> None:
    """Water IoU, and the share of the land that is called water, on sheets left out of training."""
    for name in SKETCHED:
        image = bench.real(f"world/images/{name}.tif")
        with rasterio.open(image) as sheet:
            truth = sketched_mask(read_sketch(name), sheet.read())
        land, water = truth == LAND, truth == WATER
        for model in bench.models:
            output = landtrace.segment(image, bench.folder / "map.tif", model=model).output
            with rasterio.open(output) as classes:
                found = classes.read(1) == WATER
            iou = found[water].sum() / (water.sum() + found[land].sum())
            report(f"{model}, {name}", f"{iou:.3f}", f"{found[land].mean():.2%}")


def halves(bench: Bench) -> list[Path]:
    """Areas of interest for Châteaugiron's northern and southern half."""
    with rasterio.open(bench.real("val/images/chateaugiron.tif")) as source:
        (west, south, east, north), crs = source.bounds, source.crs.to_wkt()
    paths = [bench.folder / f"{half}.fgb" for half in ("north", "south")]
    for path, edge in zip(paths, (north, south), strict=True):
        half = shapely.box(west, (north + south) / 2, east, edge)
        pyogrio.raw.write(path, shapely.to_wkb([half]), [], [], geometry_type="Polygon", crs=crs)
    return paths


def fine_tuning(bench: Bench) -> None:
    """90 seconds on the buildings of Châteaugiron's northern half, scored on the southern."""
    image, output, (north, south) = (
        bench.real("val/images/chateaugiron.tif"),
        bench.folder / "map.tif",
        halves(bench),
    )
    other, tuned = bench.real("val/images/pardubice_r0c2.tif"), bench.folder / "tuned.safetensors"
    labels = f"building={bench.real('footprints/chateaugiron.gpkg')}"
    for starter in bench.models:
        options = ("--labels", labels, "--aoi", north, "--from", starter, "--minutes", 1.5)
        report(starter, run(*LANDTRACE, "train", image, *options, "-o", tuned))
        for label, model in (("before", starter), ("after", tuned)):
            here = _scores(landtrace.segment(image, output, model=model, aoi=south).output, image)
            report(
                f"  {label}",
                here,
                f"Pardubice {_scores(landtrace.segment(other, output, model=model).output, other)}",
            )
