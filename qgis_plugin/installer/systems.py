"""The computers for which every one of the engine's packages has a wheel."""

import platform
import re
import sys
from dataclasses import dataclass

from .errors import InstallError

PYTHON = "3.14"
"""The engine's Python: the latest for which all of its packages have wheels."""
OLDEST_MACOS = 15
OLDEST_DARWIN = 24
"""That macOS's kernel. To a program built for an older one, macOS gives a false version."""
OLDEST_GLIBC = (2, 28)
TARGETS = {
    ("win32", "x86_64"): "x86_64-pc-windows-msvc",
    ("darwin", "arm64"): "aarch64-apple-darwin",
    ("linux", "x86_64"): "x86_64-manylinux_2_28",
    ("linux", "arm64"): "aarch64-manylinux_2_28",
}
"""uv's name for each supported system."""
_MACHINES = {"amd64": "x86_64", "aarch64": "arm64"}


@dataclass(frozen=True)
class System:
    """`name` is as in `sys.platform`; `machine` is the hardware's, also under Rosetta."""

    name: str
    machine: str


def supported_system() -> System:
    """This computer. Raises InstallError, which names it, if the engine cannot run on it."""
    machine = platform.machine().lower()
    if sys.platform == "darwin" and "ARM64" in platform.version():  # an Intel QGIS, translated
        machine = "arm64"
    system = System(sys.platform, _MACHINES.get(machine, machine))
    described, new_enough = _release(system.name)
    if not new_enough or (system.name, system.machine) not in TARGETS:
        raise InstallError(
            f"This computer has {described} on {system.machine}, for which PyTorch or another of"
            " the engine's packages is not built. Use a computer with Windows 10 or 11 on x86_64,"
            f" macOS {OLDEST_MACOS} or later on Apple silicon, or Linux with glibc 2.28 or later."
        )
    return system


def _release(name: str) -> tuple[str, bool]:
    """The operating system in words, and whether it is new enough."""
    if name == "darwin":
        kernel = int(platform.release().partition(".")[0])
        return f"macOS {platform.mac_ver()[0]}", kernel >= OLDEST_DARWIN
    if name == "linux":
        library, version = platform.libc_ver()
        numbers = tuple(map(int, re.findall(r"\d+", version)))
        if library != "glibc":
            return "Linux without glibc", False
        return f"Linux with glibc {version}", numbers >= OLDEST_GLIBC
    return platform.system(), True
