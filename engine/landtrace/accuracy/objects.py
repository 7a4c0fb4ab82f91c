"""Object scores: a region is found if one on the other side overlaps it with IoU of 0.5."""

from itertools import pairwise
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.accuracy.scores import Counts, ratio
from landtrace.vector.parallel import shared_areas

LEAST_IOU = 0.5
SIZE_EDGES = (4, 25, 100, 500, np.inf)
"""In square metres. Smaller specks are not objects."""


def count_objects(true: NDArray[Any], found: NDArray[Any], pixel_area: float) -> Counts:
    """By size: true objects, those matched, found objects, and those matched. Shape (4, sizes)."""
    true_areas, found_areas = shapely.area(true), shapely.area(found)
    true_rows, found_rows = shapely.STRtree(found).query(true)
    smaller, larger = np.sort([true_areas[true_rows], found_areas[found_rows]], axis=0)
    alike = smaller >= LEAST_IOU * larger
    true_rows, found_rows = true_rows[alike], found_rows[alike]
    intersection = shared_areas(true[true_rows], found[found_rows])
    matched = intersection >= LEAST_IOU * (smaller[alike] + larger[alike] - intersection)
    groups = (
        true_areas,
        true_areas[np.unique(true_rows[matched])],
        found_areas,
        found_areas[np.unique(found_rows[matched])],
    )
    return np.array([np.histogram(areas * pixel_area, SIZE_EDGES)[0] for areas in groups])


def object_scores(counts: Counts) -> dict[str, Any]:
    """Precision, recall and F1 of all objects, and `by_size`."""

    def scores(true: int, recalled: int, found: int, right: int) -> dict[str, Any]:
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
        }

    labels = [f"{a} to {b} m²" if b < np.inf else f"over {a} m²" for a, b in pairwise(SIZE_EDGES)]
    by_size = {
        label: scores(*column) for label, column in zip(labels, counts.T.tolist(), strict=True)
    }
    return {**scores(*counts.sum(1).tolist()), "by_size": by_size}
