"""Reading labelled images once, at the model's pixel size, into sheets on disk."""

import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from landtrace.errors import InputError
from landtrace.labels.vector import VectorLabels
from landtrace.models.card import WHITE, Card
from landtrace.raster.grid import Box
from landtrace.raster.scene import Scene
from landtrace.synthetic import BUILDING, WATER, draw_town
from landtrace.threads import helpers, read_ahead
from landtrace.vector.area import AreaOfInterest, MissedError, mask_of, pixels_of, read_area
from landtrace_training.classes import Classes
from landtrace_training.sampling import SYNTHETIC
from landtrace_training.sheets import EMPTY, IGNORED, Sheet
from landtrace_training.sources import LabelledImage

log = logging.getLogger("landtrace.training")

PIECE = 2048
MARGIN = 96
"""The model pixels round the outermost polygons that still count as labelled."""
SYNTHETIC_SEED = 1000
SYNTHETIC_SIDE = 2560


@dataclass
class Reader:
    """Reads as the `original` model does, or else at `pixel_size` with the first image's bands."""

    original: Card | None
    pixel_size: float | None
    classes: Classes
    folder: Path
    bands: tuple[str, ...] | None = None
    stored: int = 0

    def sheets(self, image: LabelledImage, aoi: AreaOfInterest) -> dict[str, list[Sheet]]:
        """An image's labelled parts by official split, or under "" if it has no splits."""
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
            labels = image.labels.on(grid)
            try:
                area = read_area(aoi, grid)
            except MissedError:
                return {}
            window = labels.box if area is None else pixels_of(area)
            if window.empty:
                return {}
            if isinstance(image.labels, VectorLabels) and area is None:
                window = window.grown(MARGIN).clipped(grid.box)
                if math.prod(window.shape) < 0.8 * math.prod(grid.box.shape):
                    log.info(
                        "Using only the part of %s that the polygons span. --aoi says where"
                        " they are complete.",
                        image.location,
                    )
            dtype = "uint8" if scene.imagery.eight_bit else "float16"
            sheet = self._create(Path(str(image.location)).name, window.shape, dtype)
            with read_ahead(scene.read, window.split(PIECE, PIECE), helpers()) as patches:
                for patch in patches:
                    coded = labels.read(patch.box, self.classes.codes)
                    if (wanted := mask_of(area, patch.box)) is not None:
                        coded[~wanted] = IGNORED
                    if patch.valid is not None:
                        coded[~patch.valid] = EMPTY
                    sheet.paste(patch.box.relative_to(window), patch.pixels, coded)
            image.labels.close()
        scale = np.tile(np.divide(scene.box.shape, scene.grid.box.shape), 2)

        def part(box: Box | None) -> Sheet:
            scaled = box and Box(*np.rint(scale * box).astype(int).tolist())
            return sheet.within(scaled.relative_to(window)) if scaled else sheet

        parts = {split: [*map(part, boxes)] for split, boxes in image.splits.items()}
        parts["all" if image.dataset and image.splits else ""] = [sheet]
        return {
            split: [s for s in found if not s.box.empty and s.totals.any()]
            for split, found in parts.items()
        }

    def synthetic(self, dtype: str) -> list[Sheet]:
        """A synthetic town, if the model's bands and classes are the town's."""
        keys = [entry.key for entry in self.classes.classes]
        if self.bands != ("red", "green", "blue") or keys[:3] != [
            "background",
            "building",
            "water",
        ]:
            return []
        assert (keys.index("building"), keys.index("water")) == (BUILDING, WATER)
        sheet = self._create(SYNTHETIC, (SYNTHETIC_SIDE, SYNTHETIC_SIDE), dtype)
        sheet.paste(sheet.box, *draw_town(sheet.box, SYNTHETIC_SEED))
        return [sheet]

    def _create(self, name: str, shape: tuple[int, int], dtype: str) -> Sheet:
        assert self.bands is not None
        self.stored += 1
        path = self.folder / str(self.stored)
        return Sheet.create(name, path, (*shape, len(self.bands)), dtype, len(self.classes.classes))


def usual_pixel_size(images: Sequence[LabelledImage]) -> float | None:
    """The middle one of the images' known pixel sizes."""
    sizes = [image.grid.pixel_size or max(image.grid.ground_size) for image in images]
    known = [size for size in sizes if size > 0]
    return float(f"{statistics.median_low(known):.3g}") if known else None


def band_statistics(sheets: Sequence[Sheet]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each band's mean and deviation, from 0 to 1, over evenly spread patches."""
    boxes = [(sheet, box) for sheet in sheets for box in sheet.box.split(256, 256)]
    cuts = (sheet.cut(box) for sheet, box in boxes[:: math.ceil(len(boxes) / 2000)])
    values = np.concatenate(
        [pixels[::8, ::8][labels[::8, ::8] != EMPTY] for pixels, labels in cuts]
    )
    if not len(values):
        raise InputError(f"{sheets[0].name} holds next to no imagery.")
    scaled = values.astype(np.float64) / WHITE
    return tuple(scaled.mean(0).round(4).tolist()), tuple(
        scaled.std(0).clip(0.01).round(4).tolist()
    )
