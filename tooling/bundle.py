"""The offline bundle: the plugin, a Python, every wheel and the base weights, in one folder."""

import hashlib
import os
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from qgis_plugin.installer.builds import CPU, PYPI, pins_for
from qgis_plugin.installer.errors import InstallError
from qgis_plugin.installer.index import open_url
from qgis_plugin.installer.install import BUNDLED_PYTHON, BUNDLED_WEIGHTS
from qgis_plugin.installer.lock import read_lock
from qgis_plugin.installer.steps import remedy_for
from qgis_plugin.installer.systems import PYTHON, TARGETS
from tooling.lock import TOOLS
from tooling.plugin import write_plugin
from tooling.project import ROOT, conda_create, environment, resolve, run

DOWNLOADS_AT_ONCE = 4
_COPY_WEIGHTS = """
import pathlib, sys
from landtrace.models import hub
for base in hub.starter_bases():
    hub.copy_into(pathlib.Path(sys.argv[1]), base)
"""


def write_bundle(folder: Path, extras: Sequence[str], torch: str = CPU) -> Path:
    """Fill `folder` for Windows, keeping what is already right, and return the plugin's zip."""
    folder.mkdir(parents=True, exist_ok=True)
    wheels = _wheels(extras, PYPI if torch == CPU else torch)
    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
        wanted = set(pool.map(partial(download, folder), wheels))
    for stale in set(folder.glob("*.whl")) - wanted:
        stale.unlink()
    if not (folder / BUNDLED_PYTHON / f"python{PYTHON.replace('.', '')}.dll").exists():
        _write_python(folder / BUNDLED_PYTHON)
    run(environment(), "-c", _COPY_WEIGHTS, folder / BUNDLED_WEIGHTS)
    return write_plugin(folder)


def download(folder: Path, wheel: dict[str, Any]) -> Path:
    """Fetch one of a pylock.toml's wheels, unless it is in `folder`, and check its hash."""
    path = folder / unquote(urlsplit(wheel["url"]).path.rpartition("/")[2])
    expected = wheel["hashes"]["sha256"]
    if path.exists() and _sha256(path) == expected:
        return path
    print(f"Downloading {path.name}", file=sys.stderr)
    try:
        with open_url(wheel["url"], os.environ) as response, path.open("wb") as file:
            shutil.copyfileobj(response, file)
    except (OSError, HTTPException) as error:
        raise InstallError(f"Cannot fetch {path} ({error}). {remedy_for(str(error))}") from error
    if _sha256(path) != expected:
        path.unlink()
        raise InstallError(f"The download of {path.name} was damaged. Run the task again.")
    return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _wheels(extras: Sequence[str], build: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        pins = Path(scratch, "pins.txt")
        pins.write_text("\n".join(pins_for(build, read_lock(ROOT))), "utf-8")
        resolved = resolve(
            *("--format", "pylock.toml", "--only-binary", ":all:", "-c", pins.as_uri()),
            *("--python-platform", TARGETS["win32", "x86_64"], "--python-version", PYTHON),
            *(f"--extra={extra}" for extra in extras),
            *([] if build == PYPI else ["--torch-backend", build]),
            requirements=TOOLS,
        )
    return [package["wheels"][0] for package in tomllib.loads(resolved)["packages"]]


def _write_python(target: Path) -> None:
    """conda-forge's Python, which runs from any folder and has the Visual C++ runtime beside it."""
    draft = target.with_suffix(".part")
    windows = {"CONDA_SUBDIR": "win-64", "CONDA_OVERRIDE_WIN": "10"}
    conda_create(draft, f"python={PYTHON}", "python-gil", env=os.environ | windows)
    # Only what runs. Made on Linux, it also has a `lib`, which Windows would take for `Lib`.
    for name in ("DLLs", "Lib", "Library/bin"):
        shutil.copytree(draft / name, draft / "kept" / name, ignore=shutil.ignore_patterns("*.pdb"))
    for pattern in ("*.exe", "*.dll", "LICENSE*"):
        for path in draft.glob(pattern):
            shutil.copyfile(path, draft / "kept" / path.name)
    shutil.rmtree(target, ignore_errors=True)
    (draft / "kept").rename(target)
    shutil.rmtree(draft)
