"""`assess`: how well a map, or a model, agrees with a reference."""

import datetime
import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from landtrace.accuracy.matching import (
    Pair,
    ignored_names,
    open_pair,
    scored_names,
    unknown_names,
)
from landtrace.accuracy.objects import object_scores
from landtrace.accuracy.report import ERROR_COLOURS, error_map, write_report
from landtrace.accuracy.scene import count_scene
from landtrace.accuracy.scores import pixel_scores, ratio
from landtrace.accuracy.statement import (
    ScaleBar,
    crs_names,
    recorded_origin,
    scale_bar,
    summary,
)
from landtrace.accuracy.tally import BOUNDARY_METRES, Tally
from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.jobs.assess_model import mapped_scenes
from landtrace.jobs.verb import verb
from landtrace.labels.datasets import open_dataset
from landtrace.labels.vector import LabelFiles, label_specs, split_name
from landtrace.legend import BACKGROUND, legend
from landtrace.models.card import STARTERS, model_path
from landtrace.options import AssessOptions
from landtrace.raster import classmap
from landtrace.raster.source import gdal_settings
from landtrace.vector.io.area import AreaOfInterest, area_files
from landtrace.vector.io.write import DRIVERS

log = logging.getLogger(__name__)

MAX_MAPS = 6
DEFAULT_TITLE = "Accuracy statement"
NOT_RECORDED = "not recorded with the map"


@dataclass(frozen=True)
class Assessment:
    """Scores as fractions; docs/accuracy.md defines them. `classes` is keyed by name.

    `unknown_classes` are in the reference but not in the map's legend, and have no scores.
    """

    classes: dict[str, dict[str, Any]]
    miou: float | None
    mf1: float | None
    oa: float | None
    pa: float | None
    mpa: float | None
    mean_binary_accuracy: float | None
    confusion: list[list[int]]
    unmapped_pixels: int
    unknown_classes: list[str]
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
        for name, row in self.classes.items():
            if (found := row["objects"]) and found["position_error_m"] is not None:
                lines.append(
                    f"{name}: outlines lie {found['position_error_m']:.2f} m off; of"
                    f" {found['reference']:,}, {found['merged']:,} are merged and"
                    f" {found['split']:,} split"
                )
        if self.unknown_classes:
            lines.append(
                f"Not scored, as the map has no such class: {', '.join(self.unknown_classes)}"
            )
        if self.report:
            lines.append(f"Report: {self.report}")
        return "\n".join(lines)


@verb(AssessOptions)
def assess(
    prediction: LabelFiles,
    reference: LabelFiles,
    *,
    report: str | Path | None = None,
    aoi: AreaOfInterest = None,
    split: str = "test",
    layer_names: Sequence[str] = (),
    progress: Progress = silent,
    **options: Any,
) -> Assessment:
    """Score a map against a reference, or a model on a data set. Classes are matched by name.

    Args:
        prediction: A class raster, polygons as `[NAME=]FILE[:LAYER]`, a mapping from class to
            polygons, or a model.
        reference: A class raster or polygons in the same forms; for a model, a data set's folder.
        report: An HTML page to write.
        aoi: The area to score: a vector file as `FILE[:LAYER]`, or a shapely geometry or bounds
            (west, south, east, north) in the prediction's CRS.
        split: The official split of a data set: train, val or test.
        layer_names: What the report calls the map and the reference, in place of their files.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        Each class's scores, their means, and the confusion matrix.

    Raises:
        InputError: The two have no ground or no class in common, a file or option cannot be used,
            or the report would replace a file of yours.

    Example:
        >>> import landtrace
        >>> town = landtrace.demo("town")
        >>> scores = landtrace.assess(town.map.output, town.truth)
        >>> scores.classes["building"]["iou"] > 0.7
        True
    """
    settings = AssessOptions(**options)
    found = label_specs(prediction)
    true = label_specs(reference)
    if not (found and true):
        raise InputError("The prediction or the reference is empty; expected a file for each.")
    if report and Path(report).suffix.lower() in DRIVERS:
        raise InputError(f"The report {report} is a web page. End its name in .html.")
    is_model = found[0] in STARTERS or Path(found[0]).suffix.lower() in (".safetensors", ".onnx")
    maps: dict[str, tuple[str, ScaleBar]] = {}
    systems: set[str] = set()
    images: list[str] = []
    unscored: set[str] = set()
    with gdal_settings():
        if is_model:
            if len(found) + len(true) > 2 or not Path(true[0]).is_dir():
                raise InputError(
                    f"A model is scored on a data set's folder, which {reference} is not."
                )
            dataset = open_dataset(Path(true[0]), settings)
            pairs = mapped_scenes(found[0], dataset, split, progress)
            unscored.update(dataset.unscored)
            inputs: list[str | Path] = [model_path(found[0])]
        else:
            pair = open_pair(found, true, settings)
            pairs = iter([pair])
            inputs = [*pair.found.files, *pair.true.files]
        with Staging([*inputs, *area_files(aoi)], settings.overwrite) as staging:
            draft = staging.draft(report) if report else None
            tally = None
            for pair in pairs:
                with closing(pair.found), closing(pair.true):
                    tally = tally or Tally(scored_names(pair, settings))
                    ignored = ignored_names(pair, tally.names, settings)
                    unknown = unknown_names(pair, tally.names, settings) - ignored
                    watch = silent if is_model else progress
                    true_codes, found_codes, shown = count_scene(
                        pair, tally, ignored, unknown, aoi, watch
                    )
                images.append(pair.title)
                if draft:
                    systems.add(_systems(pair))
                if draft and len(maps) < MAX_MAPS:
                    picture = error_map(true_codes, found_codes, tally.names)
                    maps[pair.title] = (picture, scale_bar(shown))
            assert tally is not None
            if not tally.confusion.any():
                raise InputError(f"{prediction} and {reference} have no pixel to score in common.")
            result = _result(tally, ignored, unknown, unscored, Path(report) if report else None)
            if draft:
                if is_model:
                    facts = _model_sources(found, true, split, images)
                else:
                    facts = _map_sources(found, true, pair)
                facts |= zip(("Map", "Reference"), layer_names, strict=False)
                facts["CRS"] = "; ".join(sorted(systems))
                facts["Assessed on"] = datetime.date.today().isoformat()
                facts |= _extent(tally)
                facts["Ignored"] = ", ".join(sorted(ignored))
                facts["Not among the map's classes"] = ", ".join(result.unknown_classes)
                facts["Left out of the means"] = ", ".join(sorted(unscored))
                _write_report(draft, settings.title or DEFAULT_TITLE, result, facts, maps)
    return result


def _result(
    tally: Tally, ignored: set[str], unknown: set[str], unscored: set[str], report: Path | None
) -> Assessment:
    scores = pixel_scores(tally.confusion, tally.names, ignored | unknown | unscored)
    for index, (name, row) in enumerate(scores["classes"].items()):
        row["boundary_iou"] = ratio(*tally.boundaries[index])
        objects = object_scores(tally.objects[index], in_metres=tally.square_metres > 0)
        row["objects"] = None if name == BACKGROUND else objects
        if name in ignored | unknown:
            row |= {key: None for key in row if not key.endswith("_pixels")}
    if tally.unmapped:
        log.warning(
            "The map is nodata on %s pixels of the reference; they are not scored.",
            f"{tally.unmapped:,}",
        )
    return Assessment(
        **scores,
        unmapped_pixels=int(tally.unmapped),
        unknown_classes=sorted(unknown),
        report=report,
    )


def _file_names(specs: Sequence[str]) -> str:
    """File names only: the page is for a client, who need not see the analyst's folders."""
    names = [Path(split_name(spec)[1]).name for spec in specs]
    return ", ".join(names).replace("|layername=", ":")


def _map_sources(found: Sequence[str], true: Sequence[str], pair: Pair) -> dict[str, str]:
    return {
        "Map": _file_names(found),
        "Model": recorded_origin(pair.found, classmap.MODEL) or NOT_RECORDED,
        "Imagery": recorded_origin(pair.found, classmap.IMAGERY) or NOT_RECORDED,
        "Reference": _file_names(true),
    }


def _model_sources(
    found: Sequence[str], true: Sequence[str], split: str, images: Sequence[str]
) -> dict[str, str]:
    more = f" and {len(images) - MAX_MAPS:,} more" if len(images) > MAX_MAPS else ""
    return {
        "Model": _file_names(found),
        "Imagery": ", ".join(images[:MAX_MAPS]) + more,
        "Reference": f"{_file_names(true)}, {split} split",
    }


def _systems(pair: Pair) -> str:
    """The map's CRS, and the reference's if that is another."""
    found = crs_names(pair.found)
    true = crs_names(pair.true)
    if found and true and found != true:
        return f"{found} for the map, {true} for the reference"
    return found or true


def _extent(tally: Tally) -> dict[str, str]:
    area = f", {tally.square_metres / 1e6:.3g} km²" if tally.square_metres else ""
    return {
        "Scored": f"{tally.confusion.sum():,} pixels{area}",
        "Not mapped": f"{tally.unmapped:,} pixels of the reference" if tally.unmapped else "",
    }


def _write_report(
    path: Path,
    title: str,
    result: Assessment,
    facts: dict[str, str],
    maps: dict[str, tuple[str, ScaleBar]],
) -> None:
    write_report(
        path,
        "assessment.html",
        title=title,
        summary=summary(result.classes),
        facts=facts,
        scores=asdict(result),
        colours={c.name: c.colour for c in legend(dict(enumerate(result.classes)))},
        error_colours=ERROR_COLOURS,
        boundary=BOUNDARY_METRES,
        maps=maps,
    )
