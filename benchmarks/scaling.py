"""Time and memory against size, and resuming."""

import json

import numpy as np
import rasterio

from benchmarks import scenes
from benchmarks.measure import LANDTRACE, Bench, report, run
from landtrace.raster.grid import Box


def _segment(bench: Bench, scene: object, *more: object) -> tuple[object, ...]:
    (bench.folder / "map.gpkg").unlink(missing_ok=True)
    outputs = ("-o", bench.folder / "map.tif", "--vectors", bench.folder / "map.gpkg")
    return (*LANDTRACE, "segment", scene, "--model", "msnet", *outputs, *more)


def sizes(bench: Bench) -> None:
    """The MSNet starter, with polygons, on a scene and on one ten times its size."""
    largest = bench.megapixels or 1000
    for megapixels in (largest / 10, largest):
        measured = run(*_segment(bench, scenes.photo(bench, scenes.square(megapixels)), "--json"))
        share = json.loads(measured.output.splitlines()[-1])["assembly_seconds"] / measured.seconds
        report(
            f"{megapixels:g} Mpx",
            measured,
            f"{measured.seconds / megapixels:.3f} s a Mpx",
            f"assembly {share:.1%}",
        )


def memory(bench: Bench) -> None:
    """Peak memory on large, mostly empty scenes: 4,096 px of imagery every 32,768 px."""

    def filled(box: Box) -> bool:
        return max(box.top // scenes.PATCH % 16, box.left // scenes.PATCH % 16) < 2

    for shape in ((12_000, 12_000), (50_000, 50_000), (2_000, 400_000)):
        report(
            f"{shape[1]:,} by {shape[0]:,}",
            run(*_segment(bench, scenes.photo(bench, shape, filled))),
        )


def resuming(bench: Bench) -> None:
    """A whole run; then one that is killed when 70% of its blocks are stored, and run again."""
    shape = scenes.square(bench.megapixels or 100)
    scene, blocks = scenes.photo(bench, shape), len(list(Box(0, 0, *shape).split(2048, 2048)))
    whole = run(*_segment(bench, scene))
    with rasterio.open(bench.folder / "map.tif") as result:
        expected = result.read(1)
    run(
        *_segment(bench, scene),
        kill_when=lambda: len(list(bench.folder.glob("map.tif*/*/*.block"))) >= 0.7 * blocks,
    )
    rest = run(*_segment(bench, scene))
    with rasterio.open(bench.folder / "map.tif") as result:
        same = np.mean(result.read(1) == expected)
    report("whole run", whole)
    report(
        "after the kill",
        rest,
        f"{rest.seconds / whole.seconds:.0%} of the time",
        f"{same:.4%} the same",
    )
