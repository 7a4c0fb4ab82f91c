"""`doctor`: versions, the device, and a short self-test."""

import logging
import platform
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import rasterio
import torch

from landtrace.core.progress import Progress, silent
from landtrace.errors import LandtraceError
from landtrace.jobs.segment import segment
from landtrace.jobs.verb import verb
from landtrace.models import hub
from landtrace.options import DeviceOptions
from landtrace.runtime.device import cuda_obstacle
from landtrace.synthetic import BUILDING, WATER, write_town

log = logging.getLogger(__name__)

PACKAGES = (
    "landtrace",
    "torch",
    "timm",
    "rasterio",
    "pyogrio",
    "shapely",
    "numba",
    "onnxruntime",
    "distributed",
)
LEAST_IOU = 0.7


@dataclass(frozen=True)
class Checkup:
    """What `doctor` found.

    `self_test` has each class's IoU on a synthetic scene, which says nothing of real accuracy.
    """

    versions: dict[str, str | None]
    device: str
    no_gpu_because: str | None
    base_weights_present: bool
    self_test: dict[str, float]

    def summary(self) -> str:
        lines = [
            f"{name:13}{version or 'not installed'}" for name, version in self.versions.items()
        ]
        lines.append(f"Networks run on {self.device}.")
        if self.no_gpu_because:
            lines.append(f"No GPU is in use: {self.no_gpu_because}.")
        present = (
            "on this computer" if self.base_weights_present else "to be downloaded at first use"
        )
        lines.append(f"The starters' base weights are {present}.")
        return "\n".join([*lines, "The self-test on a synthetic scene passed."])


@verb(DeviceOptions)
def doctor(
    *, fetch: bool = False, offline_ok: bool = False, progress: Progress = silent, **options: Any
) -> Checkup:
    """Check the engine end to end, on a synthetic scene.

    The self-test also compiles Numba's loops, so that the first real job need not.

    Args:
        fetch: Download the starters' base weights, for offline use.
        offline_ok: Only warn if they cannot be downloaded.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The packages' versions, the device, and the self-test's scores.

    Raises:
        LandtraceError: The self-test gave a wrong map, or a download failed.

    Example:
        >>> import landtrace
        >>> landtrace.doctor(device="cpu").self_test["building"] > 0.7
        True
    """
    bases = hub.starter_bases()
    try:
        for base in bases if fetch else ():
            hub.fetch(base)
    except LandtraceError as error:
        if not offline_ok:
            raise
        log.warning("%s", error)
    with tempfile.TemporaryDirectory() as scratch:
        image, truth, classes = (Path(scratch, f"{n}.tif") for n in ("town", "truth", "classes"))
        write_town(image, truth, (768, 512))
        result = segment(
            image,
            classes,
            model="msnet",
            vectors=Path(scratch, "a.gpkg"),
            progress=progress,
            **options,
        )
        with rasterio.open(truth) as one, rasterio.open(classes) as other:
            true, found = one.read(1), other.read(1)
    ious = {
        name: round(
            float(((true == c) & (found == c)).sum() / ((true == c) | (found == c)).sum()), 3
        )
        for name, c in (("building", BUILDING), ("water", WATER))
    }
    if min(ious.values()) < LEAST_IOU or not all(layer.features for layer in result.layers):
        raise LandtraceError(
            f"The self-test on {result.device} gave a wrong map (IoU {ious}). Try --precision fp32"
            " or --device cpu, and install the engine again."
        )
    versions = {name: _version(name) for name in PACKAGES}
    versions |= {"python": platform.python_version(), "GDAL": rasterio.__gdal_version__}
    obstacle = cuda_obstacle(torch.device("cuda", 0))
    return Checkup(versions, result.device, obstacle, all(map(hub.cached, bases)), ious)


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)
