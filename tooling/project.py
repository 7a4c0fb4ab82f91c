"""The checkout, its environment, and running programs in it."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from qgis_plugin.installer.install import MARKER, Installer, python_in
from qgis_plugin.installer.lock import LOCK, hashes_in, read_lock
from qgis_plugin.installer.log import SetupLog
from qgis_plugin.installer.uv import get_uv, uv_environment
from qgis_plugin.processes import clean_environment

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "landtrace")
EVERY_EXTRA = ("cluster", "dev", "onnx")
CONDA = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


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
    python = python_in(VENV)
    stamp = VENV / "landtrace-extras.txt"
    inputs = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", LOCK, "metadata.txt")
    )
    state = hashlib.sha256(inputs + os.fsencode(ROOT)).hexdigest()
    installed = set(stamp.read_text().split()) if stamp.exists() and python.exists() else set()
    if not installed >= {state, *extras}:
        if (VENV / "pyvenv.cfg").exists():
            (VENV / MARKER).touch()
        wanted = sorted({*extras, *installed} & {*EVERY_EXTRA})
        torch = os.environ.get("LANDTRACE_TORCH", "auto")
        with SetupLog(Console(), os.environ) as log:
            installer = Installer(VENV, clean_environment(), log, torch, keep_downloads=True)
            installer.install(ROOT, wanted, editable=True)
        stamp.write_text("\n".join([state, *wanted]))
    return python


def run(
    *command: str | Path, cwd: Path | None = ROOT, env: Mapping[str, str] | None = None
) -> None:
    """Run a program, and end the task if it fails."""
    if code := subprocess.run(command, cwd=cwd, env=env, check=False).returncode:
        sys.exit(code)


def resolve(*arguments: str | Path, requirements: str = "") -> str:
    """What `uv pip compile` makes of the project and of further `requirements`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    uv = get_uv(CACHE, os.environ, None, hashes_in(read_lock(ROOT), "uv"))
    done = subprocess.run(
        [uv, "pip", "compile", "--quiet", "--no-header", "pyproject.toml", "-", *arguments],
        input=requirements,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        cwd=ROOT,
        env=uv_environment(os.environ),
        check=False,
    )
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def conda_create(prefix: Path, *arguments: str, env: Mapping[str, str] | None = None) -> None:
    """Make `prefix` anew from conda-forge's packages."""
    if CONDA is None:
        sys.exit(f"This task fetches {arguments[0]} with micromamba, mamba or conda. Install one.")
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "-c", "conda-forge"]
    run(CONDA, "create", "-y", "-q", "-p", prefix, *channel, *arguments, env=env)
