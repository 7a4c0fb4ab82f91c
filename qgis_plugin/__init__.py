"""Landtrace's QGIS plugin. It uses the standard library and qgis only; the engine runs apart."""

import platform
from typing import Any

OLDEST_PYTHON = (3, 10)


def classFactory(iface: Any) -> Any:
    if tuple(map(int, platform.python_version_tuple()[:2])) < OLDEST_PYTHON:
        raise RuntimeError(
            f"This QGIS has Python {platform.python_version()}, and Landtrace needs 3.10 or later."
            " Install a newer QGIS; on macOS, QGIS 4."
        )
    from .plugin import LandtracePlugin

    return LandtracePlugin()
