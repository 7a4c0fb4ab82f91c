"""Landtrace's engine: class rasters and polygons from orthophotos.

The verbs are imported at first use, so that `import landtrace` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, LandtraceError

if TYPE_CHECKING:
    from landtrace.jobs.apply import apply
    from landtrace.jobs.assess import assess
    from landtrace.jobs.compare import compare
    from landtrace.jobs.demo import demo
    from landtrace.jobs.doctor import doctor
    from landtrace.jobs.export import export
    from landtrace.jobs.info import info
    from landtrace.jobs.segment import segment
    from landtrace.jobs.vectorise import vectorise

    __version__: str

__all__ = [
    "InputError",
    "LandtraceError",
    "apply",
    "assess",
    "compare",
    "demo",
    "doctor",
    "export",
    "info",
    "segment",
    "vectorise",
]

_VERBS = ("apply", "assess", "compare", "demo", "doctor", "export", "info", "segment", "vectorise")


def _added_verbs() -> dict[str, Any]:
    """The entry points through which other packages add verbs, such as `train`."""
    entries = import_module("importlib.metadata").entry_points(group="landtrace.verbs")
    return {entry.name: entry for entry in entries}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("landtrace")
    if name in _VERBS:
        return getattr(import_module(f"landtrace.jobs.{name}"), name)
    if entry := _added_verbs().get(name):
        return entry.load()
    raise AttributeError(f"module 'landtrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    special = [name for name in globals() if name.startswith("__")]
    return sorted([*__all__, *_added_verbs(), *special, "__version__"])
