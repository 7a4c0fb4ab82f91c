"""What a training job is to do, and what it hands back."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from landtrace.core.resume import fingerprint
from landtrace.models.card import Card
from landtrace.models.open import read_card
from landtrace.options import TrainOptions
from landtrace.vector.io.area import AreaOfInterest, area_files, area_stamp
from landtrace.vector.io.read import split_layer
from landtrace_training.data.sources import TrainingImage
from landtrace_training.recipe import Recipe
from landtrace_training.report import listed_ious


@dataclass(frozen=True)
class Training:
    """What `train` wrote. `scores` are the kept model's, on the validation ground."""

    model: Path
    report: Path
    log: Path
    steps: int
    seconds: float
    scores: dict[str, Any]

    def summary(self) -> str:
        ious = listed_ious(self.scores)
        return f"{self.model}: {self.steps:,} steps; validation IoU: {ious}\nReport: {self.report}"


@dataclass(frozen=True)
class Job:
    """What every process of a group is to do."""

    images: list[TrainingImage]
    val_images: list[TrainingImage]
    footprints: list[str | Path]
    aoi: AreaOfInterest
    origin: Path | None
    teacher: Path | None
    recipe: Recipe
    options: TrainOptions
    output: Path
    facts: dict[str, Any]
    named_by_layer: frozenset[str]
    """The keys of the classes that have only a layer's name to go by."""

    @property
    def outputs(self) -> tuple[Path, Path, Path]:
        """The model, its report and its log."""
        return (
            self.output,
            self.output.with_suffix(".report.html"),
            self.output.with_suffix(".log.csv"),
        )

    @property
    def inputs(self) -> list[str]:
        images = [*self.images, *self.val_images]
        files = [str(image.location) for image in images]
        files += [file for image in images if image.labels for file in image.labels.files]
        files += [split_layer(location)[0] for location in self.footprints]
        models = [str(path) for path in (self.origin, self.teacher) if path]
        return [*files, *area_files(self.aoi), *models]

    @cached_property
    def original(self) -> Card | None:
        """The card of the model that is fine-tuned."""
        return read_card(self.origin) if self.origin else None

    def fingerprint(self, processes: int) -> str:
        classes = [sorted(image.labels.origins.items()) for image in self.images if image.labels]
        placeless = replace(self.options, device="auto", overwrite=False)
        return fingerprint(
            self.inputs, self.recipe, placeless, area_stamp(self.aoi), classes, processes
        )
