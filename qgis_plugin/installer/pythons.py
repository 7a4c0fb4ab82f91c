"""Finding a real Python. Inside QGIS, `sys.executable` may be empty, or QGIS itself."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .errors import InstallError
from .steps import answer_of
from .systems import supported_system

OLDEST, NEWEST = (3, 11), (3, 14)
"""The newest is the last for which all of the engine's packages have wheels."""
VISUAL_CPP = (
    "msvcp140.dll",
    "msvcp140_atomic_wait.dll",
    "vcruntime140_1.dll",
    "vcruntime140_threads.dll",
)
"""The libraries that torch needs on Windows, and does not ship."""
VISUAL_CPP_INSTALLER = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
# QGIS's own Python may find these modules' libraries only on QGIS's PATH, which the engine lacks.
# There are no wheels for a 32-bit or free-threaded Python, or for an Intel one under Rosetta.
_PROBE = f"""
import ctypes, os, sqlite3, ssl, sys, sysconfig
assert {OLDEST} <= sys.version_info[:2] <= {NEWEST}
assert sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED")
assert sys.platform != "darwin" or os.uname().machine == "arm64"
"""
_UNLOADABLE = """
import ctypes, sys
for name in sys.argv[1:]:
    try:
        ctypes.CDLL(name)
    except OSError:
        print(name)
"""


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
    """Whether this is a whole Python that the engine's packages have wheels for."""
    return answer_of([python, "-I", "-c", _PROBE], environment) is not None


def require_visual_cpp(python: Path, environment: Mapping[str, str]) -> None:
    """Say now what would otherwise be WinError 126, after the whole download."""
    if supported_system().name != "win32":
        return
    missing = answer_of([python, "-I", "-c", _UNLOADABLE, *VISUAL_CPP], environment)
    if missing:
        raise InstallError(
            "PyTorch needs Microsoft's Visual C++ runtime of 2022 or later, and this computer"
            f" lacks {', '.join(missing.split())}. Install {VISUAL_CPP_INSTALLER} and run the"
            " installation again. Without an administrator's rights, install from an offline"
            " bundle, which has the runtime in it."
        )
