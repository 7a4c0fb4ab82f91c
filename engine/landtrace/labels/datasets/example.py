"""What every data set's reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from landtrace.errors import InputError
from landtrace.options import ReadOptions
from landtrace.raster.grid import Box
from landtrace.raster.mosaic import rasters_in


@dataclass(frozen=True)
class Example:
    """An image with a mask of the same size.

    `splits` gives the boxes in each official split (train, val, test); None is the whole image.
    """

    image: Path
    mask: Path
    splits: Mapping[str, Sequence[Box | None]]


@dataclass(frozen=True)
class DataSet:
    """`names` are the masks' values or colours; the rest says what the files do not."""

    title: str
    examples: list[Example]
    names: Mapping[int, str] | None
    bands: tuple[str, ...] | None = None
    pixel_size: float | None = None
    unscored: tuple[str, ...] = ()
    """Classes that are customarily left out of the means."""
    credits: list[str] = field(default_factory=list)
    unmasked: list[Path] = field(default_factory=list)
    """Images that have no mask, which only a teacher can label."""

    def reading[Reading: ReadOptions](self, options: Reading) -> Reading:
        """The user's options, with what this data set's files leave unsaid."""
        bands = options.bands or tuple(range(1, len(self.bands or ()) + 1)) or None
        return replace(options, bands=bands, pixel_size=options.pixel_size or self.pixel_size)


def masks_of(images: Path, masks: Path) -> dict[Path, Path | None]:
    """Each image of a folder, with the mask of the same stem if there is one."""
    by_stem = {mask.stem.casefold(): mask for mask in rasters_in(masks)}
    found = rasters_in(images)
    if not found:
        raise InputError(f"There are no rasters in {images}.")
    return {image: by_stem.get(image.stem.casefold()) for image in found}


def pairs(images: Path, masks: Path) -> list[tuple[Path, Path]]:
    """Each image of a folder with its mask, which it must have."""
    paired = []
    for image, mask in masks_of(images, masks).items():
        if mask is None:
            raise InputError(f"{image} has no mask of the same name in {masks}.")
        paired.append((image, mask))
    return paired
