#!/usr/bin/env python3
"""The project's tasks, for people and for CI. Each installs what it needs.

    demo     map the synthetic sample scene into landtrace-demo/
    test     run the tests, with real QGIS; --all adds the slow ones
    lint     ruff, strict mypy, the import layers and Bandit
    plugin   write dist/landtrace-VERSION.zip
    bench    time Landtrace beside its peers

Further arguments go to the task's program.
"""

import configparser
import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

from qgis_plugin.installer.install import MARKER, Installer, python_in
from qgis_plugin.installer.steps import InstallError
from qgis_plugin.processes import clean_environment

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "landtrace")
EVERY_EXTRA = ("cluster", "dev", "onnx")
QGIS_PYTHONS = {"3.44": "3.12", "3.40": "3.11"}
PLUGIN_FOLDER = "landtrace_qgis"
PLUGIN_FILES = ("metadata.txt", "LICENSE", "README.md", "pyproject.toml", "constraints.txt")


class Console:
    """Shows what the installer does."""

    def log(self, text: str, warning: bool) -> None:
        print(text, file=sys.stderr, flush=True)

    def progress(self, stage: str, fraction: float) -> None:
        pass

    def cancelled(self) -> bool:
        return False


def environment(*extras: str) -> Path:
    """The Python of .venv, which is made or brought up to date if need be."""
    python, stamp = python_in(VENV), VENV / "landtrace-extras.txt"
    inputs = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt", "metadata.txt")
    )
    state = hashlib.sha256(inputs + os.fsencode(ROOT)).hexdigest()
    installed = set(stamp.read_text().split()) if stamp.exists() and python.exists() else set()
    if not installed >= {state, *extras}:
        if (VENV / "pyvenv.cfg").exists():
            (VENV / MARKER).touch()
        wanted = sorted({*extras, *installed} & {*EVERY_EXTRA})
        installer = Installer(
            VENV, clean_environment(), Console(), os.environ.get("LANDTRACE_TORCH", "auto")
        )
        installer.install(ROOT, wanted, editable=True)
        stamp.write_text("\n".join([state, *wanted]))
    return python


def installed_qgis() -> Path | None:
    """The qgis_process of an installed QGIS that is new enough."""
    found = [
        shutil.which(name)
        for name in ("qgis_process", "qgis_process-qgis", "qgis_process-qgis-ltr")
    ]
    found += map(str, Path(os.environ.get("PROGRAMFILES", "/")).glob("QGIS*/bin/qgis_process*.bat"))
    found += map(str, Path("/Applications").glob("QGIS*.app/Contents/MacOS/**/qgis_process"))
    for program in filter(None, found):
        said = subprocess.run(
            [program, "--version"], capture_output=True, text=True, check=False
        ).stdout
        version = re.search(r"QGIS (\d+)\.(\d+)", said)
        if version and (int(version[1]), int(version[2])) >= (3, 40):
            return Path(program)
    return None


def conda_qgis(version: str) -> Path:
    """The qgis_process of conda-forge's QGIS, installed into the user's cache at first use."""
    prefix = CACHE / f"qgis-{version}"
    done = prefix / "landtrace-ready"
    if not done.exists():
        manager = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if manager is None:
            sys.exit(
                "The tests need QGIS 3.40 or later. Install it so that qgis_process is on the PATH,"
                " or install micromamba, mamba or conda, with which this task fetches it."
            )
        shutil.rmtree(prefix, ignore_errors=True)
        packages = [f"qgis={version}", f"python={QGIS_PYTHONS[version]}", "sqlite>=3.45"]
        run(
            manager,
            "create",
            "-y",
            "-q",
            "-p",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
            *packages,
        )
        done.touch()
    return (
        prefix / "Library/bin/qgis_process.exe" if os.name == "nt" else prefix / "bin/qgis_process"
    )


def run(*command: str | Path, cwd: Path | None = ROOT) -> None:
    if code := subprocess.run(command, cwd=cwd, check=False).returncode:
        sys.exit(code)


def write_plugin(folder: Path) -> Path:
    """Zip the plugin together with the engine's sources, which its setup algorithm installs."""
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "metadata.txt", "utf-8")
    files = {name: ROOT / name for name in PLUGIN_FILES}
    for top, base in (("qgis_plugin", ROOT / "qgis_plugin"), ("engine", ROOT), ("training", ROOT)):
        for path in sorted((ROOT / top).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                files[path.relative_to(base).as_posix()] = path
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"landtrace-{metadata['general']['version']}.zip"
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, f"{PLUGIN_FOLDER}/{name}")
    return target


def demo(arguments: Sequence[str]) -> None:
    run(environment(), "-m", "landtrace", "demo", *arguments, cwd=None)


def test(arguments: Sequence[str]) -> None:
    python, everything = environment(*EVERY_EXTRA), "--all" in arguments
    if "LANDTRACE_QGIS" not in os.environ:
        programs = [installed_qgis() or conda_qgis("3.44")]
        if everything and any(map(shutil.which, ("micromamba", "mamba", "conda"))):
            programs.append(conda_qgis("3.40"))
        os.environ["LANDTRACE_QGIS"] = os.pathsep.join(map(str, programs))
    if not any(argument.startswith(("-n", "--numprocesses")) for argument in arguments):
        arguments = ["-n", "auto", "--maxprocesses", "2", "--dist", "loadscope", *arguments]
        os.environ["OMP_NUM_THREADS"] = "1"
    run(python, "-m", "pytest", *arguments)


def lint(arguments: Sequence[str]) -> None:
    python = environment(*EVERY_EXTRA)
    run(python, "-m", "ruff", "check", *arguments)
    run(python, "-m", "ruff", "format", "--check")
    run(python, "-m", "mypy")
    run(python.with_name("lint-imports"))
    run(
        python,
        "-m",
        "bandit",
        "-q",
        "--ini",
        "qgis_plugin/.bandit",
        "-r",
        "engine",
        "training",
        "qgis_plugin",
    )


def plugin(arguments: Sequence[str]) -> None:
    print(write_plugin(ROOT / "dist"))


def bench(arguments: Sequence[str]) -> None:
    python = environment("onnx")
    os.environ.setdefault(
        "LANDTRACE_QGIS", str(installed_qgis() or CACHE / "qgis-3.44/bin/qgis_process")
    )
    run(python, "-m", "benchmarks", *arguments)


def main() -> None:
    tasks = {task.__name__: task for task in (demo, test, lint, plugin, bench)}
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
