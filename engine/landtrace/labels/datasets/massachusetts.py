"""Massachusetts Buildings, in its original layout or the one with tiff/."""

import filecmp
from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.datasets.example import DataSet, Example, pairs

CREDIT = "Massachusetts Buildings Dataset (Mnih, 2013)"


def read(root: Path) -> DataSet | None:
    original = {
        split: (root / name / "sat", root / name / "map")
        for split, name in (("train", "train"), ("val", "valid"), ("test", "test"))
    }
    tiff = root if root.name == "tiff" else root / "tiff"
    repacked = {split: (tiff / split, tiff / f"{split}_labels") for split in original}
    for layout in (original, repacked):
        examples = [
            Example(image, mask, {split: [None]})
            for split, folders in layout.items()
            if all(folder.is_dir() for folder in folders)
            for image, mask in pairs(*folders)
        ]
        if examples:
            _check_apart(examples)
            # The building's colour differs between the layouts, and grey masks have it as 255.
            names = {0: "background", 255: "building"}
            return DataSet(
                "Massachusetts Buildings", examples, names, pixel_size=1.0, credits=[CREDIT]
            )
    return None


def _check_apart(examples: list[Example]) -> None:
    seen: dict[str, Example] = {}
    for example in examples:
        first = seen.setdefault(example.image.stem.casefold(), example)
        if first.splits != example.splits and filecmp.cmp(first.image, example.image, False):
            raise InputError(
                f"{first.image} and {example.image} are one image in two splits, so the scores"
                " would be too good. Keep it in one."
            )
