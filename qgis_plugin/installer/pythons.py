"""Finding a real Python. Inside QGIS, `sys.executable` may be empty, or QGIS itself."""

import os
import subprocess  # nosec B404
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..processes import Child

OLDEST, NEWEST = (3, 11), (3, 14)
"""The newest is the last for which all of the engine's packages have wheels."""
PROBE_SECONDS = 20
# QGIS's own Python may find these modules' libraries only on QGIS's PATH, which the engine lacks.
_PROBE = (
    f"import sys, ssl, sqlite3, ctypes; sys.exit(not {OLDEST} <= sys.version_info[:2] <= {NEWEST})"
)


def candidates(platform: str, prefix: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    """Where a Python may be, QGIS's own first. `prefix` is that of the Python in use."""
    on_path = [Path(entry) for entry in environment.get("PATH", "").split(os.pathsep) if entry]
    if platform == "win32":
        roots = {"OSGEO4W_ROOT": "apps", "LOCALAPPDATA": "Programs/Python", "PROGRAMFILES": ""}
        folders = [prefix]
        for variable, below in roots.items():
            if variable in environment:
                folders += sorted(Path(environment[variable], below).glob("Python3*"), reverse=True)
        folders += [
            folder for folder in on_path if "WindowsApps" not in folder.parts
        ]  # opens the Store
        names = ["python.exe"]
    else:
        bundles = [
            parent / "MacOS" for parent in (prefix, *prefix.parents) if parent.name == "Contents"
        ]
        folders = [prefix / "bin", *(b / below for b in bundles for below in ("bin", "")), *on_path]
        if platform == "darwin":  # /usr/bin/python3 would offer to install Apple's developer tools
            folders = [
                f
                for f in (*folders, Path("/opt/homebrew/bin"), Path("/usr/local/bin"))
                if f != Path("/usr/bin")
            ]
        names = ["python3", *(f"python3.{minor}" for minor in range(NEWEST[1], OLDEST[1] - 1, -1))]
    paths = (folder / name for folder in folders for name in names)
    return (path for path in dict.fromkeys(paths) if os.path.isfile(path))  # noqa: PTH113


def works(python: Path, environment: Mapping[str, str]) -> bool:
    """Whether this is a whole Python of a usable version."""
    try:
        child = Child([python, "-I", "-c", _PROBE], environment)
    except OSError:
        return False
    try:
        return child.process.wait(PROBE_SECONDS) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        child.kill()
