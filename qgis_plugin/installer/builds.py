"""Choosing the build of torch.

uv's `--torch-backend auto` would give Intel graphics the XPU build, and goes by an NVIDIA driver
without looking at the card.
"""

import re
import shutil
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path

from ..client import Listener
from .index import open_url
from .lock import name_of, version_in
from .steps import answer_of
from .systems import System

TORCH_INDEX = "https://download.pytorch.org/whl"
PYPI = "pypi"
CPU = "cpu"
CUDA = "cu132"
OLD_CUDA = "cu126"
ON_PYPI = {"win32": CPU, "darwin": CPU, "linux": CUDA}
"""The build that PyPI has for each system."""
OLD_CUDA_VERSIONS = {"torch": "2.14.1", "torchvision": "0.29.1"}
"""The last release with a build for Maxwell, Pascal (GTX 10xx) and Volta."""
_OF_A_BUILD = ("torch", "triton", "nvidia-", "cuda-")


def choose_build(
    wanted: str, system: System, environment: Mapping[str, str], listener: Listener
) -> str:
    """`PYPI`, or the name of a build in PyTorch's own index. `wanted` is auto, cpu or pypi."""
    build = _for_the_card(environment, listener) if wanted == "auto" else wanted
    if build in (PYPI, ON_PYPI[system.name]):
        return PYPI
    try:
        open_url(f"{TORCH_INDEX}/{build}/torch/", environment, timeout=10).close()
    except (OSError, HTTPException) as error:
        cost = (
            "brings 3 GB of CUDA 13, which this computer will not use"
            if system.name == "linux"
            else "cannot use a GPU"
        )
        listener.log(
            f"{TORCH_INDEX} cannot be reached ({error}), so torch comes from the package index."
            f" That build {cost}.",
            True,
        )
        return PYPI
    return build


def build_in(wheels: Path) -> str:
    """The build that a folder of wheels holds."""
    names = " ".join(path.name for path in wheels.glob("torch-*.whl"))
    found = re.search(r"\+(\w+)-", names)
    return found[1] if found else PYPI


def pins_for(build: str, lock: list[str]) -> list[str]:
    """The lock for a build. PyTorch's own index has other files than PyPI, so other hashes."""
    if build == PYPI:
        return lock
    versions = {name: version_in(lock, name) for name in OLD_CUDA_VERSIONS}
    if build == OLD_CUDA:
        versions = OLD_CUDA_VERSIONS
    # Without its label, the CPU build of an earlier installation would count as a CUDA one.
    label = "" if build == CPU else f"+{build}"
    others = [line for line in lock if not name_of(line).startswith(_OF_A_BUILD)]
    return [*others, *(f"{name}=={version}{label}" for name, version in versions.items())]


def _for_the_card(environment: Mapping[str, str], listener: Listener) -> str:
    program = shutil.which("nvidia-smi", path=environment["PATH"])
    if program is None:
        return CPU
    query = [program, "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    rows = re.findall(r"^(\d+\.\d+), (\d+)", answer_of(query, environment) or "", re.MULTILINE)
    capability, driver = max(((float(c), int(d)) for c, d in rows), default=(0.0, 0))
    if capability >= 7.5 and driver >= 580:
        return CUDA
    if 5.0 <= capability <= 9.0 and driver >= 528:
        return OLD_CUDA
    found = f"compute capability {capability} and driver {driver}" if rows else "no usable card"
    listener.log(
        f"nvidia-smi reports {found}, so torch is installed for the CPU. For a GTX 900 or newer,"
        " update the NVIDIA driver and run the installation again.",
        True,
    )
    return CPU
