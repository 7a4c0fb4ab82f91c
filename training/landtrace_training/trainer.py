"""One process's part in a training job."""

import copy
import logging
import math
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from landtrace.core.process import keeping_memory
from landtrace.core.progress import Progress
from landtrace.core.resume import fingerprint, work_folder
from landtrace.core.staging import Staging
from landtrace.errors import Cancelled
from landtrace.models.card import Card
from landtrace.models.file import Model, load_model, save_model
from landtrace.models.open import read_card
from landtrace.options import TrainOptions
from landtrace.raster.source import gdal_settings
from landtrace.runtime.device import Device, choose_devices
from landtrace.vector.io.area import AreaOfInterest, area_files, area_stamp
from landtrace.vector.io.read import read_polygons, split_layer
from landtrace_training.checkpoint import History
from landtrace_training.data.cache import CachedScene
from landtrace_training.data.load import Data, load_data
from landtrace_training.data.reader import band_statistics
from landtrace_training.data.sampling import Sampler
from landtrace_training.data.sources import TrainingImage
from landtrace_training.data.teacher import Teacher
from landtrace_training.distributed import ProcessGroup
from landtrace_training.loop import Budget, Run
from landtrace_training.recipe import Recipe
from landtrace_training.report import write_log, write_training_report
from landtrace_training.start import extended, interpolated, new_model, with_logit_bias
from landtrace_training.step import Learner
from landtrace_training.validation import Validator

log = logging.getLogger("landtrace.training")

SAMPLES = 4
BUILDING_LAYERS = ("building", "buildings")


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
        classes = self.scores.get("classes", {}).items()
        ious = ", ".join(
            f"{name} {row['iou']:.3f}" for name, row in classes if row["iou"] is not None
        )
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
        placeless = replace(self.options, device="auto")
        return fingerprint(
            self.inputs, self.recipe, placeless, area_stamp(self.aoi), classes, processes
        )


def work(job: Job, progress: Progress, group: ProcessGroup) -> Training:
    """Read the data and train. Only the main process validates and writes."""
    started = time.monotonic()
    device = _device(job.options, group)
    with gdal_settings(), group.initialised(device.where), ExitStack() as stack:
        folder = Path()
        if group.is_main:
            folder = stack.enter_context(work_folder(job.output, job.fingerprint(group.size)))
        folder = group.broadcast(folder)
        staging = stack.enter_context(Staging(job.inputs))
        drafts = [staging.draft(path) for path in job.outputs if group.is_main]
        scratch = staging.scratch(job.output)
        data = load_data(
            job.images,
            job.val_images,
            job.aoi,
            job.original,
            job.recipe,
            job.options.seed,
            scratch,
            progress,
            [read_polygons(location, BUILDING_LAYERS) for location in job.footprints],
        )
        trainee = _Trainee(job, data, device, group, folder, progress)
        with keeping_memory():
            trainee.fit(progress)
        scores = trainee.write(*drafts, progress=progress) if group.is_main else {}
    return Training(
        *job.outputs, trainee.run.history.step, round(time.monotonic() - started, 3), scores
    )


class _Trainee:
    """A model in training, with its run and the best of it so far."""

    def __init__(
        self,
        job: Job,
        data: Data,
        device: Device,
        group: ProcessGroup,
        folder: Path,
        progress: Progress,
    ) -> None:
        self._job = job
        self._data = data
        self._device = device
        self._model = _starting_model(job, data)
        self._best = folder / "best.safetensors"
        self._start = copy.deepcopy(
            self._model.network.state_dict() if job.recipe.model.blend else {}
        )
        self._finished()  # refuses an unknown class before any time is spent
        self._validator = self._validator_of(data.split.val, job.recipe.validation.megapixels)
        scenes = data.split.train
        if job.teacher:
            teacher = Teacher(job.teacher, self._model.card, device, job.output.parent)
            scenes = teacher.teach(scenes, data.unlabelled, job.recipe, group.rank, progress)
        old_outputs = list(range(len(job.original.classes))) if job.original else []
        if job.original and job.original.outline:
            old_outputs.append(self._model.network.classes)
        self.run = Run(
            Learner(
                self._model,
                job.recipe,
                device,
                unlabelled=data.classes.hidden_in_background(()),
                old_outputs=old_outputs,
                freeze=job.options.freeze_encoder,
                distributed=group.size > 1,
            ),
            Sampler([*scenes, *data.extra], job.recipe.sampling, device.where.type == "cuda"),
            job.recipe,
            _budget(job, data, group),
            job.options.seed,
            group,
            folder,
            lambda tick: self._validator.scores(self._finished(), device, tick),
            lambda scores: self._save(self._finished(), self._best, scores),
            History(),
        )

    def fit(self, progress: Progress) -> None:
        run = self.run
        group = run.group
        run.resume()
        processes = f" in {group.size} processes" if group.size > 1 else ""
        log.info("Training on %s%s.", self._device, processes)
        try:
            original = self._job.original and self._job.original.classes
            if original == self._model.card.classes and group.is_main and not run.history.step:
                run.history.before = run.validate(partial(progress, "Training", 0.0))
            run.fit(progress)
        except Cancelled:
            if run.history.step:
                run.save()
                self._hand_over()
            raise

    def write(self, model: Path, report: Path, csv: Path, *, progress: Progress) -> dict[str, Any]:
        """Write the best model with its report and log, and return its scores."""
        history = self.run.history
        best = load_model(self._best)
        scores = dict(history.best or {})
        if self._data.split.test:
            tester = self._validator_of(self._data.split.test, math.inf)
            scores["test"] = tester.scores(best, self._device, partial(progress, "Testing", 0.0))
        card = self._save(best, model, scores)
        mixed = sorted(self._validator.tiles, key=lambda tile: -np.log1p(tile.totals).sum())
        samples = self._validator.predictions(best, self._device, mixed[:SAMPLES])
        write_training_report(report, self._job.output.name, card, history, samples)
        write_log(csv, history)
        if history.before and (history.before["miou"] or 0) > (scores["miou"] or 0):
            log.warning("The model scored better before. Train for longer, or check the labels.")
        return card.scores

    def _finished(self) -> Model:
        """The model as it is scored and written."""
        table = self._job.recipe.model
        return with_logit_bias(interpolated(self._model, self._start, table.blend), table.lean)

    def _validator_of(self, scenes: Sequence[CachedScene], megapixels: float) -> Validator:
        unscored = {name for i in self._job.images if i.dataset for name in i.dataset.unscored}
        return Validator(
            scenes, self._model.card.tile_size, megapixels, self._data.classes, unscored
        )

    def _save(self, model: Model, path: Path, scores: dict[str, Any]) -> Card:
        history = self.run.history
        card = replace(
            model.card,
            scores=scores and scores | {"method": self._data.split.method},
            training=self._job.facts
            | {"steps": history.step, "minutes": round(history.seconds / 60, 1)},
        )
        save_model(Model(card, model.network), path)
        return card

    def _hand_over(self) -> None:
        """Leave the best model of a cancelled run, without replacing an earlier model."""
        path = self._job.output
        if path.exists():
            path = path.with_suffix(".unfinished.safetensors")
        with Staging() as staging:
            if self._best.exists():
                shutil.copyfile(self._best, staging.draft(path))
            else:
                self._save(self._finished(), staging.draft(path), {})
        log.warning("Stopped. The best model so far is in %s; run again to go on training.", path)


def _device(options: TrainOptions, group: ProcessGroup) -> Device:
    """One device a process. GPUs that have bfloat16 train in it, which cannot overflow."""
    spread = group.size > 1 and options.device in ("auto", "cuda")
    devices = choose_devices(replace(options, device="all") if spread else options)
    device = devices[group.local_rank % len(devices)]
    if device.where.type == "cuda":
        torch.cuda.set_device(device.where)
        if device.dtype == torch.float16 and torch.cuda.get_device_capability(device.where) >= (
            8,
            0,
        ):
            return replace(device, dtype=torch.bfloat16)
    return device


def _starting_model(job: Job, data: Data) -> Model:
    torch.manual_seed(job.options.seed)
    taught = job.teacher is not None and read_card(job.teacher).outline
    outline = bool(job.recipe.optimiser.outline) and (data.has_footprints or taught)
    if job.origin:
        model = extended(load_model(job.origin), data.classes.classes, outline)
    else:
        mean, std = band_statistics(data.split.train)
        found = {
            "classes": data.classes.classes,
            "bands": data.bands,
            "pixel_size": data.pixel_size,
            "outline": outline,
        }
        model = new_model(job.recipe.model, job.options.freeze_encoder, mean=mean, std=std, **found)
    credits = [credit for image in job.images if image.dataset for credit in image.dataset.credits]
    credits = [*dict.fromkeys([*model.card.credits, *job.recipe.model.credits, *credits])]
    tile_size = job.recipe.model.tile_size or model.card.tile_size
    return Model(replace(model.card, credits=tuple(credits), tile_size=tile_size), model.network)


def _budget(job: Job, data: Data, group: ProcessGroup) -> Budget:
    table = job.recipe.optimiser
    sampling = job.recipe.sampling
    minutes = job.options.minutes
    pixels = sum(math.prod(scene.box.shape) for scene in data.split.train)
    epoch = pixels / (sampling.crop_size**2 * sampling.batch_size * group.size)
    steps = math.ceil(table.epochs * epoch) or table.steps
    return Budget(job.options.steps or (None if minutes else steps), minutes and minutes * 60)
