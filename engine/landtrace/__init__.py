"""Landtrace's engine: class rasters and polygons from orthophotos.

The verbs are imported at first use, so that `import landtrace` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, LandtraceError

if TYPE_CHECKING:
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
    "assess",
    "compare",
    "demo",
    "doctor",
    "export",
    "info",
    "segment",
    "vectorise",
]

_VERBS = {
    "assess": "landtrace.jobs.assess",
    "compare": "landtrace.jobs.compare",
    "demo": "landtrace.jobs.demo",
    "doctor": "landtrace.jobs.doctor",
    "export": "landtrace.jobs.export",
    "info": "landtrace.jobs.info",
    "segment": "landtrace.jobs.segment",
    "vectorise": "landtrace.jobs.vectorise",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("landtrace")
    if name in _VERBS:
        return getattr(import_module(_VERBS[name]), name)
    # Verbs of other packages, such as `train`, join through an entry point.
    for entry in import_module("importlib.metadata").entry_points(
        group="landtrace.verbs", name=name
    ):
        return entry.load()
    raise AttributeError(f"module 'landtrace' has no attribute {name!r}")
