"""ISPRS Vaihingen and Potsdam, with their archives unpacked anywhere below one folder."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from landtrace.errors import InputError
from landtrace.labels.datasets.example import DataSet, Example
from landtrace.labels.raster import ISPRS_COLOURS
from landtrace.raster.grid import Box
from landtrace.raster.source import Source

VAIHINGEN_TRAINING = {1, 3, 5, 7, 11, 13, 15, 17, 21, 23, 26, 28, 30, 32, 34, 37}
POTSDAM_TEST = {(2, 13), (2, 14), (3, 13), (3, 14), (7, 13)} | {
    (row, col) for row in (4, 5, 6) for col in (13, 14, 15)
}
CREDIT = "ISPRS 2D Semantic Labeling Benchmark"
SAMPLE_SIDE = 512
COLOUR_NOISE = 24
LEAST_PURE = 0.9

Files = dict[str, list[Path]]
"""An area's files by kind. Several archives may hold a file of the same name."""


def read(root: Path) -> DataSet | None:
    vaihingen: dict[int, Files] = defaultdict(lambda: defaultdict(list))
    potsdam: dict[tuple[int, int], Files] = defaultdict(lambda: defaultdict(list))
    for path in sorted(root.rglob("top_*.tif")):
        if match := re.fullmatch(r"top_mosaic_09cm_area(\d+)(_noBoundary)?", path.stem):
            # Images and labels have the same names; only the folder tells them apart.
            kind = "image" if path.parent.name == "top" else f"label{match[2] or ''}"
            vaihingen[int(match[1])][kind].append(path)
        elif match := re.fullmatch(r"top_potsdam_(\d+)_(\d+)_(\w+)", path.stem):
            potsdam[int(match[1]), int(match[2])][match[3]].append(path)
    if vaihingen and potsdam:
        raise InputError(f"{root} holds both Vaihingen and Potsdam. Give the folder of one.")
    if vaihingen:
        title = "ISPRS Vaihingen"
        bands = ("nir", "red", "green")
        size = 0.09
        areas = [(files, "image", area in VAIHINGEN_TRAINING) for area, files in vaihingen.items()]
    elif potsdam:
        title = "ISPRS Potsdam"
        bands = ("red", "green", "blue")
        size = 0.05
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
        masks = [mask for kind in kinds for mask in files[kind]]
        if masks and files[image]:
            split = "train" if training else "test"
            examples.append(Example(files[image][-1], _sound_mask(masks), {split: [None]}))
    if not examples:
        raise InputError(f"{root} has files of {title}, but no image together with its labels.")
    return DataSet(title, examples, ISPRS_COLOURS, bands, size, ("clutter",), [CREDIT])


def _sound_mask(masks: list[Path]) -> Path:
    """The first that is a mask: in 5_Labels_all, Potsdam's 4_12 is drawn over the photo."""
    for mask in masks:
        if _is_pure(mask):
            return mask
    raise InputError(
        f"{masks[0]} is not in the benchmark's six colours. If it is Potsdam's 4_12, unpack"
        " 5_Labels_for_participants beside it, which has a sound copy; or remove the file."
    )


def _is_pure(mask: Path) -> bool:
    """Whether each band is off or fully on, but for noise, in the middle of the mask."""
    with Source(mask) as source:
        if source.dataset.count < 3:
            return True
        height, width = source.dataset.shape
        middle = Box(height // 2, width // 2, height // 2, width // 2).grown(SAMPLE_SIDE // 2)
        colours = source.read([1, 2, 3], middle.clipped(Box(0, 0, height, width)))
    pure = (np.minimum(colours, 255 - colours) <= COLOUR_NOISE).all(axis=0)
    return bool(pure.mean() >= LEAST_PURE)
