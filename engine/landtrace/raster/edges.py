"""Telling fill from flat ground by its edge.

Fill was cut into the imagery, so its edge is a step. Clipped roofs and snow, black shadows and
calm water came through a lens, and fade into what is around them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]

NOISE = 24
"""How far lossy compression makes fill stray along its edge, from 0 to 255."""
RINGING = 16
"""How many pixels that ringing reaches."""
REACH = 2 * RINGING
"""The context that `flat_area` needs around its core."""
LEAST_STEP = 12
STEP_SHARE = 0.75
STRAIGHT = 0.6
"""How many pixels a straight edge strays from its line, as a root mean square."""


@dataclass(frozen=True)
class FlatArea:
    """The `pixels` of one colour, the valid ones that are its `border`, and how sharp that is.

    `sharpness` is the share of the whole rise to its surroundings that the edge makes at once.
    """

    pixels: Mask
    border: Mask
    sharpness: float

    @property
    def cut(self) -> bool:
        return self.sharpness >= STEP_SHARE

    @property
    def straight(self) -> bool:
        points = np.nonzero(self.border)
        return len(points[0]) >= REACH and np.linalg.eigvalsh(np.cov(points))[0] < STRAIGHT**2


def distance_from(colour: Any, pixels: NDArray[Any], span: float) -> Floats:
    """The largest difference in any band of `pixels` (bands, H, W), where `span` counts as 255."""
    distance = np.zeros(pixels.shape[1:], np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for band, value in zip(pixels, np.broadcast_to(colour, len(pixels)), strict=True):
            np.fmax(distance, abs(band.astype(np.float32) - np.float32(value)), out=distance)
        distance *= 255 / span
    return distance.clip(max=255, out=distance)


def flat_area(distance: Floats, core: Mask, valid: Mask | None, blur: int = 0) -> FlatArea:
    """The area that `core` is part of, given each pixel's `distance` from its colour.

    A step may be spread over `blur` more pixels, as resampling does.
    """
    from scipy import ndimage

    shown = np.ones_like(core) if valid is None else valid
    exact = _judged(_joined(core | (distance == 0), core), distance, shown, blur)
    if exact.cut or not exact.border.any():
        return exact
    ringing = ndimage.maximum_filter(exact.pixels, 2 * RINGING + 1)
    beyond = ndimage.maximum_filter(exact.pixels, 2 * REACH + 1) & ~ringing & shown
    beyond &= distance > 3  # not more of the fill, behind a seam
    contrast = np.median(distance[beyond]) if beyond.any() else 0
    if contrast < LEAST_STEP:
        return exact
    # Ringing grows with the step, so beside dark water a black fill has little of it.
    near = ringing & (distance <= min(NOISE, contrast / 3))
    near |= ndimage.minimum_filter(ndimage.maximum_filter(near, 3), 3)
    return _judged(_joined(near, core), distance, shown, blur)


def _joined(pixels: Mask, core: Mask) -> Mask:
    """The connected parts of `pixels` that hold some of `core`."""
    from scipy import ndimage

    labels, count = ndimage.label(pixels)
    wanted = np.zeros(count + 1, bool)
    wanted[labels[core]] = True
    joined: Mask = wanted[labels]
    return joined


def _judged(pixels: Mask, distance: Floats, valid: Mask, blur: int) -> FlatArea:
    rings = []
    grown = pixels
    for _ in range(3 + 2 * blur):
        inner, grown = grown, dilated(grown)
        rings.append(grown & ~inner & valid)
    if not all(ring.any() for ring in rings):
        return FlatArea(pixels, rings[0], 0.0)
    inside, first, last = (
        float(np.median(distance[ring]))
        for ring in (pixels & dilated(rings[0]), rings[blur], rings[-1])
    )
    step = first - inside
    return FlatArea(pixels, rings[0], step / max(step, last) if step >= LEAST_STEP else 0.0)


def dilated(mask: Mask, steps: int = 1) -> Mask:
    """Grown by so many steps across or down, far quicker than SciPy does it."""
    for _ in range(steps):
        inner, mask = mask, mask.copy()
        mask[1:] |= inner[:-1]
        mask[:-1] |= inner[1:]
        mask[:, 1:] |= inner[:, :-1]
        mask[:, :-1] |= inner[:, 1:]
    return mask
