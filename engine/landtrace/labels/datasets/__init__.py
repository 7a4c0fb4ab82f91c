"""Folders of labelled imagery, recognised by their layout."""

from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.datasets import folder, isprs, landcoverai, massachusetts
from landtrace.labels.datasets.example import DataSet
from landtrace.options import LabelOptions


def open_dataset(root: Path, options: LabelOptions) -> DataSet:
    """One of the papers' data sets as it is downloaded, or a folder with images/ and masks/."""
    for read in (landcoverai.read, massachusetts.read, isprs.read):
        if known := read(root):
            return known
    if found := folder.read(root, options.classes):
        return found
    raise InputError(
        f"{root} has no images/ and masks/ folders, and is not laid out like ISPRS Vaihingen or"
        " Potsdam, LandCover.ai or Massachusetts Buildings."
    )
