"""ISPRS Vaihingen and Potsdam, with their archives unpacked anywhere below one folder."""

import re
from collections import defaultdict
from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.datasets.example import DataSet, Example
from landtrace.labels.raster import ISPRS_COLOURS

VAIHINGEN_TRAINING = {1, 3, 5, 7, 11, 13, 15, 17, 21, 23, 26, 28, 30, 32, 34, 37}
POTSDAM_TEST = {(2, 13), (2, 14), (3, 13), (3, 14), (7, 13)} | {
    (row, col) for row in (4, 5, 6) for col in (13, 14, 15)
}
CREDIT = "ISPRS 2D Semantic Labeling Benchmark"


def read(root: Path) -> DataSet | None:
    vaihingen: dict[int, dict[str, Path]] = defaultdict(dict)
    potsdam: dict[tuple[int, int], dict[str, Path]] = defaultdict(dict)
    for path in sorted(root.rglob("top_*.tif")):
        if match := re.fullmatch(r"top_mosaic_09cm_area(\d+)(_noBoundary)?", path.stem):
            # Images and labels have the same names; only the folder tells them apart.
            kind = "image" if path.parent.name == "top" else f"label{match[2] or ''}"
            vaihingen[int(match[1])][kind] = path
        elif match := re.fullmatch(r"top_potsdam_(\d+)_(\d+)_(\w+)", path.stem):
            potsdam[int(match[1]), int(match[2])][match[3]] = path
    if vaihingen and potsdam:
        raise InputError(f"{root} holds both Vaihingen and Potsdam. Give the folder of one.")
    if vaihingen:
        title, bands, size = "ISPRS Vaihingen", ("nir", "red", "green"), 0.09
        areas = [(files, "image", area in VAIHINGEN_TRAINING) for area, files in vaihingen.items()]
    elif potsdam:
        title, bands, size = "ISPRS Potsdam", ("red", "green", "blue"), 0.05
        areas = [
            (files, "RGB" if "RGB" in files else "RGBIR", place not in POTSDAM_TEST)
            for place, files in potsdam.items()
        ]
    else:
        return None
    examples = []
    for files, image, training in areas:
        # The benchmark trains on whole labels and scores on eroded ones.
        kinds = ("label", "label_noBoundary") if training else ("label_noBoundary", "label")
        mask = next((files[kind] for kind in kinds if kind in files), None)
        if mask and image in files:
            examples.append(Example(files[image], mask, {"train" if training else "test": [None]}))
    if not examples:
        raise InputError(f"{root} has files of {title}, but no image together with its labels.")
    return DataSet(title, examples, ISPRS_COLOURS, bands, size, ("clutter",), [CREDIT])
