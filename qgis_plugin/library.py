"""The lasting folder, in the QGIS profile, for what would otherwise be a temporary file."""

import re
import time
from pathlib import Path

from qgis.core import QgsApplication, QgsProcessingUtils

MODEL_SUFFIX = ".safetensors"


def folder(kind: str) -> Path:
    """The folder for "models" or "layers"."""
    return Path(QgsApplication.qgisSettingsDirPath(), "landtrace", kind)


def new_path(kind: str, name: str, suffix: str) -> Path:
    """A free name with the date and time in it."""
    folder(kind).mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"\W+", "_", name)[:40] + time.strftime("-%Y%m%d-%H%M%S")
    while (folder(kind) / f"{stem}{suffix}").exists():
        stem += "_"
    return folder(kind) / f"{stem}{suffix}"


def trained_models() -> list[str]:
    """The models' names, the newest first."""
    paths = sorted(folder("models").glob(f"*{MODEL_SUFFIX}"), key=lambda p: -p.stat().st_mtime)
    return [path.stem for path in paths]


def model_path(name: str) -> Path:
    return folder("models") / f"{name}{MODEL_SUFFIX}"


def is_temporary(path: str) -> bool:
    """Whether QGIS deletes this file when it ends."""
    return Path(path).resolve().is_relative_to(Path(QgsProcessingUtils.tempFolder()).resolve())
