"""The part of `assess` that maps a data set's scenes with a model."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import shapely

from landtrace.accuracy.matching import Pair, names_held
from landtrace.core.progress import Progress
from landtrace.errors import InputError
from landtrace.labels.datasets.example import DataSet, Example
from landtrace.labels.raster import RasterLabels
from landtrace.legend import NODATA
from landtrace.models.card import Card
from landtrace.options import ReadOptions
from landtrace.raster.source import Source
from landtrace.vector.io.area import outline_of


def mapped_scenes(
    model: str | Path, dataset: DataSet, split: str, progress: Progress
) -> Iterator[Pair]:
    """Each scene of a split, mapped by the model."""
    from landtrace.jobs.segment import segment
    from landtrace.models.open import read_card

    official = any(example.splits for example in dataset.examples)
    examples = [e for e in dataset.examples if split in e.splits or not official]
    if not examples:
        raise InputError(f"--split is {split}, but {dataset.title} has no such images here.")
    card = read_card(model)
    names = dataset.names or _mask_names(examples, card)
    for done, example in enumerate(examples):

        def within(stage: str, fraction: float, done: int = done) -> None:
            progress("Mapping", (done + (fraction if stage == "Mapping" else 1)) / len(examples))

        # As in training's validation: the scores themselves say whether the imagery suits.
        reading = asdict(dataset.reading(ReadOptions(any_imagery=True)))
        with Source(example.image) as source:
            if source.grid().crs is None:
                reading["pixel_size"] = reading["pixel_size"] or card.pixel_size
        with tempfile.TemporaryDirectory() as scratch:
            output = segment(
                example.image, Path(scratch, "map.tif"), model=model, progress=within, **reading
            ).output
            found = RasterLabels(output, None)
            boxes = [outline_of(box or found.grid.box) for box in example.splits.get(split, [None])]
            true = RasterLabels(example.mask, names, beneath=found.grid, paired=True)
            yield Pair(example.image.name, found, true, shapely.union_all(boxes))


def _mask_names(examples: Sequence[Example], card: Card) -> Mapping[int, str]:
    """The model's names for the values that unnamed masks hold."""
    names = {entry.id: entry.name for entry in card.classes}
    values: set[int] = set()
    for example in examples:
        with closing(RasterLabels(example.mask, None)) as mask:
            if not mask.named:
                values.update(mask.values)
    if len(values) > 2:  # 255 is a class only if no mask has any other
        values.discard(NODATA)
    if values - {0} and values.isdisjoint(names.keys() - {0}):
        raise InputError(
            f"The masks in {examples[0].mask.parent} hold {', '.join(map(str, sorted(values)))},"
            f" which are not the model's values. Name them, as in --classes"
            f" {max(values)}={card.classes[1].name}."
        )
    return names_held(names, values) if values - {0} else names
