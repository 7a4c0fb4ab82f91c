"""Installing the engine from an offline bundle, and testing it, under Wine."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from qgis_plugin.installer.install import BUNDLED_PYTHON
from tooling.bundle import write_bundle
from tooling.project import CACHE, EVERY_EXTRA, ROOT, run

HOME = CACHE / "wine"
PREFIX = HOME / "prefix"
BUNDLE = HOME / "bundle"
DRIVE_D = HOME / "d"
SHARE = r"\\office\maps"
"""Wine keeps it in a folder of the prefix."""
ENGINE = r"C:\Données de José\Landtrace"
LINKER = "x86_64-w64-mingw32-ld"
DEBIAN_PACKAGES = ("wine", "wine64", "binutils-mingw-w64-x86-64")
MICROSOFTS = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_atomic_wait,vcomp140,concrt140"
_INSTALL = """
import subprocess, sys
from pathlib import Path
plugins, bundle, folder, *extras = sys.argv[1:]
sys.path.insert(0, plugins)
from landtrace_qgis.installer.install import Installer
from landtrace_qgis.installer.log import SetupLog
from landtrace_qgis.processes import clean_environment
from tooling.project import Console
environment = clean_environment()
with SetupLog(Console(), environment) as log:
    installer = Installer(Path(folder), environment, log, wheels=Path(bundle))
    python = installer.install(Path(plugins, "landtrace_qgis"), extras)
sys.exit(subprocess.call([python, "-m", "landtrace", "doctor", "--fetch"]))
"""
# Only pytest's own output is for Linux. The programs under test get Windows's code page.
_PYTEST = "import os, pytest; del os.environ['PYTHONIOENCODING']; exit(pytest.main())"


def test_under_wine(arguments: Sequence[str]) -> None:
    """Set everything up that is not, and run pytest there with these arguments."""
    _get_wine()
    plugin = write_bundle(BUNDLE, EVERY_EXTRA)
    _fit_to_wine(BUNDLE / BUNDLED_PYTHON)
    _make_prefix()
    _install_offline(plugin)
    run_pytest(arguments)


def run_pytest(arguments: Sequence[str]) -> None:
    """Temporary files go to another drive than the engine's and the checkout's."""
    python = rf"{ENGINE}\Scripts\python.exe"
    with _server():
        _wine(python, "-c", _PYTEST, r"--basetemp=D:\tests", "-p", "no:cacheprovider", *arguments)


def _get_wine() -> None:
    if shutil.which("wine") and shutil.which(LINKER):
        return
    if sys.platform != "linux" or os.geteuid() or not shutil.which("apt-get"):
        sys.exit(f"--windows needs Linux, with the packages {', '.join(DEBIAN_PACKAGES)}.")
    run("apt-get", "update", "-qq")
    run("apt-get", "install", "-y", "-qq", "--no-install-recommends", *DEBIAN_PACKAGES)


def _fit_to_wine(python: Path) -> None:
    """Python does without WMI and CopyFile2, either of which would crash it under Wine 8."""
    (python / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)
    (python / "Lib" / "sitecustomize.py").write_text("import _winapi\ndel _winapi.CopyFile2\n")


def _make_prefix() -> None:
    random = PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
    done = PREFIX / "landtrace-ready"
    if not done.exists():
        with _server():
            _wine("winecfg", "-v", "win10")
    PREFIX.joinpath("dosdevices/unc", *SHARE.split("\\")).mkdir(parents=True, exist_ok=True)
    DRIVE_D.mkdir(exist_ok=True)
    (PREFIX / "dosdevices/d:").unlink(missing_ok=True)
    (PREFIX / "dosdevices/d:").symlink_to(DRIVE_D)
    if not random.exists():  # programs in Rust need this one function, which Wine 8 lacks
        exports = HOME / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        run("x86_64-w64-mingw32-as", "-o", HOME / "empty.o", os.devnull)
        run(LINKER, "-shared", "-e", "0", "-o", random, HOME / "empty.o", exports)
    done.touch()


def _install_offline(plugin: Path) -> None:
    """As the plugin does, from its zip. Wine's server opens the sockets, so it too is cut off."""
    with tempfile.TemporaryDirectory() as plugins, zipfile.ZipFile(plugin) as archive:
        archive.extractall(plugins)
        python = BUNDLE / BUNDLED_PYTHON / "python.exe"
        with _server():
            _wine(
                *(python, "-c", _INSTALL, f"Z:{plugins}", f"Z:{BUNDLE}", ENGINE, *EVERY_EXTRA),
                offline=True,
            )


def _environment() -> dict[str, str]:
    """Linux's paths and proxies mean nothing to Windows programs, so few variables are passed."""
    names = ("HOME", "PATH", "USER", "OMP_NUM_THREADS")
    environment = {name: os.environ[name] for name in names if name in os.environ}
    if data := os.environ.get("LANDTRACE_DATA"):
        environment["LANDTRACE_DATA"] = f"Z:{Path(data).resolve()}"
    return environment | {
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": f"{MICROSOFTS}=n,b;winedbg.exe,mscoree,mshtml=d",
        "LANDTRACE_SHARE": SHARE,
        "PYTHONIOENCODING": "utf-8",
        "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine 8 reports that it made a link, and makes none
        "KMP_AFFINITY": "disabled",
    }


def _wine(*command: str | Path, offline: bool = False) -> None:
    """Run a program, and end the task if it fails.

    Under Wine, Python cannot start with its output in a file, so that goes through a pipe. Wine's
    services inherit the pipe and outlive the program, so its end is not waited for.
    """
    isolation = ["unshare", "--map-root-user", "--net"] if offline else []
    program = subprocess.Popen(
        [*isolation, "wine", *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=ROOT,
        env=_environment(),
    )
    subprocess.Popen(["cat"], stdin=program.stdout)
    if code := program.wait():
        sys.exit(code)


@contextmanager
def _server() -> Iterator[None]:
    """The first program starts Wine's server and services; this ends them."""
    try:
        yield
    finally:
        for option in ("--kill", "--wait"):
            subprocess.run(["wineserver", option], env=_environment(), check=False)
