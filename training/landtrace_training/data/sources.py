"""Finding the images that a training job names, and their labels."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path

from landtrace.labels.base import Labels
from landtrace.labels.datasets import open_dataset
from landtrace.labels.datasets.example import DataSet
from landtrace.labels.open import open_labels
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import VectorLabels
from landtrace.legend import BACKGROUND, NODATA
from landtrace.options import TrainOptions
from landtrace.raster.grid import Box, Grid
from landtrace.raster.mosaic import rasters_in
from landtrace.raster.source import Source
from landtrace_training.recipe import DataTable

log = logging.getLogger("landtrace.training")


@dataclass(frozen=True)
class TrainingImage:
    """An image, and its `labels` if it has any, which say nothing of the `unlabelled` classes.

    `splits` holds a data set's official boxes by split; None is the whole image.
    """

    location: str | Path
    grid: Grid
    labels: Labels | None
    options: TrainOptions
    splits: Mapping[str, Sequence[Box | None]] = field(default_factory=dict)
    dataset: DataSet | None = None
    unlabelled: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return Path(str(self.location)).name


def find_images(
    data: Sequence[str | Path],
    labels: Sequence[str | Path],
    options: TrainOptions,
    model_names: Mapping[int, str] | None,
) -> list[TrainingImage]:
    """The images of folders with masks, of known data sets, and of rasters, with any `labels`.

    Masks that name no classes take `model_names` for their values, if the model has them all.
    """
    images: list[TrainingImage] = []
    shared: Labels | None = None
    for entry in data:
        folder = Path(entry).is_dir()
        if folder and not (rasters_in(Path(entry)) and (labels or _is_flat(Path(entry)))):
            images += _of_dataset(open_dataset(Path(entry), options), options, model_names)
            continue
        for location in rasters_in(Path(entry)) if folder else [entry]:
            grid = _grid(location, options)
            if labels and not isinstance(shared, VectorLabels):  # polygons serve all images
                shared = open_labels(labels, options, grid)
            unnamed = shared.values if isinstance(shared, RasterLabels) and not shared.named else ()
            if names := _names_for(unnamed, model_names):
                shared = open_labels(labels, replace(options, classes=names), grid)
            images.append(TrainingImage(location, grid, shared, options))
    return images


def select_images(images: Sequence[TrainingImage], table: DataTable) -> list[TrainingImage]:
    """The images that the recipe does not skip, with the classes that it says they lack."""
    selected = []
    for image in images:
        if not any(fnmatch(image.name, pattern) for pattern in table.skip):
            patterns = [pattern for pattern in table.unlabelled if fnmatch(image.name, pattern)]
            names = tuple(name for pattern in patterns for name in table.unlabelled[pattern])
            selected.append(replace(image, unlabelled=names))
    if skipped := len(images) - len(selected):
        log.info(
            "Leaving out %d of %d images, as the recipe's data.skip says.", skipped, len(images)
        )
    return selected


def _is_flat(folder: Path) -> bool:
    return not any(path.is_dir() and rasters_in(path) for path in folder.iterdir())


def _grid(location: str | Path, options: TrainOptions) -> Grid:
    with Source(location) as source:
        return source.grid(options.crs, options.pixel_size)


def _names_for(values: Collection[int], names: Mapping[int, str] | None) -> dict[int, str] | None:
    """A model's names for the values of unnamed masks, if it has one for each."""
    known = {value: name for value, name in (names or {}).items() if value in values}
    return known if known and len(known) == len(values) else None


def _of_dataset(
    dataset: DataSet, options: TrainOptions, model_names: Mapping[int, str] | None
) -> list[TrainingImage]:
    reading = dataset.reading(options)
    grids = [_grid(example.image, reading) for example in dataset.examples]

    def masks(names: Mapping[int, str] | None) -> list[RasterLabels]:
        pairs = zip(dataset.examples, grids, strict=True)
        return [RasterLabels(e.mask, names, beneath=grid, paired=True) for e, grid in pairs]

    labels = masks(dataset.names)
    values = {value for mask in labels if not mask.named for value in mask.values}
    if NODATA in values and len(values) > 2:  # 255 is a class only if no mask has any other
        values.remove(NODATA)
        labels = [
            RasterLabels(mask.name, {0: BACKGROUND}, beneath=grid, paired=True)
            if NODATA in mask.values
            else mask
            for mask, grid in zip(labels, grids, strict=True)
        ]
    if names := _names_for(values, model_names):
        labels = masks(names)
    labelled = [
        TrainingImage(example.image, grid, mask, reading, example.splits, dataset)
        for example, grid, mask in zip(dataset.examples, grids, labels, strict=True)
    ]
    bare = [TrainingImage(path, _grid(path, reading), None, reading) for path in dataset.unmasked]
    return [*labelled, *bare]
