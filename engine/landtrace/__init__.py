"""Landtrace's engine: class rasters and polygons from orthophotos.

The verbs are imported at first use, so that `import landtrace` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError, LandtraceError

if TYPE_CHECKING:
    from landtrace.accuracy.assess import assess
    from landtrace.accuracy.compare import compare
    from landtrace.checkup import doctor
    from landtrace.inference.pipeline import segment
    from landtrace.models.export import export
    from landtrace.models.info import info
    from landtrace.showcase import demo
    from landtrace.vector.job import vectorise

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
    "assess": "landtrace.accuracy.assess",
    "compare": "landtrace.accuracy.compare",
    "demo": "landtrace.showcase",
    "doctor": "landtrace.checkup",
    "export": "landtrace.models.export",
    "info": "landtrace.models.info",
    "segment": "landtrace.inference.pipeline",
    "vectorise": "landtrace.vector.job",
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
