"""A raster's imagery on its own grid: the right bands, one scaling, and what is nodata."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import MaskFlags

from landtrace.errors import InputError
from landtrace.models.appearance import Pixels
from landtrace.models.card import WHITE, Card
from landtrace.options import ReadOptions
from landtrace.raster.bands import choose_bands
from landtrace.raster.classmap import MADE_BY
from landtrace.raster.collar import HALO, Collar, find_collars
from landtrace.raster.edges import Mask
from landtrace.raster.exposure import Exposure, has_seen_infrared
from landtrace.raster.fill import Fill
from landtrace.raster.fill_colours import FillColours, stray_values
from landtrace.raster.grid import Box
from landtrace.raster.sample import Sample, View
from landtrace.raster.source import Source


@dataclass(frozen=True)
class Reading:
    """Whom imagery is read for. A model yet to be trained has no `card`, and maybe no `bands`."""

    options: ReadOptions
    card: Card | None
    bands: Sequence[str] | None
    training: bool

    @property
    def as_it_is(self) -> bool:
        """Whether imagery is taken however unfamiliar it looks."""
        return self.training or self.options.any_imagery or self.card is None


class Imagery:
    """Decides once what a file's values mean, then reads any box that way.

    Call `calibrate` before reading. An `exposure` is applied after the scaling.
    """

    def __init__(self, source: Source, reading: Reading) -> None:
        self.source = source
        self.sample = Sample(source)
        self.exposure: Exposure | None = None
        dataset, options = source.dataset, reading.options
        self._options = options
        self._whole = Box(0, 0, *dataset.shape)
        if len(set(dataset.dtypes)) > 1 or "complex" in dataset.dtypes[0]:
            raise InputError(
                f"{source.name} has bands of type {', '.join(sorted(set(dataset.dtypes)))};"
                " expected real numbers of one type. Convert it with gdal_translate -ot."
            )
        if MADE_BY in dataset.tags():
            raise InputError(
                f"{source.name} is a map that Landtrace made. Give the imagery instead."
            )
        any_bands = reading.as_it_is or bool(
            reading.card and has_seen_infrared(reading.card.familiar)
        )
        self.bands = choose_bands(source, self.sample, reading.bands, options.bands, any_bands)
        first = self.bands.indexes[0]
        self.eight_bit = self.bands.palette or dataset.dtypes[0] == "uint8"
        self._floating = dataset.dtypes[0].startswith("float")
        self._has_mask = dataset.mask_flag_enums[first - 1] in ([MaskFlags.per_dataset], [])
        self._palette = self._read_palette() if self.bands.palette else None
        self._collars: list[Collar] = []
        self._fill: Fill | None = None
        self._range = (0.0, float(WHITE))
        self._nodata = [] if self.bands.palette else self._stated_nodata()
        if not self.eight_bit and options.nodata != "none":
            self._nodata += stray_values(source.name, self.sampled_pixels(extremes=True))

    def calibrate(self, value_range: tuple[float, float]) -> Self:
        """Set the values of black and white, and look for a collar and for fill."""
        self._range = black, white = value_range
        if self._options.nodata != "none":
            self._collars = find_collars(self._read_views, self.sample.coarse, black, white)
            colours = FillColours(self.sampled_pixels, black, white)
            self._fill = Fill(self._read_with_fill, self._whole, colours)
        return self

    def close(self) -> None:
        self.source.close()

    def read(self, box: Box) -> tuple[NDArray[Any], Mask | None]:
        """Pixels (bands, H, W) from 0 to `WHITE`, and which are valid (None: all of them).

        They are uint8 where that loses nothing, else float32.
        """
        pixels, valid = self._read_with_fill(box)
        pixels = self._scaled(pixels, valid, self._range)
        if self.exposure:
            pixels = self.exposure.apply(pixels)
        return pixels, self._less_fill(valid, box)

    def valid(self, box: Box) -> Mask | None:
        """Which pixels hold imagery; None if all do."""
        if self._collars or self._floating or self.bands.palette or self._nodata:
            return self._less_fill(self._read_with_fill(box)[1], box)
        return self._less_fill(_all_of(self._read_masks(box, box.shape)), box)

    def patches(
        self, views: Sequence[View], value_range: tuple[float, float] | None = None
    ) -> list[Pixels]:
        """Views for `appearance_of`: scaled, by default as calibrated, with no `exposure`."""
        patches = []
        for box, shape in views:
            if shape == box.shape:
                pixels, valid = self._read_with_fill(box)
            else:
                pixels, valid = self._read_data(box, shape)
            scaled = self._scaled(pixels, valid, value_range or self._range)
            patches.append((scaled.transpose(1, 2, 0), valid))
        return patches

    def sampled_pixels(self, *, extremes: bool = False) -> NDArray[Any]:
        """The sample's valid pixels (bands, N). Only `extremes` keeps those that may be fill."""
        kept = []
        for view in self.sample.views:
            pixels, valid = self._read_data(*view)
            kept.append(pixels.reshape(len(pixels), -1) if valid is None else pixels[:, valid])
        pixels = np.concatenate(kept, axis=1)
        if not extremes:
            for value in [0] if self._floating else [0, np.iinfo(pixels.dtype).max]:
                pixels = pixels[:, (pixels != value).any(axis=0)]
        return pixels

    @cached_property
    def sampled_values(self) -> NDArray[Any]:
        """A bounded number of the values of `sampled_pixels`, flat."""
        pixels = self.sampled_pixels()
        return pixels[:, :: 1 + pixels.shape[1] // 2**17].flatten()

    def _scaled(
        self, pixels: NDArray[Any], valid: Mask | None, value_range: tuple[float, float]
    ) -> NDArray[Any]:
        low, high = value_range
        if pixels.dtype == np.uint8 and (low, high) == (0, WHITE):
            return pixels
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = pixels.astype(np.float32)
            scaled -= low
            scaled *= WHITE / (high - low)
        if self._floating and valid is not None:
            scaled[:, ~valid] = 0
        return scaled.clip(0, WHITE, out=scaled)

    def _less_fill(self, valid: Mask | None, box: Box) -> Mask | None:
        fill = self._fill.covers(box) if self._fill else None
        return valid if fill is None else _all_of([valid, ~fill])

    def _read_with_fill(self, box: Box) -> tuple[NDArray[Any], Mask | None]:
        """The file's own values, and which are neither nodata nor collar."""
        wider = box.grown(HALO if self._collars else 0).clipped(self._whole)
        pixels, valid = self._read_data(wider, wider.shape)
        masks = [valid]
        masks += [~m for c in self._collars if (m := c.covers(pixels, wider)) is not None]
        inner = box.within(wider)
        return pixels[:, *inner], _all_of([mask[inner] for mask in masks if mask is not None])

    def _read_views(self, views: Sequence[View]) -> list[tuple[NDArray[Any], Mask | None]]:
        return self.source.map(lambda view: self._read_masked(*view), views)

    def _read_data(self, box: Box, shape: tuple[int, int]) -> tuple[NDArray[Any], Mask | None]:
        pixels, shown = self._read_masked(box, shape)
        masks = [shown, np.isfinite(pixels).all(axis=0) if self._floating else None]
        for value in self._nodata:
            differs = pixels != value
            # 0 in one band alone is a colour; -9999 in one band alone is not.
            is_colour = self._range[0] <= value <= self._range[1] or value == 0
            masks.append(differs.any(axis=0) if is_colour else differs.all(axis=0))
        return pixels, _all_of(masks)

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

    def _stated_nodata(self) -> list[float]:
        """The option's nodata value or else the file's, if there is one."""
        if self._options.nodata == "none":
            return []
        tagged: float | None = self.source.dataset.nodatavals[self.bands.indexes[0] - 1]
        value = tagged if self._options.nodata is None else self._options.nodata
        return [] if value is None or np.isnan(value) else [value]

    def _read_palette(self) -> NDArray[np.uint8]:
        """RGBA by index, (4, N), with the nodata index transparent."""
        colours = self.source.dataset.colormap(1)
        palette = np.array([colours[index] for index in range(len(colours))], np.uint8).T.copy()
        palette[3, np.isin(np.arange(len(colours)), self._stated_nodata())] = 0
        return palette


def _all_of(masks: Sequence[Mask | None]) -> Mask | None:
    """Where all masks hold; None if that is everywhere."""
    partial = [mask for mask in masks if mask is not None and not mask.all()]
    return np.logical_and.reduce(partial) if partial else None
