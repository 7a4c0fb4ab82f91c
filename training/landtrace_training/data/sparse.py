"""Fine-tuning on polygons that mark only some of what is there.

Taking the rest for background would teach the model to miss things. So with sparse labels, ground
with no polygon is held to what the starting model sees there.
"""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from landtrace.core.progress import Progress
from landtrace.errors import InputError
from landtrace.legend import BACKGROUND
from landtrace_training.data.cache import EMPTY, IGNORED, OUTLINE_UNKNOWN, CachedScene
from landtrace_training.data.classes import Classes
from landtrace_training.data.split import even_tiles
from landtrace_training.data.teacher import Teacher

log = logging.getLogger("landtrace.training")

SURVEYED_PIXELS = 2_000_000
OBJECT_PIXELS = (80, 2000)
"""Smaller specks are no objects, and a larger object counts for no more."""
MOST_UNLABELLED = 0.3
"""The share of the model's objects that complete labels may lack, as its own errors."""
LEAST_SEEN = 0.2
"""A model that sees less of a class's labels than this is no judge of them."""
RIM = 3
"""The pixels round a polygon in which the model's overspill is corrected."""


@dataclass(frozen=True)
class LabelSurvey:
    """Compares polygons with what the `model` that is fine-tuned sees.

    `labelling` is auto, sparse or complete. `named_by_layer` are the keys of the classes that
    have only a layer's name to go by.
    """

    model: Teacher
    labelling: str
    named_by_layer: Collection[str]

    def scenes(
        self, scenes: Sequence[CachedScene], classes: Classes, progress: Progress
    ) -> list[CachedScene]:
        """The scenes as they are if their labels are complete; else excerpts round the labels."""
        known = len(self.model.card.classes)
        doubtful = [classes.codes[key] for key in self.named_by_layer if key in classes.codes]
        doubtful = [index for index in doubtful if index >= known]
        if BACKGROUND not in classes.codes or (self.labelling == "complete" and not doubtful):
            return list(scenes)
        background = classes.codes[BACKGROUND]
        side = self.model.card.tile_size
        excerpts = [scene.within(box) for scene in scenes for box in even_tiles(scene.box, side)]
        excerpts = [excerpt for excerpt in excerpts if _marks(excerpt, background).any()]
        sparse = self.labelling == "sparse"
        if doubtful or self.labelling == "auto":
            maps = self._survey(excerpts, progress)
            for index in doubtful:
                _check_new_class(index, classes, maps, background)
            if self.labelling == "auto":
                sparse = _is_sparse(
                    maps, {*classes.codes.values()} & {*range(known)} - {background}
                )
        if not sparse:
            return list(scenes)
        held = []
        for done, excerpt in enumerate(excerpts):
            progress("Mapping round the labels", done / len(excerpts))
            held.append(self._held_to_the_model(excerpt, background))
        return held

    def _survey(self, excerpts: Sequence[CachedScene], progress: Progress) -> list["_Maps"]:
        count = math.ceil(SURVEYED_PIXELS / self.model.card.tile_size**2)
        chosen = np.random.default_rng(0).permutation(len(excerpts))[:count]
        maps = []
        for done, number in enumerate(chosen):
            progress("Checking the labels", done / len(chosen))
            excerpt = excerpts[number]
            seen = self.model.probabilities(excerpt)[..., : len(self.model.card.classes)].argmax(2)
            maps.append((excerpt.read("labels", excerpt.box), seen))
        return maps

    def _held_to_the_model(self, excerpt: CachedScene, background: int) -> CachedScene:
        """Keep the labels in and just round the polygons, and store the model's output."""
        box = excerpt.box
        known = len(self.model.card.classes)
        probabilities = self.model.probabilities(excerpt)
        labels = excerpt.read("labels", box)
        near = ndimage.maximum_filter((labels != background) & (labels < EMPTY), 2 * RIM + 1)
        # What the model sees going on beyond the rim may be a neighbour that has no label.
        beyond = (probabilities[..., :known].argmax(2) != background) & ~near
        certain = _marks(excerpt, background) | (
            near & ~ndimage.maximum_filter(beyond, 2 * RIM + 1)
        )
        outline = excerpt.read("outline", box)
        outline[~certain] = OUTLINE_UNKNOWN
        labels[~certain & (labels != EMPTY)] = IGNORED
        planes = np.insert(probabilities, [known] * (excerpt.classes - known), 0, axis=2)
        held = replace(excerpt, teacher_outputs=planes.shape[2], sparse=True)
        held.allocate()
        held.write("labels", box, labels)
        held.write("outline", box, outline)
        held.write("teacher", box, planes)
        return held


_Maps = tuple[NDArray[np.uint8], NDArray[np.intp]]
"""An excerpt's labels, and the classes that the model sees there."""


def _marks(scene: CachedScene, background: int) -> NDArray[np.bool_]:
    """Where a scene has polygons, of any class."""
    labels = scene.read("labels", scene.box)
    drawn = labels != background
    if scene.has_negatives:
        drawn |= scene.read("negatives", scene.box) > 0
    marks: NDArray[np.bool_] = drawn & (labels < EMPTY)
    return marks


def _is_sparse(maps: Sequence[_Maps], indices: Collection[int]) -> bool:
    """Whether too many of the model's objects, of the classes with these indices, have no label."""
    seen_area = unlabelled_area = 0
    for index in indices:
        labelled = sum(np.count_nonzero(labels == index) for labels, _ in maps)
        found = sum(np.count_nonzero(seen[labels == index] == index) for labels, seen in maps)
        for labels, seen in maps if found >= LEAST_SEEN * labelled > 0 else ():
            objects, count = ndimage.label((seen == index) & (labels < EMPTY))
            areas = np.bincount(objects.ravel(), minlength=count + 1)[1:]
            covered = np.bincount(objects[labels == index], minlength=count + 1)[1:]
            weights = areas.clip(max=OBJECT_PIXELS[1]) * (areas >= OBJECT_PIXELS[0])
            seen_area += weights.sum()
            unlabelled_area += weights[covered < 0.1 * areas].sum()
    share = unlabelled_area / max(seen_area, 1)
    sparse = bool(share > MOST_UNLABELLED)
    log.info(
        "Taking the labels as %s, since %.0f%% of what the model sees there has no label. Ground"
        " with no polygon %s. --labelling overrules this.",
        "sparse" if sparse else "complete",
        100 * share,
        "is held to what the model sees" if sparse else "is taught as background",
    )
    return sparse


def _check_new_class(index: int, classes: Classes, maps: Sequence[_Maps], background: int) -> None:
    """Refuse a layer's name as a new class if its polygons show a class that the model has."""
    under = np.concatenate(
        [np.zeros(0, np.intp), *(seen[labels == index] for labels, seen in maps)]
    )
    counts = np.bincount(under, minlength=len(classes.classes))
    counts[background] = 0
    if counts.max() > LEAST_SEEN * len(under):
        new = classes.classes[index].name
        old = classes.classes[int(counts.argmax())].name
        raise InputError(
            f"{classes.origins[index]} would teach a new class {new!r}, after its layer's name, but"
            f" the model takes {counts.max() / len(under):.0%} of it for {old}. Say which is meant,"
            f" in a field named class, or by giving --labels as {old}=FILE or as {new}=FILE."
        )
