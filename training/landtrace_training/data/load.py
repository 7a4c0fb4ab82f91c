"""From what the user named to checked, split scenes.

Bad labels are refused here, before training.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from landtrace.core.progress import Progress
from landtrace.errors import InputError
from landtrace.labels.vector import VectorLabels
from landtrace.legend import BACKGROUND
from landtrace.models.card import Card
from landtrace.vector.io.area import AreaOfInterest
from landtrace.vector.io.read import Polygons
from landtrace_training.data.cache import CachedScene
from landtrace_training.data.classes import Classes, choose_classes
from landtrace_training.data.reader import Reader, usual_pixel_size
from landtrace_training.data.sources import TrainingImage
from landtrace_training.data.sparse import LabelSurvey
from landtrace_training.data.split import Split, by_place, random_crops
from landtrace_training.recipe import Recipe

log = logging.getLogger("landtrace.training")


@dataclass(frozen=True)
class Data:
    """`extra` scenes are synthetic; they are trained on but count for nothing else.

    `unlabelled` scenes wait for a teacher. `has_footprints` tells that some outlines were drawn
    from single buildings, and so show party walls.
    """

    split: Split
    extra: list[CachedScene]
    classes: Classes
    bands: tuple[str, ...]
    pixel_size: float | None
    unlabelled: list[CachedScene]
    has_footprints: bool

    @property
    def sparse(self) -> bool:
        """Whether the labels mark only some things, and the rest is held to the starting model."""
        return self.split.train[0].sparse


def load_data(
    images: Sequence[TrainingImage],
    val_images: Sequence[TrainingImage],
    aoi: AreaOfInterest,
    original: Card | None,
    recipe: Recipe,
    seed: int,
    scratch: Path,
    progress: Progress,
    footprints: Sequence[Polygons] = (),
    survey: LabelSurvey | None = None,
) -> Data:
    """Read the images into `scratch`, check their labels, and split them."""
    everything = [*images, *val_images]
    labels = [image.labels for image in everything if image.labels]
    if not labels:
        raise InputError(f"{images[0].location} has no labels. Give them with --labels.")
    classes = choose_classes(labels, original.classes if original else (), recipe.data.background)
    pixel_size = (
        original.pixel_size if original else recipe.model.pixel_size or usual_pixel_size(images)
    )
    resampled = pixel_size if recipe.data.resample else None
    reader = Reader(original, resampled, classes, scratch, footprints)
    random = recipe.data.split == "random-crops"
    parts: dict[str, list[CachedScene]] = defaultdict(list)
    for done, image in enumerate(everything):
        progress("Reading", done / len(everything))
        given = done >= len(images)
        if given and any(
            Path(image.location).resolve() == Path(i.location).resolve() for i in images
        ):
            raise InputError(
                f"{image.location} is given for training and for --val. Leave it out of one."
            )
        if set(image.splits) == {"test"} and not random:
            continue
        found = reader.scenes(image, None if given else aoi)
        if image.labels is None:
            parts["unlabelled"] += found[""]
            continue
        if not any(found.values()) and (given or len(images) == 1):
            raise InputError(_missed(image, bool(aoi) and not given))
        for name, scenes in found.items():
            if not given:
                parts[name] += scenes
            elif name in ("", "val" if "val" in found else "train"):
                parts["given"] += scenes
    progress("Reading", 1.0)
    train = parts[""] + parts["all" if random else "train"]
    if not train:
        raise InputError(_missed(next(image for image in images if image.labels), bool(aoi)))
    _check_filled(train, classes)
    if survey:
        train = survey.scenes(train, classes, progress)
        if train[0].sparse and parts["given"] and isinstance(val_images[0].labels, VectorLabels):
            sparse = replace(survey, labelling="sparse")
            parts["given"] = sparse.scenes(parts["given"], classes, progress)
    if random:
        split = random_crops(train, recipe, seed)
    elif parts["given"] or parts["val"]:
        method = (
            "the data given as --val"
            if parts["given"]
            else "the data set's official validation split"
        )
        split = Split(train, parts["given"] or parts["val"], [], method)
    else:
        split = by_place(train, recipe.data.shares[1] / sum(recipe.data.shares[:2]))
    if parts["given"] and random:
        split = replace(split, val=parts["given"], method="the data given as --val")
    _describe(split, classes)
    assert reader.bands is not None
    if footprints and not reader.used_footprints:
        raise InputError(
            f"The footprints {footprints[0].name} match the labelled buildings of no image. Check"
            " their place and their CRS."
        )
    # The synthetic town reminds a model of a class with no labels.
    wanted = recipe.sampling.synthetic_share or classes.unlabelled
    extra = reader.synthetic(train[0].dtype) if wanted else []
    return Data(
        split, extra, classes, reader.bands, pixel_size, parts["unlabelled"], reader.used_footprints
    )


def _missed(image: TrainingImage, within_aoi: bool) -> str:
    assert image.labels is not None
    where = " inside --aoi" if within_aoi else ""
    return (
        f"The labels {image.labels.name} do not overlap the imagery of {image.location}{where}."
        " Check their place and their CRS."
    )


def _check_filled(scenes: Sequence[CachedScene], classes: Classes) -> None:
    totals = np.sum([scene.totals for scene in scenes], axis=0)
    for index in sorted(set(classes.codes.values())):
        entry = classes.classes[index]
        if not totals[index] and entry.key != BACKGROUND:
            raise InputError(
                f"The class {entry.name} is empty: {classes.origins[index]} has none of it on the"
                " imagery. Check the labels' place and CRS, or leave the class out."
            )
    if np.count_nonzero(totals) < 2:
        raise InputError(
            f"All labelled pixels of {scenes[0].name} have one class. Check --classes."
        )


def _describe(split: Split, classes: Classes) -> None:
    train, val = (
        np.sum([scene.totals for scene in part], axis=0) for part in (split.train, split.val)
    )
    shares = [
        f"{entry.id} {entry.name} ({pixels / train.sum():.1%})"
        if index not in classes.unlabelled
        else f"{entry.id} {entry.name} (no labels, kept as it is)"
        for index, (entry, pixels) in enumerate(zip(classes.classes, train, strict=True))
    ]
    log.info("Classes: %s.", ", ".join(shares))
    log.info(
        "Training on %.1f Mpx. Validating on %.1f Mpx: %s.",
        train.sum() / 1e6,
        val.sum() / 1e6,
        split.method,
    )
    for entry, trained, held in zip(classes.classes, train, val, strict=True):
        if bool(trained) != bool(held):
            log.warning(
                "The class %s is only in the %s part.",
                entry.name,
                "training" if trained else "validation",
            )
