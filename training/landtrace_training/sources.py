"""Finding the labelled images that a training job names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from landtrace.errors import InputError
from landtrace.labels.base import Labels
from landtrace.labels.datasets import open_dataset
from landtrace.labels.datasets.example import DataSet
from landtrace.labels.open import open_labels
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import VectorLabels
from landtrace.options import TrainOptions
from landtrace.raster.grid import Box, Grid
from landtrace.raster.mosaic import rasters_in
from landtrace.raster.source import Source


@dataclass(frozen=True)
class LabelledImage:
    """`splits` holds a data set's official boxes by split; None is the whole image."""

    location: str | Path
    grid: Grid
    labels: Labels
    options: TrainOptions
    splits: Mapping[str, Sequence[Box | None]] = field(default_factory=dict)
    dataset: DataSet | None = None


def find_images(
    data: Sequence[str | Path],
    labels: Sequence[str | Path],
    options: TrainOptions,
    model_names: Mapping[int, str] | None,
) -> list[LabelledImage]:
    """The images of folders with masks, of known data sets, and of rasters with `labels`.

    Masks that name no classes take `model_names` for their values, if the model has them all.
    """
    images: list[LabelledImage] = []
    shared: Labels | None = None
    for entry in data:
        folder = Path(entry).is_dir()
        if folder and not (labels and rasters_in(Path(entry))):
            images += _of_dataset(open_dataset(Path(entry), options), options, model_names)
            continue
        for location in rasters_in(Path(entry)) if folder else [entry]:
            grid = _grid(location, options)
            if not labels:
                raise InputError(f"{location} has no labels. Give them with --labels.")
            if not isinstance(shared, VectorLabels):  # polygons are read once for all images
                shared = open_labels(labels, options, grid)
            if isinstance(shared, RasterLabels) and _takes_names(shared, model_names):
                shared = open_labels(
                    labels, replace(options, classes=dict(model_names or {})), grid
                )
            images.append(LabelledImage(location, grid, shared, options))
    return images


def _grid(location: str | Path, options: TrainOptions) -> Grid:
    with Source(location) as source:
        return source.grid(options.crs, options.pixel_size)


def _takes_names(labels: RasterLabels, names: Mapping[int, str] | None) -> bool:
    return bool(names and not labels.named and set(labels.values) <= set(names))


def _of_dataset(
    dataset: DataSet, options: TrainOptions, model_names: Mapping[int, str] | None
) -> list[LabelledImage]:
    images, reading = [], dataset.reading(options)
    for example in dataset.examples:
        grid = _grid(example.image, reading)
        mask = RasterLabels(example.mask, dataset.names, beneath=grid, paired=True)
        if _takes_names(mask, model_names):
            mask = RasterLabels(example.mask, model_names, beneath=grid, paired=True)
        images.append(LabelledImage(example.image, grid, mask, reading, example.splits, dataset))
    return images
