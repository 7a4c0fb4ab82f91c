"""Landtrace's QGIS plugin. It uses the standard library and qgis only; the engine runs apart."""

from typing import Any


def classFactory(iface: Any) -> Any:
    from .plugin import LandtracePlugin

    return LandtracePlugin()
