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
from landtrace.jobs.verb import Locations, listed, verb
from landtrace.labels.vector import LabelFiles, VectorLabels, label_specs, split_name
from landtrace.legend import class_key
from landtrace.models.card import is_onnx, model_path
from landtrace.models.open import read_card
from landtrace.options import TrainOptions
from landtrace.raster.source import gdal_settings
from landtrace.vector.io.area import AreaOfInterest
from landtrace_training.architectures import architecture
from landtrace_training.data.sources import TrainingImage, find_images, select_images
from landtrace_training.distributed import ProcessGroup, local_group
from landtrace_training.job import Job, Training
from landtrace_training.recipe import load_recipe
from landtrace_training.trainer import work


@verb(TrainOptions)
def train(
    data: Locations,
    output: str | Path,
    *,
    labels: LabelFiles = (),
    val: Locations = (),
    footprints: Locations = (),
    aoi: AreaOfInterest = None,
    arch: str | None = None,
    from_model: str | Path | None = None,
    teacher: str | Path | None = None,
    recipe: str | Path | None = None,
    changes: Sequence[str] = (),
    layer_names: Sequence[str] = (),
    progress: Progress = silent,
    **options: Any,
) -> Training:
    """Train a model, or fine-tune one, on labelled imagery.

    A run that was stopped goes on from its last checkpoint when it is run again.

    Args:
        data: Rasters, folders with `images/` and `masks/`, or a known data set's folder.
        output: The `.safetensors` file to write. A report and a log go beside it.
        labels: For rasters: polygon layers as `[NAME=]FILE[:LAYER]`, a mapping from class to
            file, or one label raster.
        val: Data to validate on. By default, a sixth of `data` is held out by place.
        footprints: Single buildings, to learn outlines from where the labels are masks.
        aoi: Where the labels are complete: a vector file, a shapely geometry or bounds.
        arch: The architecture of a new model, such as "mfpinet", "msnet" or "dino".
        from_model: A starter's name or a model file to fine-tune.
        teacher: A model to learn from as well, even on imagery with no labels.
        recipe: A recipe's name or TOML file. By default "fine-tune" or "default".
        changes: Changes to the recipe, each as `table.key=value`.
        layer_names: Those `NAME`s in `labels` that only repeat a layer's name. They make no new
            class of something that `from_model` knows.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The files that were written, and the kept model's validation scores.

    Raises:
        InputError: If the data, the labels or an option cannot be used.

    Example:
        >>> import landtrace
        >>> town = landtrace.demo("town")
        >>> run = landtrace.train(
        ...     town.image, "mine.safetensors", labels=town.truth, from_model="msnet", steps=2
        ... )
        >>> run.steps
        2
    """
    output = Path(output)
    recipe = recipe or ("fine-tune" if from_model else "default")
    specs = label_specs(labels)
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
            select_images(find_images(listed(d), specs, settings, names), plan.data)
            for d in (data, val)
        )
    if not images:
        raise InputError("There is no data to train on.")
    _check_labelled(images, val_images, taught=tutor is not None)
    if not origin:
        _check_unreviewed(images)
    facts = {
        "recipe": Path(recipe).stem,
        "from": origin.name if origin else plan.model.arch,
        "seed": settings.seed,
    }
    job = Job(
        images=images,
        val_images=val_images,
        footprints=listed(footprints),
        aoi=aoi,
        origin=origin,
        teacher=tutor,
        recipe=plan,
        options=settings,
        output=output,
        facts=facts | ({"teacher": tutor.name} if tutor else {}),
        named_by_layer=_named_by_layer(images, specs) | {*map(class_key, layer_names)},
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


def _check_unreviewed(images: Sequence[TrainingImage]) -> None:
    """A new model would learn every undecided building as background."""
    for image in images:
        if isinstance(image.labels, VectorLabels) and image.labels.reviewed:
            raise InputError(
                f"{image.labels.name} holds a review's decisions, which correct a model and are too"
                " few to start one. Give the model that made the map as --from."
            )


def _named_by_layer(images: Sequence[TrainingImage], specs: Sequence[str]) -> frozenset[str]:
    """The classes that neither a `NAME=` nor a field names."""
    labels = images[0].labels
    if not isinstance(labels, VectorLabels):
        return frozenset()
    named = {split_name(spec)[0] for spec in specs}
    layers = {
        class_key(p.name.rpartition(":")[2]) for parts in labels.polygons.values() for p in parts
    }
    return frozenset((labels.polygons.keys() & layers) - named)
