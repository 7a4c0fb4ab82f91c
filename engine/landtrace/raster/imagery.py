"""A raster's imagery on its own grid: the right bands, one scaling, and what is nodata."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import MaskFlags

from landtrace.errors import InputError
from landtrace.models.card import WHITE
from landtrace.options import ReadOptions
from landtrace.raster.bands import choose_bands
from landtrace.raster.classmap import MADE_BY
from landtrace.raster.collar import HALO, Collar, Mask, find_collars
from landtrace.raster.grid import Box
from landtrace.raster.sample import Sample, View
from landtrace.raster.scaling import value_range
from landtrace.raster.source import Source


class Imagery:
    """Decides once what a file's values mean, then reads any box that way.

    `bands` are the model's; a model yet to be trained has none. Call `calibrate` before reading.
    """

    def __init__(self, source: Source, options: ReadOptions, bands: Sequence[str] | None) -> None:
        self.source, self._options = source, options
        dataset, self._sample = source.dataset, Sample(source)
        self._whole = Box(0, 0, *dataset.shape)
        if len(set(dataset.dtypes)) > 1 or "complex" in dataset.dtypes[0]:
            raise InputError(
                f"{source.name} has bands of type"
                f" {', '.join(sorted(set(dataset.dtypes)))}; expected"
                " real numbers of one type. Convert it with gdal_translate -ot."
            )
        if MADE_BY in dataset.tags():
            raise InputError(
                f"{source.name} is a map that Landtrace made. Give the imagery instead."
            )
        self.bands = choose_bands(source, self._sample, bands, options.bands)
        first = self.bands.indexes[0]
        self.eight_bit = self.bands.palette or dataset.dtypes[0] == "uint8"
        self._floating = dataset.dtypes[0].startswith("float")
        self._has_mask = dataset.mask_flag_enums[first - 1] in ([MaskFlags.per_dataset], [])
        self._palette = self._read_palette(options) if self.bands.palette else None
        self._nodata = None if self.bands.palette else self._nodata_value(options)
        self._collars: list[Collar] = []
        self._range = (0.0, float(WHITE))

    def calibrate(self, value_range: tuple[float, float]) -> Self:
        """Set the values of black and white, and look for a collar."""
        self._range = value_range
        if self._options.nodata != "none":
            self._collars = find_collars(self._read_views, self._sample.coarse, *value_range)
        return self

    def close(self) -> None:
        self.source.close()

    def read(self, box: Box) -> tuple[NDArray[Any], Mask | None]:
        """Pixels (bands, H, W) from 0 to `WHITE`, and which are valid (None: all of them).

        They are uint8 where that loses nothing, else float32.
        """
        pixels, valid = self._read_valid(box)
        low, high = self._range
        if pixels.dtype == np.uint8 and (low, high) == (0, WHITE):
            return pixels, valid
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = pixels.astype(np.float32)
            scaled -= low
            scaled *= WHITE / (high - low)
        if self._floating and valid is not None:
            scaled[:, ~valid] = 0
        return scaled.clip(0, WHITE, out=scaled), valid

    def valid(self, box: Box) -> Mask | None:
        """Which pixels hold imagery; None if all do."""
        if self._collars or self._floating or self.bands.palette or self._nodata is not None:
            return self._read_valid(box)[1]
        return _all_of(self._read_masks(box, box.shape))

    def _read_valid(self, box: Box) -> tuple[NDArray[Any], Mask | None]:
        wider = box.grown(HALO if self._collars else 0).clipped(self._whole)
        pixels, shown = self._read_masked(wider, wider.shape)
        masks = [shown, self._has_data(pixels)]
        masks += [~m for c in self._collars if (m := c.covers(pixels, wider)) is not None]
        inner = box.within(wider)
        return pixels[:, *inner], _all_of([mask[inner] for mask in masks if mask is not None])

    def _read_views(self, views: Sequence[View]) -> list[tuple[NDArray[Any], Mask | None]]:
        return self.source.map(lambda view: self._read_masked(*view), views)

    def _read_masked(self, box: Box, shape: tuple[int, int]) -> tuple[NDArray[Any], Mask | None]:
        pixels = self.source.read(self.bands.indexes, box, shape)
        masks = self._read_masks(box, shape)
        if self._palette is not None:
            rgba = self._palette.take(pixels[0], axis=1, mode="clip")
            pixels = rgba[:3]
            masks.append(rgba[3] > 0)
        return pixels, _all_of(masks)

    def _read_masks(self, box: Box, shape: tuple[int, int]) -> list[Mask]:
        masks = []
        if self.bands.alpha:
            masks.append(self.source.read([self.bands.alpha], box, shape)[0] > 0)
        if self._has_mask:
            masks.append(self.source.read_mask(self.bands.indexes[0], box, shape))
        return masks

    def _has_data(self, pixels: NDArray[Any]) -> Mask | None:
        masks = [np.isfinite(pixels).all(axis=0)] if self._floating else []
        if self._nodata is not None:
            differs = pixels != self._nodata
            # 0 in one band alone is a colour; -9999 in one band alone is not.
            is_colour = self._range[0] <= self._nodata <= self._range[1] or self._nodata == 0
            masks.append(differs.any(axis=0) if is_colour else differs.all(axis=0))
        return _all_of(masks)

    def _nodata_value(self, options: ReadOptions) -> float | None:
        if options.nodata == "none":
            return None
        tagged: float | None = self.source.dataset.nodatavals[self.bands.indexes[0] - 1]
        value = tagged if options.nodata is None else options.nodata
        return None if value is None or np.isnan(value) else value

    def _read_palette(self, options: ReadOptions) -> NDArray[np.uint8]:
        """RGBA by index, (4, N), with the nodata index transparent."""
        colours = self.source.dataset.colormap(1)
        palette = np.array([colours[index] for index in range(len(colours))], np.uint8).T.copy()
        if (nodata := self._nodata_value(options)) is not None:
            palette[3, np.arange(len(colours)) == nodata] = 0
        return palette

    def sampled_values(self) -> NDArray[Any]:
        """The sample's valid values, less whatever might be a collar."""
        kept = []
        for view in self._sample.views:
            pixels, shown = self._read_masked(*view)
            extremes = [0] if self._floating else [0, np.iinfo(pixels.dtype).max]
            masks = [shown, self._has_data(pixels), *((pixels != v).any(axis=0) for v in extremes)]
            kept.append(pixels[:, np.all([m for m in masks if m is not None], axis=0)].ravel())
        return np.concatenate(kept)


def common_range(
    files: Sequence[Imagery], options: ReadOptions, mean: Sequence[float] | None
) -> tuple[float, float]:
    """The one range of black to white for these files; `mean` is the model's."""
    first = files[0]
    if options.value_range or first.eight_bit:
        return options.value_range or (0.0, float(WHITE))
    values = np.concatenate([file.sampled_values() for file in files])
    expected = float(np.mean(mean)) if mean else None
    return value_range(first.source, first.bands.indexes[0], values, expected)


def _all_of(masks: Sequence[Mask]) -> Mask | None:
    """Where all masks hold; None if that is everywhere."""
    partial = [mask for mask in masks if not mask.all()]
    return np.logical_and.reduce(partial) if partial else None
