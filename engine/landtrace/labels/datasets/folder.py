"""A folder with images/ and masks/."""

from collections.abc import Mapping
from pathlib import Path

from landtrace.labels.datasets.example import DataSet, Example, pairs


def read(root: Path, names: Mapping[int, str] | None) -> DataSet | None:
    folders = {path.name.casefold(): path for path in root.iterdir() if path.is_dir()}
    if not {"images", "masks"} <= folders.keys():
        return None
    examples = [Example(*pair, {}) for pair in pairs(folders["images"], folders["masks"])]
    return DataSet(root.resolve().name, examples, names)
