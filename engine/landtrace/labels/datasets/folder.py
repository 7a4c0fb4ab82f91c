"""A folder with images/ and masks/."""

from collections.abc import Mapping
from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.datasets.example import DataSet, Example, masks_of


def read(root: Path, names: Mapping[int, str] | None) -> DataSet | None:
    folders = {path.name.casefold(): path for path in root.iterdir() if path.is_dir()}
    if not {"images", "masks"} <= folders.keys():
        return None
    masks = masks_of(folders["images"], folders["masks"])
    examples = [Example(image, mask, {}) for image, mask in masks.items() if mask]
    unmasked = [image for image, mask in masks.items() if not mask]
    if not examples:
        raise InputError(f"{unmasked[0]} has no mask of the same name in {folders['masks']}.")
    return DataSet(root.resolve().name, examples, names, unmasked=unmasked)
