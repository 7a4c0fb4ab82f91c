"""`python3 tasks.py bench [NAME...]`. Run it on an otherwise idle computer."""

import argparse
import os
from pathlib import Path

import tasks
from benchmarks import (
    accuracy,
    buildings,
    gpu,
    latency,
    mapping,
    optimisers,
    polygons,
    register,
    scaling,
    settings,
    speed_code,
    stages,
    training,
    wide,
)
from benchmarks.measure import Bench, SkippedError, hardware, report
from landtrace.core.process import prepare_process

USUAL = {
    "mapping": mapping.end_to_end,
    "networks": mapping.networks,
    "gpu": gpu.full_size,
    "stages": stages.stages,
    "outlines": polygons.outlines,
    "vectorise": polygons.vectorising,
    "compare": polygons.comparing,
    "training": training.throughput,
    "latency": latency.waits,
}
LONG = {
    "starters": accuracy.starters,
    "buildings": buildings.buildings,
    "planted": register.planted_changes,
    "learning": register.learning,
    "optimisers": optimisers.optimisers,
    "tiling": settings.tiling,
    "averaging": settings.averaging,
    "pixel-sizes": settings.pixel_sizes,
    "fine-tune": accuracy.fine_tuning,
    "wide": wide.wide,
    "sizes": scaling.sizes,
    "memory": scaling.memory,
    "resume": scaling.resuming,
    "convolutions": speed_code.convolutions,
    "cog": speed_code.cog,
}


def main() -> None:
    parser = argparse.ArgumentParser("tasks.py bench")
    parser.add_argument(
        "names", nargs="*", help=f"by default {', '.join(USUAL)}; also {', '.join(LONG)}"
    )
    parser.add_argument("--megapixels", type=float, help="the size of the scene")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*USUAL, *LONG}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    prepare_process()
    data, qgis = (
        os.environ.get(name, "").split(os.pathsep)[0]
        for name in ("LANDTRACE_DATA", "LANDTRACE_QGIS")
    )
    folder = tasks.CACHE / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        folder, Path(data) if data else None, Path(qgis) if qgis else None, arguments.megapixels
    )
    print(*hardware(), sep="; ")
    for name in arguments.names or USUAL:
        benchmark = (USUAL | LONG)[name]
        print(f"{name}: {benchmark.__doc__}", flush=True)
        try:
            benchmark(bench)
        except SkippedError as reason:
            report("unmeasured", reason)


if __name__ == "__main__":
    main()
