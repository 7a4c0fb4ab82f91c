"""`assess`: how well a map, or a model, agrees with a reference."""

import logging
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS

from landtrace.accuracy.matching import Map, Pair, ignored_names, open_pair, scored_names
from landtrace.accuracy.objects import object_scores
from landtrace.accuracy.report import ERROR_COLOURS, error_map, write_report
from landtrace.accuracy.scores import pixel_scores, ratio
from landtrace.accuracy.tally import BOUNDARY_METRES, Side, Tally
from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.labels.datasets import open_dataset
from landtrace.labels.datasets.example import DataSet
from landtrace.labels.raster import RasterLabels
from landtrace.labels.vector import VectorLabels
from landtrace.legend import BACKGROUND, NODATA, legend, same_class
from landtrace.models.card import STARTERS, model_path
from landtrace.options import AssessOptions, ReadOptions
from landtrace.raster.grid import Box, Grid
from landtrace.raster.source import Source, gdal_settings
from landtrace.vector.io.area import AreaOfInterest, area_files, outline_of, pixels_of, read_area
from landtrace.vector.io.read import local_crs

log = logging.getLogger(__name__)

VECTOR_PIXEL = 0.25
"""The metres at which two polygon layers are compared, unless that takes too many pixels."""
VECTOR_PIXELS = 1e9
MAX_MAPS = 6


@dataclass(frozen=True)
class Assessment:
    """Scores as fractions; docs/accuracy.md defines them. `classes` is keyed by name."""

    classes: dict[str, dict[str, Any]]
    miou: float | None
    mf1: float | None
    oa: float | None
    pa: float | None
    mpa: float | None
    mean_binary_accuracy: float | None
    confusion: list[list[int]]
    unmapped_pixels: int
    report: Path | None

    def summary(self) -> str:
        def cells(*values: float | None) -> str:
            return "".join("        n/a" if v is None else f"{v:11.3f}" for v in values)

        width = max(map(len, self.classes)) + 1
        heads = ("IoU", "F1", "precision", "recall", "area bias", "boundary", "object F1")
        lines = [" " * width + "".join(f"{head:>11}" for head in heads)]
        for name, row in self.classes.items():
            keys = ("iou", "f1", "precision", "recall", "area_bias", "boundary_iou")
            objects = row["objects"] and row["objects"]["f1"]
            lines.append(name.ljust(width) + cells(*(row[key] for key in keys), objects))
        means = {"mIoU": self.miou, "mF1": self.mf1, "OA (PA)": self.oa, "MPA": self.mpa}
        lines.append(", ".join(f"{name} {cells(value).strip()}" for name, value in means.items()))
        return "\n".join(lines + [f"Report: {self.report}"] * bool(self.report))


def assess(
    prediction: str | Path,
    reference: str | Path,
    *,
    report: str | Path | None = None,
    aoi: AreaOfInterest = None,
    split: str = "test",
    progress: Progress = silent,
    **options: Any,
) -> Assessment:
    """Score a class raster or polygons against another; or a model on a data set's `split`.

    `options` are the fields of `AssessOptions`. Classes are matched by name.
    """
    settings = AssessOptions(**options)
    maps: dict[str, str] = {}
    is_model = prediction in STARTERS or Path(prediction).suffix.lower() in (
        ".safetensors",
        ".onnx",
    )
    with gdal_settings():
        if is_model:
            if not Path(reference).is_dir():
                raise InputError(
                    f"A model is scored on a data set's folder, which {reference} is not."
                )
            dataset = open_dataset(Path(reference), settings)
            pairs, unscored = _mapped(prediction, dataset, split, progress), set(dataset.unscored)
            inputs: list[str | Path] = [model_path(prediction)]
        else:
            pair = open_pair(prediction, reference, settings)
            pairs, unscored, inputs = iter([pair]), set(), [*pair.found.files, *pair.true.files]
        with Staging([*inputs, *area_files(aoi)]) as staging:
            draft, tally = report and staging.draft(report), None
            for pair in pairs:
                with closing(pair.found), closing(pair.true):
                    tally = tally or Tally(scored_names(pair, settings))
                    ignored = ignored_names(pair, tally.names, settings)
                    pictures = _count(pair, tally, ignored, aoi, silent if is_model else progress)
                if len(maps) < MAX_MAPS:
                    maps[pair.title] = error_map(*pictures, tally.names)
            assert tally is not None
            if not tally.confusion.any():
                raise InputError(f"{prediction} and {reference} have no pixel to score in common.")
            result = _result(tally, ignored, unscored, Path(report) if report else None)
            if draft:
                facts = _facts(
                    prediction, reference, split if is_model else "", tally, ignored, unscored
                )
                colours = {c.name: c.colour for c in legend(dict(enumerate(result.classes)))}
                write_report(
                    draft,
                    "assessment.html",
                    title="Accuracy statement",
                    facts=facts,
                    scores=asdict(result),
                    colours=colours,
                    error_colours=ERROR_COLOURS,
                    boundary=BOUNDARY_METRES,
                    maps=maps,
                )
    return result


def _mapped(model: str | Path, dataset: DataSet, split: str, progress: Progress) -> Iterator[Pair]:
    """Each scene of a split, mapped by the model."""
    from landtrace.jobs.segment import segment
    from landtrace.models.open import read_card

    official = any(example.splits for example in dataset.examples)
    examples = [e for e in dataset.examples if split in e.splits or not official]
    if not examples:
        raise InputError(f"--split is {split}, but {dataset.title} has no such images here.")
    card = read_card(model)
    names = dataset.names or {entry.id: entry.name for entry in card.classes}
    for done, example in enumerate(examples):

        def within(stage: str, fraction: float, done: int = done) -> None:
            progress("Mapping", (done + (fraction if stage == "Mapping" else 1)) / len(examples))

        reading = asdict(dataset.reading(ReadOptions()))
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


def _count(
    pair: Pair, tally: Tally, ignored: Collection[str], aoi: AreaOfInterest, progress: Progress
) -> tuple[Any, Any]:
    def codes(side: Map, hidden: Collection[str] = ()) -> Mapping[str, int]:
        keys = {key: same_class(key, tally.names) for key in (*side.classes, BACKGROUND)}
        known = {key: tally.names.index(name) for key, name in keys.items() if name in tally.names}
        return known | {key: NODATA for key, name in keys.items() if name in hidden}

    rasters = [side for side in (pair.true, pair.found) if isinstance(side, RasterLabels)]
    if len({side.grid.crs is None for side in rasters}) > 1:
        raise InputError(f"Of {pair.found.name} and {pair.true.name}, only one has a CRS.")
    grid = rasters[0].grid if rasters else _grid_around(pair)
    true, found = pair.true.on(grid), pair.found.on(grid)
    window = found.box if isinstance(pair.found, RasterLabels) else grid.box
    if window.empty or (isinstance(pair.true, VectorLabels) and true.box.empty):
        raise InputError(
            f"{pair.true.name} does not overlap {pair.found.name}. Check the CRS of both."
        )
    areas = [area for area in (read_area(aoi, grid), pair.area) if area is not None]
    area = shapely.intersection_all([outline_of(window), *areas])
    if not area.area:
        raise InputError(f"The area of interest does not overlap {pair.found.name}.")
    sides = Side(true, codes(pair.true, ignored)), Side(found, codes(pair.found))
    return tally.add(*sides, grid, pixels_of(area), area, progress)


def _grid_around(pair: Pair) -> Grid:
    """A grid in ground metres on which to compare two polygon layers."""
    sides = [side for side in (pair.true, pair.found) if isinstance(side, VectorLabels)]
    layers = [
        p for side in sides for parts in side.polygons.values() for p in parts if len(p.geometries)
    ]
    if not layers:
        raise InputError(f"Neither {pair.found.name} nor {pair.true.name} has any polygons.")
    crs = local_crs(layers[0])
    west, south, east, north = shapely.total_bounds(
        np.concatenate([p.to_crs(crs).geometries for p in layers])
    )
    size = max(VECTOR_PIXEL, math.sqrt((east - west) * (north - south) / VECTOR_PIXELS))
    shape = (math.ceil((north - south) / size), math.ceil((east - west) / size))
    grid = Grid(
        *shape, Affine(size, 0, west, 0, -size, north), crs and CRS.from_user_input(crs), size
    )
    return grid.cropped(Box(0, 0, *shape).grown(16))


def _result(tally: Tally, ignored: set[str], unscored: set[str], report: Path | None) -> Assessment:
    scores = pixel_scores(tally.confusion, tally.names, ignored | unscored)
    for index, (name, row) in enumerate(scores["classes"].items()):
        row["boundary_iou"] = ratio(*tally.boundaries[index])
        row["objects"] = None if name == BACKGROUND else object_scores(tally.objects[index])
        if name in ignored:
            row |= {key: None for key in row if not key.endswith("_pixels")}
    if tally.unmapped:
        log.warning(
            "The map is nodata on %s pixels of the reference; they are not scored.",
            f"{tally.unmapped:,}",
        )
    return Assessment(**scores, unmapped_pixels=int(tally.unmapped), report=report)


def _facts(
    prediction: object,
    reference: object,
    split: str,
    tally: Tally,
    ignored: set[str],
    unscored: set[str],
) -> dict[str, str]:
    """File names only: the page is for a client, who need not see the analyst's folders."""
    area = f", {tally.square_metres / 1e6:.3g} km²" if tally.square_metres else ""
    return {
        "Model" if split else "Map": Path(str(prediction)).name,
        "Reference": Path(str(reference)).name + f", {split} split" * bool(split),
        "Scored": f"{tally.confusion.sum():,} pixels{area}",
        "Not mapped": f"{tally.unmapped:,} pixels of the reference" * bool(tally.unmapped),
        "Ignored": ", ".join(sorted(ignored)),
        "Left out of the means": ", ".join(sorted(unscored)),
    }
