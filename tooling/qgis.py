"""Finding or fetching a QGIS to test with."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tooling.project import CACHE, conda_create

QGIS_PYTHONS = {"3.44": "3.12", "3.40": "3.11"}


def installed_qgis() -> Path | None:
    """The qgis_process of an installed QGIS that is new enough."""
    found = [
        shutil.which(name)
        for name in ("qgis_process", "qgis_process-qgis", "qgis_process-qgis-ltr")
    ]
    found += map(str, Path(os.environ.get("PROGRAMFILES", "/")).glob("QGIS*/bin/qgis_process*.bat"))
    found += map(str, Path("/Applications").glob("QGIS*.app/Contents/MacOS/**/qgis_process"))
    for program in filter(None, found):
        said = subprocess.run(
            [program, "--version"], capture_output=True, text=True, check=False
        ).stdout
        version = re.search(r"QGIS (\d+)\.(\d+)", said)
        if version and (int(version[1]), int(version[2])) >= (3, 40):
            return Path(program)
    return None


def conda_qgis(version: str) -> Path:
    """The qgis_process of conda-forge's QGIS, installed into the user's cache at first use."""
    prefix = CACHE / f"qgis-{version}"
    done = prefix / "landtrace-ready"
    if not done.exists():
        conda_create(prefix, f"qgis={version}", f"python={QGIS_PYTHONS[version]}", "sqlite>=3.45")
        done.touch()
    return (
        prefix / "Library/bin/qgis_process.exe" if os.name == "nt" else prefix / "bin/qgis_process"
    )
