"""Scores from a confusion matrix. A score with nothing to measure is None."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def confusion_of(truth: NDArray[np.uint8], found: NDArray[np.uint8], classes: int) -> Counts:
    """Pixels by true class (rows) and found class (columns). Larger codes are left out."""
    codes = (truth.astype(np.uint16) << 8 | found).ravel()
    ends = np.append(np.flatnonzero(codes[1:] != codes[:-1]), codes.size - 1)[: codes.size]
    pairs = np.bincount(codes[ends], np.diff(ends, prepend=-1), 2**16)  # by runs, which are long
    return pairs.reshape(256, 256)[:classes, :classes].astype(np.int64)


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return ratio(sum(known), len(known))


def pixel_scores(
    confusion: Counts, names: Sequence[str], unscored: Collection[str] = ()
) -> dict[str, Any]:
    """Each class's scores and the means, from which the `unscored` classes are left out.

    `oa` and `pa` are two names for the share of pixels that are right. `mean_binary_accuracy` is
    what the MFPI-Net paper calls OA (its equation 17): each class against the rest, averaged.
    """
    total = int(confusion.sum())
    classes = {}
    for name, hits, true, found in zip(
        names, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True
    ):
        classes[name] = {
            "iou": ratio(hits, true + found - hits),
            "f1": ratio(2 * hits, true + found),
            "precision": ratio(hits, found),
            "recall": ratio(hits, true),
            "area_bias": ratio(found - true, true),
            "binary_accuracy": ratio(total - true - found + 2 * hits, total),
            "reference_pixels": int(true),
            "predicted_pixels": int(found),
        }
    scored = [scores for name, scores in classes.items() if name not in unscored]
    accuracy = ratio(confusion.trace(), total)
    return {
        "classes": classes,
        "miou": _mean(scores["iou"] for scores in scored),
        "mf1": _mean(scores["f1"] for scores in scored),
        "oa": accuracy,
        "pa": accuracy,
        "mpa": _mean(scores["recall"] for scores in scored),
        "mean_binary_accuracy": _mean(scores["binary_accuracy"] for scores in scored),
        "confusion": confusion.tolist(),
    }
