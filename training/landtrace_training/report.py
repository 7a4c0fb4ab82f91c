"""What a run leaves beside its model: a CSV log and an HTML report."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.accuracy.report import picture, write_report
from landtrace.models.card import Card
from landtrace_training.checkpoint import History

CHART = (400, 200)


def class_ious(scores: dict[str, Any]) -> dict[str, float]:
    """The IoU of each class that has one."""
    rows = scores.get("classes", {})
    return {name: row["iou"] for name, row in rows.items() if row["iou"] is not None}


def listed_ious(scores: dict[str, Any]) -> str:
    return ", ".join(f"{name} {iou:.3f}" for name, iou in class_ious(scores).items())


def write_log(path: Path, history: History) -> None:
    columns = dict.fromkeys(key for row in history.rows for key in row)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(
            {k: float(f"{v:.6g}") if k != "step" and v else v for k, v in row.items()}
            for row in history.rows
        )


def write_training_report(
    path: Path,
    name: str,
    card: Card,
    history: History,
    samples: Iterable[tuple[NDArray[Any], NDArray[np.uint8], NDArray[np.uint8]]],
) -> None:
    """`samples` are validation tiles: pixels, labels and predictions."""
    colours = {entry.name: entry.colour for entry in card.classes}
    step = card.scores["step"]
    shown = [0, 1, 2] if len(card.bands) >= 3 else [0, 0, 0]
    write_report(
        path,
        "training.html",
        "landtrace_training",
        title="Training report",
        facts={
            "Model": name,
            "Network": card.network,
            **{key.capitalize(): value for key, value in card.training.items()},
            "Pixel size": f"{card.pixel_size:g} m" if card.pixel_size else "the input's own",
            "Validated on": card.scores["method"],
            "Kept": f"the model of step {step:,}"
            if step
            else "the starting model, as none was better",
        },
        scores=card.scores,
        before=history.before,
        colours=colours,
        charts={
            "Training loss": _chart(history, {"loss": "#1d2329"}, None),
            "Validation IoU": _chart(history, {f"iou_{n}": c for n, c in colours.items()}, 1.0),
        },
        samples=[
            [
                picture(pixels[..., shown].astype(np.uint8)),
                *(picture(m, [*colours.values()]) for m in maps),
            ]
            for pixels, *maps in samples
        ],
    )


def _chart(history: History, colours: dict[str, str], top: float | None) -> dict[str, Any]:
    """Lines as points in a box of size `CHART`, with y running down."""
    series = {
        key: [(row["step"], row[key]) for row in history.rows if np.isfinite(row.get(key, np.nan))]
        for key in colours
    }
    top = top or max((value for line in series.values() for _, value in line), default=1) or 1

    def placed(line: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
        return [
            (round(CHART[0] * x / history.step, 1), round(CHART[1] * (1 - y / top), 1))
            for x, y in line
        ]

    lines = [(colours[key], placed(line)) for key, line in series.items()]
    return {"size": CHART, "top": top, "steps": history.step, "lines": lines}
