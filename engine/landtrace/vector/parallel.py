"""Shapely's functions on long arrays, on all cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.core.threads import cores

PART = 1000


def in_parts(function: Callable[..., NDArray[Any]], *columns: NDArray[Any]) -> NDArray[Any]:
    """`function(*columns)`, joined along the last axis from parts that threads work on.

    No geometry in them may be prepared, since GEOS then changes it as it goes.
    """
    starts = range(0, len(columns[0]), PART)
    if len(starts) < 2:
        return function(*columns)
    with ThreadPoolExecutor(cores()) as pool:
        parts = pool.map(
            lambda start: function(*(c[start : start + PART] for c in columns)), starts
        )
        return np.concatenate(list(parts), axis=-1)


def shared_areas(these: NDArray[Any], those: NDArray[Any]) -> NDArray[np.float64]:
    """The area that each pair of polygons has in common."""
    return in_parts(lambda *pairs: shapely.area(shapely.intersection(*pairs)), these, those)
