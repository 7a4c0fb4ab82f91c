"""`train`: from labelled imagery to a model, its log and its report."""

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from landtrace.errors import Cancelled, InputError
from landtrace.inference.device import Device, choose_devices
from landtrace.legend import BACKGROUND
from landtrace.models.card import is_onnx, model_path, read_card
from landtrace.models.file import Model, load_model, save_model
from landtrace.options import TrainOptions
from landtrace.outputs import Staging
from landtrace.progress import Progress, silent
from landtrace.raster.area import AreaOfInterest, area_files, area_stamp
from landtrace.raster.source import gdal_settings
from landtrace.resume import fingerprint, work_folder
from landtrace_training.architectures import architecture
from landtrace_training.checkpoint import History
from landtrace_training.data import Data, load_data
from landtrace_training.loop import Budget, Run
from landtrace_training.prepare import band_statistics
from landtrace_training.recipe import Recipe, load_recipe
from landtrace_training.report import write_log, write_training_report
from landtrace_training.sampling import Sampler
from landtrace_training.sources import LabelledImage, find_images
from landtrace_training.start import extended, new_model
from landtrace_training.step import Learner
from landtrace_training.team import Team, local_team
from landtrace_training.validation import Validator

log = logging.getLogger("landtrace.training")

SAMPLES = 4
Locations = str | Path | Sequence[str | Path]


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
class _Job:
    """What every process of a team is to do."""

    images: list[LabelledImage]
    val_images: list[LabelledImage]
    aoi: AreaOfInterest
    origin: Path | None
    recipe: Recipe
    options: TrainOptions
    output: Path
    facts: dict[str, Any]


def train(
    data: Locations,
    output: str | Path,
    *,
    labels: Locations = (),
    val: Locations = (),
    aoi: AreaOfInterest = None,
    arch: str | None = None,
    from_model: str | Path | None = None,
    recipe: str | Path | None = None,
    changes: Sequence[str] = (),
    progress: Progress = silent,
    **options: Any,
) -> Training:
    """Train a new model of `arch`, or fine-tune `from_model`. docs/training.md explains the rest.

    `options` are the fields of `TrainOptions`. A run that was stopped goes on from its last
    checkpoint when it is run again.
    """
    output, recipe = Path(output), recipe or ("fine-tune" if from_model else "default")
    if output.suffix.lower() != ".safetensors":
        raise InputError(f"The output {output} is a model. End its name in .safetensors.")
    if arch and from_model:
        raise InputError(
            "--arch starts a new model and --from goes on from one. Give only one of them."
        )
    origin = model_path(from_model) if from_model else None
    if origin and is_onnx(origin):
        raise InputError(f"--from is {origin}; an ONNX model cannot be trained further.")
    plan = load_recipe(recipe, changes)
    plan = replace(plan, model=replace(plan.model, arch=arch or plan.model.arch))
    architecture(plan.model.arch)
    settings = TrainOptions(
        **options | {"classes": options.get("classes") or plan.data.classes or None}
    )
    names = {entry.id: entry.name for entry in read_card(origin).classes} if origin else None
    with gdal_settings():
        images, val_images = (
            find_images(_listed(d), _listed(labels), settings, names) for d in (data, val)
        )
    if not images:
        raise InputError("There is no data to train on.")
    facts = {
        "recipe": Path(recipe).stem,
        "from": origin.name if origin else plan.model.arch,
        "seed": settings.seed,
    }
    job = _Job(images, val_images, aoi, origin, plan, settings, output, facts)
    team = Team.from_environment()
    size = settings.processes or (
        max(1, torch.cuda.device_count()) if settings.device == "all" else 1
    )
    if team.size > 1 or size == 1:
        return _work(job, progress, team)
    with (
        tempfile.TemporaryDirectory() as meeting,
        local_team(size, Path(meeting), partial(_work, job, silent)) as team,
    ):
        return _work(job, progress, team)


def _listed(locations: Locations) -> list[str | Path]:
    return [locations] if isinstance(locations, str | Path) else list(locations)


def _work(job: _Job, progress: Progress, team: Team) -> Training:
    started, output = time.monotonic(), job.output
    report, csv = output.with_suffix(".report.html"), output.with_suffix(".log.csv")
    device = _device(job.options, team)
    everything = [*job.images, *job.val_images]
    inputs = [str(f) for image in everything for f in (image.location, *image.labels.files)]
    inputs += [*area_files(job.aoi), *([str(job.origin)] if job.origin else [])]
    with gdal_settings(), team.assembled(device.where), ExitStack() as stack:
        folder = Path()
        if team.leads:
            described = (
                job.recipe,
                replace(job.options, device="auto"),
                area_stamp(job.aoi),
                team.size,
            )
            labelled = [(sorted(i.labels.origins.items()), len(job.images)) for i in everything]
            folder = stack.enter_context(
                work_folder(output, fingerprint(inputs, described, labelled))
            )
        folder, staging = team.follow(folder), stack.enter_context(Staging(inputs))
        drafts = [staging.draft(path) for path in (output, report, csv)] if team.leads else []
        original = read_card(job.origin) if job.origin else None
        scratch, seed = staging.scratch(output), job.options.seed
        data = load_data(
            job.images, job.val_images, job.aoi, original, job.recipe, seed, scratch, progress
        )
        model, best = _starting_model(job, data), folder / "best.safetensors"
        unscored = {
            name for image in job.images if image.dataset for name in image.dataset.unscored
        }

        def validator_of(sheets: Any, megapixels: float) -> Validator:
            return Validator(sheets, model.card.tile_size, megapixels, data.classes, unscored)

        def keep(scores: dict[str, Any], path: Path = best, kept: Model = model) -> Model:
            done = {"steps": run.history.step, "minutes": round(run.history.seconds / 60, 1)}
            card = replace(
                kept.card,
                scores=scores and scores | {"method": data.split.method},
                training=job.facts | done,
            )
            save_model(Model(card, kept.network), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
            return Model(card, kept.network)

        validator = validator_of(data.split.val, job.recipe.validation.megapixels)
        vague = (
            [data.classes.codes[BACKGROUND], *data.classes.unlabelled]
            if BACKGROUND in data.classes.codes
            else []
        )
        run = Run(
            Learner(
                model,
                job.recipe,
                device,
                vague=vague,
                freeze=job.options.freeze_encoder,
                shared=team.size > 1,
            ),
            Sampler([*data.split.train, *data.extra], job.recipe.sampling),
            job.recipe,
            _budget(job, data, team),
            seed,
            team,
            folder,
            partial(validator.scores, model, device),
            keep,
            History(),
        )
        run.resume()
        log.info("Training on %s%s.", device, f" in {team.size} processes" * (team.size > 1))
        try:
            if job.origin and team.leads and not run.history.step:
                run.history.before = run.validate(partial(progress, "Training", 0.0))
            run.fit(progress)
        except Cancelled:
            if run.history.step:
                run.save()
                _rescue(best if best.exists() else None, partial(keep, {}), output)
            raise
        history, scores = run.history, run.history.best or {}
        if team.leads:
            final = load_model(best)
            if data.split.test:
                tester = validator_of(data.split.test, math.inf)
                scores |= {"test": tester.scores(final, device, partial(progress, "Testing", 0.0))}
            final = keep(scores, drafts[0], final)
            telling = sorted(
                validator.tiles, key=lambda tile: -(math.prod(1.0 + tile.totals) ** 0.1)
            )[:SAMPLES]
            write_training_report(
                drafts[1],
                output.name,
                final.card,
                history,
                validator.predictions(final, device, telling),
            )
            write_log(drafts[2], history)
            if history.before and (history.before["miou"] or 0) > (scores["miou"] or 0):
                log.warning(
                    "The model scored better before this training. Train for longer, or check the labels."
                )
    return Training(output, report, csv, history.step, round(time.monotonic() - started, 3), scores)


def _device(options: TrainOptions, team: Team) -> Device:
    """One device a process. GPUs that have bfloat16 train in it, which cannot overflow."""
    spread = team.size > 1 and options.device in ("auto", "cuda")
    devices = choose_devices(replace(options, device="all") if spread else options)
    device = devices[team.seat % len(devices)]
    if device.where.type == "cuda":
        torch.cuda.set_device(device.where)
        if device.dtype == torch.float16 and torch.cuda.get_device_capability(device.where) >= (
            8,
            0,
        ):
            return replace(device, dtype=torch.bfloat16)
    return device


def _starting_model(job: _Job, data: Data) -> Model:
    torch.manual_seed(job.options.seed)
    if job.origin:
        model = extended(load_model(job.origin), data.classes.classes)
    else:
        mean, std = band_statistics(data.split.train)
        found = {
            "classes": data.classes.classes,
            "bands": data.bands,
            "pixel_size": data.pixel_size,
        }
        model = new_model(job.recipe.model, job.options.freeze_encoder, mean=mean, std=std, **found)
    credits = [credit for image in job.images if image.dataset for credit in image.dataset.credits]
    credits = [*dict.fromkeys([*model.card.credits, *job.recipe.model.credits, *credits])]
    return Model(replace(model.card, credits=tuple(credits)), model.network)


def _budget(job: _Job, data: Data, team: Team) -> Budget:
    table, sampling, minutes = job.recipe.optimiser, job.recipe.sampling, job.options.minutes
    pixels = sum(math.prod(sheet.box.shape) for sheet in data.split.train)
    epoch = pixels / (sampling.crop_size**2 * sampling.batch_size * team.size)
    steps = math.ceil(table.epochs * epoch) or table.steps
    return Budget(job.options.steps or (None if minutes else steps), minutes and minutes * 60)


def _rescue(best: Path | None, save_current: Any, output: Path) -> None:
    """Hand over the best model of a cancelled run, without replacing an earlier model."""
    path = output.with_suffix(".unfinished.safetensors") if output.exists() else output
    with Staging() as staging:
        draft = staging.draft(path)
        shutil.copyfile(best, draft) if best else save_current(draft)
    log.warning("Stopped. The best model so far is in %s; run again to go on training.", path)
