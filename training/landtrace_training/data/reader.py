"""Reading labelled images once, at the model's pixel size, into scenes on disk."""

import logging
import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from landtrace.core.threads import helpers, read_ahead
from landtrace.labels.vector import VectorLabels
from landtrace.legend import BACKGROUND
from landtrace.models.card import Card
from landtrace.raster.grid import Box, Grid
from landtrace.raster.scene import Scene
from landtrace.synthetic import BUILDING, WATER, draw_town
from landtrace.vector.io.area import (
    AreaOfInterest,
    MissedError,
    burn,
    in_pixels,
    mask_of,
    outline_of,
    pixels_of,
    read_area,
)
from landtrace.vector.io.read import Polygons
from landtrace_training.data.cache import EMPTY, IGNORED, CachedScene
from landtrace_training.data.classes import Classes
from landtrace_training.data.outlines import OutlineLabeller
from landtrace_training.data.sampling import SYNTHETIC
from landtrace_training.data.sources import TrainingImage

log = logging.getLogger("landtrace.training")

PIECE = 2048
MARGIN = 96
"""The model pixels round the outermost polygons that still count as labelled."""
SYNTHETIC_SEED = 1000
SYNTHETIC_SIDE = 2560


@dataclass
class Reader:
    """Reads as the `original` model does, or else at `pixel_size` with the first image's bands.

    `footprints` are single buildings for the outlines, beside any in the labels themselves.
    """

    original: Card | None
    pixel_size: float | None
    classes: Classes
    folder: Path
    footprints: Sequence[Polygons] = ()
    bands: tuple[str, ...] | None = None
    stored: int = 0
    used_footprints: bool = False

    def scenes(self, image: TrainingImage, aoi: AreaOfInterest) -> dict[str, list[CachedScene]]:
        """An image's parts by official split, or under "" if it has no splits.

        If it has labels, parts without any are left out.
        """
        bands = self.bands or (image.dataset.bands if image.dataset else None)
        with Scene(
            [image.location],
            image.options,
            self.original,
            pixel_size=self.pixel_size,
            bands=bands,
            training=True,
        ) as scene:
            self.bands = scene.imagery.bands.names
            grid = scene.grid.resized(scene.box.shape)
            labels = image.labels.on(grid) if image.labels else None
            try:
                area = read_area(aoi if labels else None, grid)
            except MissedError:
                return {}
            window = _window(image, labels.box if labels else grid.box, area, grid)
            if window.empty:
                return {}
            dtype = "uint8" if scene.imagery.eight_bit else "float16"
            cached = self._create(image.name, window.shape, dtype, image.unlabelled)
            outlines = self._outline_labeller(image, grid)
            negatives = _negatives(image, grid)
            if len(negatives):
                cached = replace(cached, has_negatives=True)
                cached.allocate()
            with read_ahead(scene.read, window.split(PIECE, PIECE), helpers()) as patches:
                for patch in patches:
                    coded = np.full(patch.box.shape, IGNORED, np.uint8)
                    if labels:
                        coded = labels.read(patch.box, self.classes.codes)
                    if (wanted := mask_of(area, patch.box)) is not None:
                        coded[~wanted] = IGNORED
                    if patch.valid is not None:
                        coded[~patch.valid] = EMPTY
                    box = patch.box.relative_to(window)
                    cached.write("pixels", box, patch.pixels.transpose(1, 2, 0))
                    cached.write("labels", box, coded)
                    if len(negatives):
                        near = negatives.geometries[negatives.query(outline_of(patch.box))]
                        cached.write("negatives", box, burn(near, patch.box))
                    if outlines:
                        cached.write("outline", box, outlines.label(coded, patch.box))
                        self.used_footprints |= outlines.used_footprints
        if image.labels is None:
            return {"": [cached]}
        image.labels.close()
        scale = np.tile(np.divide(scene.box.shape, scene.grid.box.shape), 2)

        def part(box: Box | None) -> CachedScene:
            scaled = box and Box(*np.rint(scale * box).astype(int).tolist())
            return cached.within(scaled.relative_to(window)) if scaled else cached

        parts = {split: [*map(part, boxes)] for split, boxes in image.splits.items()}
        parts["all" if image.dataset and image.splits else ""] = [cached]
        return {
            split: [s for s in found if not s.box.empty and s.totals.any()]
            for split, found in parts.items()
        }

    def synthetic(self, dtype: str) -> list[CachedScene]:
        """A synthetic town, if the model's bands and classes are the town's."""
        keys = [entry.key for entry in self.classes.classes]
        if self.bands != ("red", "green", "blue") or keys[:3] != [
            "background",
            "building",
            "water",
        ]:
            return []
        assert (keys.index("building"), keys.index("water")) == (BUILDING, WATER)
        scene = self._create(SYNTHETIC, (SYNTHETIC_SIDE, SYNTHETIC_SIDE), dtype, ())
        pixels, labels = draw_town(scene.box, SYNTHETIC_SEED)
        scene.write("pixels", scene.box, pixels.transpose(1, 2, 0))
        scene.write("labels", scene.box, labels)
        return [scene]

    def _create(
        self, name: str, shape: tuple[int, int], dtype: str, unlabelled: Collection[str]
    ) -> CachedScene:
        assert self.bands is not None
        self.stored += 1
        scene = CachedScene(
            name,
            self.folder / str(self.stored),
            (*shape, len(self.bands)),
            dtype,
            len(self.classes.classes),
            Box(0, 0, *shape),
            self.classes.hidden_in_background(unlabelled),
        )
        scene.allocate()
        return scene

    def _outline_labeller(self, image: TrainingImage, grid: Grid) -> OutlineLabeller | None:
        """None if the image's labels say nothing of buildings."""
        building = self.classes.building
        hidden = self.classes.hidden_in_background(image.unlabelled)
        if image.labels is None or building is None or building in hidden:
            return None
        footprints = list(self.footprints)
        if isinstance(image.labels, VectorLabels):
            for key, parts in image.labels.polygons.items():
                if self.classes.codes.get(key) == building:
                    footprints += parts
        return OutlineLabeller(building, footprints, grid)


def _negatives(image: TrainingImage, grid: Grid) -> shapely.STRtree:
    """The polygons that are labelled as background, in the grid's pixels."""
    parts = (
        image.labels.polygons.get(BACKGROUND, []) if isinstance(image.labels, VectorLabels) else []
    )
    return shapely.STRtree([polygon for part in parts for polygon in in_pixels(part, grid)])


def _window(image: TrainingImage, labelled: Box, area: shapely.Geometry | None, grid: Grid) -> Box:
    """The part of an image to read: the area of interest, or else what its labels span."""
    if area is not None:
        return pixels_of(area)
    if labelled.empty or not isinstance(image.labels, VectorLabels):
        return labelled
    window = labelled.grown(MARGIN).clipped(grid.box)
    if math.prod(window.shape) < 0.8 * math.prod(grid.box.shape):
        log.info(
            "Using only the part of %s that the polygons span. --aoi says where they are complete.",
            image.location,
        )
    return window


def usual_pixel_size(images: Sequence[TrainingImage]) -> float | None:
    """The median of the images' known pixel sizes."""
    sizes = [image.grid.pixel_size or max(image.grid.ground_size) for image in images]
    known = [size for size in sizes if size > 0]
    return float(f"{statistics.median_low(known):.3g}") if known else None
