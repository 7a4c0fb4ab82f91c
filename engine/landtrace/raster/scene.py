"""A scene as the model should see it: square pixels of the model's ground size."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from landtrace.errors import InputError
from landtrace.models.card import WHITE, Card
from landtrace.options import ReadOptions
from landtrace.raster.calibration import common_range, judged_exposure
from landtrace.raster.edges import Mask
from landtrace.raster.grid import Box, Grid
from landtrace.raster.imagery import Imagery, Reading
from landtrace.raster.mosaic import footprint, lay_out
from landtrace.raster.mosaic_imagery import MosaicImagery
from landtrace.raster.resample import Resampler
from landtrace.raster.source import Source

log = logging.getLogger(__name__)

MAX_COARSENESS = 4
MAX_FINENESS = 200
SAME_SIZE = 0.02
"""Pixel sizes this close are not worth the blur of resampling."""
PIECE = 2048
"""Input pixels a side that are resampled at once, which bounds memory at any scale."""


@dataclass(frozen=True)
class Patch:
    """Pixels (bands, H, W) from 0 to `WHITE` over `box`; `valid` is None if all are."""

    box: Box
    pixels: NDArray[Any]
    valid: Mask | None


class Scene:
    """Reads boxes of the model's grid, which covers the same ground as the input's `grid`.

    Several `locations` are one mosaic, with a `footprint` in pixel coordinates. `card` is None
    for a model yet to be trained, which is to have pixels of `pixel_size`, and `bands` if
    those are known. In `training`, a raster of unknown pixel size is seen as it is, and so is
    imagery that is unlike the model's.
    """

    def __init__(
        self,
        locations: Sequence[str | Path],
        options: ReadOptions,
        card: Card | None,
        *,
        pixel_size: float | None = None,
        bands: Sequence[str] | None = None,
        training: bool = False,
    ) -> None:
        target = card.pixel_size if card else pixel_size
        reading = Reading(options, card, card.bands if card else bands, training)
        self.grid, sheets = lay_out(locations, options)
        self.files = [file for sheet in sheets for file in sheet.files]
        self.descriptions = [sheet.description for sheet in sheets]
        self.footprint = footprint(sheets) if len(sheets) > 1 else None
        coarsest = max(sheets, key=lambda sheet: abs(sheet.grid.transform.determinant))
        with coarsest.source as source:
            _check_size(source, coarsest.grid, target, training)
            self.imagery: Imagery | MosaicImagery
            if len(sheets) > 1:
                self.imagery = MosaicImagery(sheets, reading)
            else:
                imagery = self.imagery = Imagery(source, reading)
                imagery.calibrate(common_range([imagery], reading))
                imagery.exposure = judged_exposure(source.name, [imagery], reading)
                source.share()
        self.box = Box(0, 0, *_model_shape(self.grid, target))
        self._to_model = Resampler(self.grid.box.shape, self.box.shape, sharp=True)
        self.to_input = Resampler(self.box.shape, self.grid.box.shape)
        self._fill = np.array(card.mean if card else [0.5], np.float32)[:, None] * WHITE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.imagery.close()

    @property
    def scale(self) -> float:
        """Input pixels to a model pixel, along a side."""
        return math.sqrt(math.prod(self.grid.box.shape) / math.prod(self.box.shape))

    def read(self, box: Box) -> Patch:
        """The pixels of a box of the model's grid."""
        if self._to_model.identity:
            return Patch(box, *self.imagery.read(box))
        pixels = np.empty((len(self.imagery.bands.names), *box.shape), np.float32)
        valid = np.empty(box.shape, bool)
        side = max(8, min(PIECE, round(PIECE / self.scale)))
        for piece in box.split(side, side):
            part = piece.within(box)
            pixels[:, *part], valid[part] = self._resampled(piece)
        return Patch(box, pixels, None if valid.all() else valid)

    def _resampled(self, box: Box) -> tuple[NDArray[np.float32] | float, Mask | bool]:
        held = self._to_model.needs(box)
        raw, valid = self.imagery.read(held)
        if valid is not None and not valid.any():
            return 0.0, False
        values = raw.astype(np.float32, copy=False)
        seen: Mask | bool = True
        if valid is not None:
            values[:, ~valid] = self._fill
            cover = torch.from_numpy(valid[None]).float()
            smooth = Resampler(self._to_model.source, self._to_model.target)
            seen = smooth.apply(cover, held, box)[0].numpy() > 0
        resampled = self._to_model.apply(torch.from_numpy(values), held, box)
        return resampled.clamp_(0, WHITE).numpy(), seen


def _sizes(grid: Grid) -> tuple[float, float]:
    return (grid.pixel_size, grid.pixel_size) if grid.pixel_size else grid.ground_size


def _check_size(source: Source, grid: Grid, target: float | None, training: bool) -> None:
    """Refuse a raster that cannot be seen in pixels of `target` metres."""
    size = float(np.max(_sizes(grid)))
    if target is None or (training and math.isnan(size) and grid.crs is None):
        return
    if not size > 0:
        raise InputError(_unknown_size(source, grid))
    remedy = "If the file is wrong about its size, give --pixel-size or --crs."
    if size > MAX_COARSENESS * target * (1 + SAME_SIZE):
        raise InputError(
            f"{source.name} has pixels of {size:.3g} m; the model works at {target:g} m and needs"
            f" {MAX_COARSENESS * target:g} m or finer. Use finer imagery, or a model trained on"
            f" such pixels. {remedy}"
        )
    if size < target / MAX_FINENESS:
        raise InputError(
            f"{source.name} has pixels of {size:.2g} m, more than {MAX_FINENESS} times finer than"
            f" the model's {target:g} m. {remedy}"
        )


def _model_shape(grid: Grid, target: float | None) -> tuple[int, int]:
    """The raster's height and width in pixels of `target` metres."""
    sizes = _sizes(grid)
    if target is None or math.isnan(sum(sizes)):
        return grid.box.shape
    height, width = (
        side if abs(size / target - 1) <= SAME_SIZE else max(1, round(side * size / target))
        for side, size in zip(grid.box.shape, sizes, strict=True)
    )
    if (height, width) != grid.box.shape:
        log.info("Resampling pixels of %.3g by %.3g m to the model's %g m.", *sizes[::-1], target)
    return height, width


def _unknown_size(source: Source, grid: Grid) -> str:
    dataset = source.dataset
    if grid.crs is not None:
        return (
            f"The coordinates of {source.name} are not on the Earth in its CRS. Give the right"
            " one with --crs."
        )
    if dataset.gcps[0] or dataset.rpcs:
        return (
            f"{source.name} is georeferenced by control points only. Warp it to a map grid first"
            " (gdalwarp, or Raster > Projections > Warp in QGIS)."
        )
    if dataset.transform.is_identity:
        return (
            f"{source.name} is not georeferenced, so the size of its pixels is unknown. Give it"
            " with --pixel-size, or georeference the file."
        )
    return (
        f"{source.name} has no CRS, so the size of its pixels is unknown. Give the CRS with --crs,"
        " or the size with --pixel-size."
    )
