"""Object scores: an object is found if one on the other side overlaps it with IoU of 0.5."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.accuracy.scores import ratio
from landtrace.vector.parallel import shared_areas

LEAST_IOU = 0.5
SIZE_EDGES = (4, 25, 100, 500, np.inf)
"""In square metres. Smaller specks are not objects."""
COUNTS = ("true", "recalled", "found", "right", "merged", "split", "metres")
"""What `count_objects` adds up. The last is the sum of the matched objects' positional errors."""


def count_objects(true: NDArray[Any], found: NDArray[Any], pixel_area: float) -> NDArray[Any]:
    """The `COUNTS` by size: (counts, sizes). The polygons are in pixel coordinates."""
    true_areas, found_areas = shapely.area(true), shapely.area(found)
    t, f = shapely.STRtree(found).query(true, "intersects")
    shared = shared_areas(true[t], found[f])
    union = true_areas[t] + found_areas[f] - shared
    matched = shared >= LEAST_IOU * union
    # The area between two outlines over their length is the mean distance between them.
    lengths = (shapely.length(true[t]) + shapely.length(found[f])) / 2
    metres = np.zeros(len(true))
    metres[t[matched]] = ((union - shared) / lengths)[matched] * math.sqrt(pixel_area)
    least = SIZE_EDGES[0] / pixel_area
    held = (2 * shared >= true_areas[t]) & (true_areas[t] >= least)
    merged = t[held][np.bincount(f[held], minlength=len(found))[f[held]] > 1]
    holding = (2 * shared >= found_areas[f]) & (found_areas[f] >= least)
    split = np.bincount(t[holding], minlength=len(true)) > 1

    def by_size(areas: NDArray[Any], weights: NDArray[Any] | None = None) -> NDArray[Any]:
        return np.asarray(np.histogram(areas * pixel_area, SIZE_EDGES, weights=weights)[0])

    return np.array(
        [
            by_size(true_areas),
            by_size(true_areas[np.unique(t[matched])]),
            by_size(found_areas),
            by_size(found_areas[np.unique(f[matched])]),
            by_size(true_areas[np.unique(merged)]),
            by_size(true_areas[split]),
            by_size(true_areas, metres),
        ],
        np.float64,
    )


def single_objects(
    polygons: NDArray[Any], regions: NDArray[Any], area: shapely.Geometry | None
) -> NDArray[Any]:
    """Those of a layer's `polygons` that lie on its traced `regions`, cut to the scored `area`."""
    parts = shapely.get_parts(polygons)
    if area is not None:
        shapely.prepare(area)
        parts = parts[shapely.intersects(area, parts)]
        crossing = ~shapely.covers(area, parts)
        parts[crossing] = shapely.intersection(parts[crossing], area)
    _, scored = shapely.STRtree(shapely.point_on_surface(parts)).query(regions, "intersects")
    kept: NDArray[Any] = parts[np.unique(scored)]
    return kept


def object_scores(counts: NDArray[Any], in_metres: bool) -> dict[str, Any]:
    """Precision, recall and F1 of all objects, and `by_size`."""

    def scores(*column: float) -> dict[str, Any]:
        true, recalled, found, right, merged, split = map(int, column[:-1])
        precision = ratio(right, found)
        recall = ratio(recalled, true)
        p, r = precision or 0.0, recall or 0.0
        f1 = (ratio(2 * p * r, p + r) or 0.0) if true or found else None
        return {
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "reference": true,
            "predicted": found,
            "merged": merged,
            "split": split,
            "position_error_m": column[-1] / recalled if recalled and in_metres else None,
        }

    labels = [f"{a} to {b} m²" if b < np.inf else f"over {a} m²" for a, b in pairwise(SIZE_EDGES)]
    by_size = {
        label: scores(*column) for label, column in zip(labels, counts.T.tolist(), strict=True)
    }
    return {**scores(*counts.sum(1).tolist()), "by_size": by_size}
