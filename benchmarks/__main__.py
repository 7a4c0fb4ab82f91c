"""`python3 tasks.py bench [NAME...]`. Run it on an otherwise idle computer."""

import argparse
import logging
import os
import pkgutil
import sys
from pathlib import Path

from benchmarks.measure import Bench, SkippedError, figures, hardware, report
from landtrace.core.process import prepare_process

USUAL = {
    "mapping": "mapping:end_to_end",
    "networks": "mapping:networks",
    "gpu": "gpu:whole_jobs",
    "stages": "stages:stages",
    "outlines": "polygons:outlines",
    "vectorise": "polygons:vectorising",
    "compare": "polygons:comparing",
    "training": "training:throughput",
    "latency": "latency:waits",
}
LONG = {
    "starters": "accuracy:starters",
    "waters": "accuracy:waters",
    "buildings": "buildings:buildings",
    "planted": "register:planted_changes",
    "learning": "register:learning",
    "compiling": "gpu:compiling",
    "optimisers": "optimisers:optimisers",
    "tiling": "settings:tiling",
    "averaging": "settings:averaging",
    "pixel-sizes": "settings:pixel_sizes",
    "fine-tune": "accuracy:fine_tuning",
    "wide": "wide:wide",
    "sizes": "scaling:sizes",
    "memory": "scaling:memory",
    "resume": "scaling:resuming",
    "convolutions": "speed_code:convolutions",
    "cog": "speed_code:cog",
}
"""Each is imported when it runs, since a packed folder has only what `gpu` needs."""


def main() -> None:
    prepare_process()
    arguments = _arguments()
    data, qgis = (
        os.environ.get(name, "").split(os.pathsep)[0]
        for name in ("LANDTRACE_DATA", "LANDTRACE_QGIS")
    )
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        arguments.folder,
        Path(data) if data else None,
        Path(qgis) if qgis else None,
        arguments.megapixels,
        arguments.models,
    )
    if arguments.pack:
        from benchmarks.pack import pack

        pack(bench, arguments.pack, arguments.python)
        return
    figures.setLevel(logging.INFO)
    figures.propagate = False
    figures.addHandler(logging.StreamHandler(sys.stdout))
    if arguments.save:
        figures.addHandler(logging.FileHandler(arguments.save, encoding="utf-8"))
    figures.info("; ".join(hardware()))
    for name in arguments.names or USUAL:
        benchmark = pkgutil.resolve_name(f"benchmarks.{(USUAL | LONG)[name]}")
        figures.info("%s: %s", name, benchmark.__doc__)
        try:
            benchmark(bench)
        except SkippedError as reason:
            report("unmeasured", reason)


def _arguments() -> argparse.Namespace:
    from landtrace.models.card import STARTERS

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "landtrace", "bench")
    parser = argparse.ArgumentParser("tasks.py bench")
    parser.add_argument(
        "names", nargs="*", help=f"by default {', '.join(USUAL)}; also {', '.join(LONG)}"
    )
    parser.add_argument("--megapixels", type=float, help="the size of the scene")
    parser.add_argument("--models", nargs="+", default=STARTERS, help="by default the starters")
    parser.add_argument("--folder", type=Path, default=cache, help="where scenes are kept")
    parser.add_argument("--save", type=Path, help="a file that each figure is added to")
    parser.add_argument("--pack", type=Path, help="write a folder that runs `gpu` offline")
    parser.add_argument("--python", default="3.14", help="the version that --pack is for")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*USUAL, *LONG}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    return arguments


if __name__ == "__main__":
    main()
