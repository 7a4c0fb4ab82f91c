#!/usr/bin/env python3
"""The project's tasks, for people and for CI. Each installs what it needs.

    demo     map the synthetic sample scene into landtrace-demo/
    test     run the tests, with real QGIS; --all adds the slow ones, --no-qgis leaves out those
             that need it, and --windows runs them on a Windows Python under Wine
    lint     ruff, strict mypy, the import layers and Bandit
    plugin   write dist/landtrace-VERSION.zip
    bundle   --platform windows: write all that an offline computer needs into dist/
    lock     write constraints.txt and lock.txt; -P PACKAGE upgrades one
    bench    time Landtrace beside its peers

Further arguments go to the task's program.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from qgis_plugin.installer.builds import CPU, CUDA, OLD_CUDA
from qgis_plugin.installer.errors import InstallError
from tooling.lock import write_locks
from tooling.plugin import PLUGIN_FOLDER, version, write_plugin
from tooling.project import CACHE, CONDA, EVERY_EXTRA, ROOT, environment, run
from tooling.qgis import conda_qgis, installed_qgis

__all__ = ["CACHE", "PLUGIN_FOLDER", "ROOT", "write_plugin"]


def demo(arguments: Sequence[str]) -> None:
    run(environment(), "-m", "landtrace", "demo", *arguments, cwd=None)


def test(arguments: Sequence[str]) -> None:
    for_pytest = [word for word in arguments if word not in ("--windows", "--no-qgis")]
    if not any(word.startswith(("-n", "--numprocesses")) for word in arguments):
        for_pytest = ["-n", "auto", "--maxprocesses", "2", "--dist", "loadscope", *for_pytest]
        os.environ["OMP_NUM_THREADS"] = "1"
    if "--windows" in arguments:
        from tooling.wine import test_under_wine

        test_under_wine(for_pytest)
        return
    python = environment(*EVERY_EXTRA)
    if "LANDTRACE_QGIS" not in os.environ and "--no-qgis" not in arguments:
        programs = [installed_qgis() or conda_qgis("3.44")]
        if "--all" in arguments and CONDA:
            programs.append(conda_qgis("3.40"))
        os.environ["LANDTRACE_QGIS"] = os.pathsep.join(map(str, programs))
    run(python, "-m", "pytest", *for_pytest)


def lint(arguments: Sequence[str]) -> None:
    python = environment(*EVERY_EXTRA)
    run(python, "-m", "ruff", "check", *arguments)
    run(python, "-m", "ruff", "format", "--check")
    run(python, "-m", "mypy")
    run(python.with_name("lint-imports"))
    shipped = ["engine", "training", "qgis_plugin"]
    run(python, "-m", "bandit", "-q", "-c", "pyproject.toml", "-r", *shipped)


def plugin(arguments: Sequence[str]) -> None:
    print(write_plugin(ROOT / "dist"))


def bundle(arguments: Sequence[str]) -> None:
    from tooling.bundle import write_bundle  # needs Python 3.11; most tasks start on 3.10

    parser = argparse.ArgumentParser("tasks.py bundle")
    parser.add_argument("--platform", choices=["windows"], required=True)
    parser.add_argument("--torch", choices=[CPU, CUDA, OLD_CUDA], default=CPU)
    chosen = parser.parse_args(arguments)
    folder = ROOT / "dist" / f"landtrace-{version()}-{chosen.platform}-{chosen.torch}"
    write_bundle(folder, ["onnx"], chosen.torch)
    print(folder)


def lock(arguments: Sequence[str]) -> None:
    write_locks(arguments)


def bench(arguments: Sequence[str]) -> None:
    python = environment("onnx")
    os.environ.setdefault(
        "LANDTRACE_QGIS", str(installed_qgis() or CACHE / "qgis-3.44/bin/qgis_process")
    )
    run(python, "-m", "benchmarks", *arguments)


def main() -> None:
    tasks = {task.__name__: task for task in (demo, test, lint, plugin, bundle, lock, bench)}
    name, *arguments = sys.argv[1:] or [""]
    if name not in tasks:
        print(__doc__)
        sys.exit(0 if name in ("-h", "--help") else 2)
    try:
        tasks[name](arguments)
    except InstallError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
