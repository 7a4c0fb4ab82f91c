"""One process's part in a training job."""

import copy
import logging
import math
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from landtrace.core.process import keeping_memory
from landtrace.core.progress import Progress
from landtrace.core.resume import work_folder
from landtrace.core.staging import Staging
from landtrace.errors import Cancelled, InputError
from landtrace.labels.vector import VectorLabels
from landtrace.models.card import Card
from landtrace.models.file import Model, load_model, save_model
from landtrace.options import TrainOptions
from landtrace.raster.source import gdal_settings
from landtrace.runtime.device import Device, choose_devices
from landtrace.vector.io.area import outlines
from landtrace.vector.io.read import read_polygons
from landtrace_training.checkpoint import History
from landtrace_training.data.cache import CachedScene
from landtrace_training.data.load import Data, load_data
from landtrace_training.data.sampling import Sampler
from landtrace_training.data.sparse import LabelSurvey
from landtrace_training.data.teacher import Teacher, check_match
from landtrace_training.distributed import ProcessGroup
from landtrace_training.job import Job, Training
from landtrace_training.loop import Budget, Run
from landtrace_training.report import listed_ious, write_log, write_training_report
from landtrace_training.start import interpolated, starting_model, with_logit_bias
from landtrace_training.step import Learner
from landtrace_training.validation import Validator

log = logging.getLogger("landtrace.training")

SAMPLES = 4
BUILDING_LAYERS = ("building", "buildings")


def work(job: Job, progress: Progress, group: ProcessGroup) -> Training:
    """Read the data and train. Only the main process validates and writes."""
    started = time.monotonic()
    device = _device(job.options, group)
    with gdal_settings(), group.initialised(device.where), ExitStack() as stack:
        folder = Path()
        if group.is_main:
            folder = stack.enter_context(work_folder(job.output, job.fingerprint(group.size)))
        folder = group.broadcast(folder)
        staging = stack.enter_context(Staging(job.inputs, job.options.overwrite))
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
            _survey(job, device, scratch),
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
        self._model = starting_model(job, data)
        self._best = folder / "best.safetensors"
        self._start = copy.deepcopy(
            self._model.network.state_dict() if job.recipe.model.blend else {}
        )
        with_logit_bias(self._model, job.recipe.model.lean)  # refuses an unknown class at once
        self._validator = self._validator_of(data.split.val, job.recipe.validation.megapixels)
        scenes = data.split.train
        recipe = job.recipe
        if data.sparse:  # a label is a correction, so the model's own view must not dilute it
            recipe = replace(recipe, optimiser=replace(recipe.optimiser, distil=0.0))
        if job.teacher:
            if data.sparse:
                raise InputError(
                    "Sparse labels cannot be used beside a --teacher. Train in two runs, or give"
                    " --labelling complete if all is labelled."
                )
            check_match(job.teacher, self._model.card)
            teacher = Teacher(job.teacher, device, job.output.parent)
            scenes = teacher.teach(scenes, data.unlabelled, recipe, group.rank, progress)
        self._old_outputs = list(range(len(job.original.classes))) if job.original else []
        if job.original and job.original.outline:
            self._old_outputs.append(self._model.network.classes)
        self.run = Run(
            Learner(
                self._model,
                recipe,
                device,
                unlabelled=data.classes.hidden_in_background(()),
                old_outputs=self._old_outputs,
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
                keep = self._job.recipe.validation.keep == "best"
                run.score_start(partial(progress, "Training", 0.0), keep=keep)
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
        if history.before:
            before = listed_ious(history.before)
            log.info("Validation IoU before: %s. After: %s.", before, listed_ious(scores))
        if not scores["step"]:
            log.warning(
                "Training gave nothing better, so the model is the one that it started from. Train"
                " for longer, or check the labels."
            )
        return card.scores

    def _finished(self) -> Model:
        """The model as it is scored and written."""
        if not self.run.history.step:
            return self._model
        table = self._job.recipe.model
        model = interpolated(self._model, self._start, table.blend, self._old_outputs)
        return with_logit_bias(model, table.lean)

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
        capability = torch.cuda.get_device_capability(device.where)
        if device.dtype == torch.float16 and capability >= (8, 0):
            return replace(device, dtype=torch.bfloat16)
    return device


def _survey(job: Job, device: Device, scratch: Path) -> LabelSurvey | None:
    """The check of a fine-tuning's polygons against the model. Masks are always complete."""
    labels = next(image.labels for image in job.images if image.labels)
    labelling = job.options.labelling
    if job.origin is None or not isinstance(labels, VectorLabels):
        if labelling == "sparse":
            raise InputError("--labelling is sparse, which needs polygons and a model as --from.")
        return None
    if labelling == "auto" and labels.reviewed:
        log.info("Taking the labels as sparse, since they are a review's decisions.")
        labelling = "sparse"
    elif labelling == "auto" and outlines(job.aoi):
        labelling = "complete"
    return LabelSurvey(Teacher(job.origin, device, scratch), labelling, job.named_by_layer)


def _budget(job: Job, data: Data, group: ProcessGroup) -> Budget:
    table = job.recipe.optimiser
    sampling = job.recipe.sampling
    minutes = job.options.minutes
    pixels = sum(math.prod(scene.box.shape) for scene in data.split.train)
    epoch = pixels / (sampling.crop_size**2 * sampling.batch_size * group.size)
    steps = math.ceil(table.epochs * epoch) or table.steps
    return Budget(job.options.steps or (None if minutes else steps), minutes and minutes * 60)
