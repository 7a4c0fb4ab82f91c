"""Finding a real Python. Inside QGIS, `sys.executable` may be empty, or QGIS itself."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .errors import GET_VISUAL_CPP, InstallError
from .steps import answer_of
from .systems import PYTHON, supported_system

VISUAL_CPP = (
    "msvcp140.dll",
    "msvcp140_atomic_wait.dll",
    "vcruntime140_1.dll",
    "vcruntime140_threads.dll",
)
"""The libraries that torch needs on Windows, and does not ship."""
# QGIS's own Python may find these modules' libraries only on QGIS's PATH, which the engine lacks.
# There are no wheels for a 32-bit or free-threaded Python, or for an Intel one under Rosetta.
_PROBE = f"""
import ctypes, os, sqlite3, ssl, sys, sysconfig
assert sysconfig.get_python_version() == "{PYTHON}"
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
        folders = [prefix, *_installed_for_windows(environment)]
        folders += [f for f in on_path if "WindowsApps" not in f.parts]  # that opens the Store
        name = "python.exe"
    else:
        bundles = [
            parent / "MacOS" for parent in (prefix, *prefix.parents) if parent.name == "Contents"
        ]
        folders = [prefix / "bin", *(b / below for b in bundles for below in ("bin", "")), *on_path]
        if pyenv := environment.get("PYENV_ROOT"):  # its shims start only the chosen version
            folders += sorted(Path(pyenv, "versions").glob(f"{PYTHON}*/bin"))
        if platform == "darwin":  # /usr/bin/python3 would offer to install Apple's developer tools
            folders += [Path("/opt/homebrew/bin"), Path("/usr/local/bin")]
            folders = [folder for folder in folders if folder != Path("/usr/bin")]
        name = f"python{PYTHON}"
    paths = (folder / name for folder in folders)
    return (path for path in dict.fromkeys(paths) if os.path.isfile(path))  # noqa: PTH113


def _installed_for_windows(environment: Mapping[str, str]) -> list[Path]:
    """The folders of python.org's installer, and of its install manager."""
    name = f"Python{PYTHON.replace('.', '')}"
    places = [
        ("LOCALAPPDATA", f"Programs/Python/{name}"),
        ("LOCALAPPDATA", f"Python/pythoncore-{PYTHON}-64"),
        ("PROGRAMFILES", name),
    ]
    return [Path(environment[root], below) for root, below in places if root in environment]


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
            f" lacks {', '.join(missing.split())}. {GET_VISUAL_CPP}"
        )
