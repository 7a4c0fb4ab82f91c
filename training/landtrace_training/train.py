"""`train`: from labelled imagery to a model, its log and its report."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from landtrace.core.progress import Progress, silent
from landtrace.errors import InputError
from landtrace.models.card import is_onnx, model_path
from landtrace.models.open import read_card
from landtrace.options import TrainOptions
from landtrace.raster.source import gdal_settings
from landtrace.vector.io.area import AreaOfInterest
from landtrace_training.architectures import architecture
from landtrace_training.data.sources import TrainingImage, find_images, select_images
from landtrace_training.distributed import ProcessGroup, local_group
from landtrace_training.recipe import load_recipe
from landtrace_training.trainer import Job, Training, work

Locations = str | Path | Sequence[str | Path]


def train(
    data: Locations,
    output: str | Path,
    *,
    labels: Locations = (),
    val: Locations = (),
    footprints: Locations = (),
    aoi: AreaOfInterest = None,
    arch: str | None = None,
    from_model: str | Path | None = None,
    teacher: str | Path | None = None,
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
    origin, tutor = (model_path(model) if model else None for model in (from_model, teacher))
    if origin and is_onnx(origin):
        raise InputError(f"--from is {origin}; an ONNX model cannot be trained further.")
    if tutor and is_onnx(tutor):
        raise InputError(f"--teacher is {tutor}; expected a .safetensors model.")
    plan = load_recipe(recipe, changes)
    plan = replace(plan, model=replace(plan.model, arch=arch or plan.model.arch))
    architecture(plan.model.arch)
    if plan.model.blend and not origin:
        raise InputError("model.blend mixes in the weights of --from, which is not given.")
    options["classes"] = options.get("classes") or plan.data.classes or None
    settings = TrainOptions(**options)
    names = {entry.id: entry.name for entry in read_card(origin).classes} if origin else None
    with gdal_settings():
        images, val_images = (
            select_images(find_images(_listed(d), _listed(labels), settings, names), plan.data)
            for d in (data, val)
        )
    if not images:
        raise InputError("There is no data to train on.")
    _check_labelled(images, val_images, taught=tutor is not None)
    facts = {
        "recipe": Path(recipe).stem,
        "from": origin.name if origin else plan.model.arch,
        "seed": settings.seed,
    } | ({"teacher": tutor.name} if tutor else {})
    job = Job(
        images, val_images, _listed(footprints), aoi, origin, tutor, plan, settings, output, facts
    )
    group = ProcessGroup.from_environment()
    size = settings.processes or (
        max(1, torch.cuda.device_count()) if settings.device == "all" else 1
    )
    if group.size > 1 or size == 1:
        return work(job, progress, group)
    with (
        tempfile.TemporaryDirectory() as rendezvous,
        local_group(size, Path(rendezvous), partial(work, job, silent)) as group,
    ):
        return work(job, progress, group)


def _check_labelled(
    images: Sequence[TrainingImage], val_images: Sequence[TrainingImage], *, taught: bool
) -> None:
    """Only a teacher can make use of an image with no labels, and never for validation."""
    spared = taught and any(image.labels for image in images)
    for image in val_images if spared else (*images, *val_images):
        if image.labels is None:
            raise InputError(
                f"{image.location} has no labels, and no mask of the same name in masks/. Give"
                " them with --labels. Beside labelled imagery, a --teacher can label it instead."
            )


def _listed(locations: Locations) -> list[str | Path]:
    return [locations] if isinstance(locations, str | Path) else list(locations)
