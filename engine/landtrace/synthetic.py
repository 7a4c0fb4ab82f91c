"""A synthetic town with known truth, for the demo, tests and benchmarks.

It is made of square cells, each drawn from its own seed, so any part of a town of any size can
be drawn alone. Lengths are in pixels of 0.5 m.
"""

import math
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from numpy.typing import NDArray

from landtrace.raster.grid import Box

CELL = 256
PIXEL_SIZE = 0.5
CRS = "EPSG:32633"
TRANSFORM = Affine(PIXEL_SIZE, 0, 500_000, 0, -PIXEL_SIZE, 5_540_000)
BUILDING, WATER = 1, 2
RIVER_PERIOD = 6 * CELL
PITCHED_ROOFS = ((172, 92, 70), (150, 78, 62), (192, 118, 88), (104, 100, 104), (126, 96, 84))
FLAT_ROOFS = ((196, 196, 192), (160, 164, 168), (214, 210, 200))
FIELDS = ((150, 140, 96), (104, 128, 76), (136, 112, 86), (118, 138, 84))

Floats = NDArray[np.float32]


def draw_town(box: Box, seed: int = 0) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The town's RGB pixels (3, H, W) and true classes (H, W) in `box`."""
    pixels, truth = np.empty((3, *box.shape), np.uint8), np.empty(box.shape, np.uint8)
    aligned = Box(box.top // CELL * CELL, box.left // CELL * CELL, box.bottom, box.right)
    for part in aligned.split(CELL, CELL):
        cell = _Cell(part.top, part.left, seed)
        shown = part.clipped(box)
        pixels[:, *shown.within(box)] = cell.photo()[:, *shown.within(part)]
        truth[shown.within(box)] = cell.truth[shown.within(part)]
    return pixels, truth


def write_town(
    image: Path, truth: Path | None = None, shape: tuple[int, int] = (1280, 1536), seed: int = 0
) -> None:
    """Write a town of this height and width as a GeoTIFF, and its true classes as another."""
    profile = {
        "driver": "GTiff",
        "height": shape[0],
        "width": shape[1],
        "dtype": "uint8",
        "crs": CRS,
        "transform": TRANSFORM,
        "tiled": True,
        "compress": "deflate",
        "zlevel": 1,
        "bigtiff": "if_safer",
    }
    labels = truth or "/vsimem/landtrace-unwanted-truth.tif"
    with (
        rasterio.open(image, "w", count=3, predictor=2, **profile) as photo,
        rasterio.open(labels, "w", count=1, **profile) as classes,
    ):
        photo.update_tags(TIFFTAG_IMAGEDESCRIPTION="A synthetic town drawn by Landtrace")
        for box in Box(0, 0, *shape).split(4 * CELL, 4 * CELL):
            pixels, labelled = draw_town(box, seed)
            photo.write(pixels, window=box.window)
            classes.write(labelled, 1, window=box.window)


class _Cell:
    """One street block, with the roads around it and any part of the river."""

    def __init__(self, top: int, left: int, seed: int) -> None:
        self.random = np.random.default_rng([seed, top // CELL, left // CELL])
        self.y, self.x = np.mgrid[:CELL, :CELL].astype(np.float32) + np.float32(0.5)
        self.truth = np.zeros((CELL, CELL), np.uint8)
        self.colour = np.empty((CELL, CELL, 3), np.float32)
        self.taken = np.zeros((CELL, CELL), bool)
        uses = ["houses", "works", "wood", "field"]
        use = uses[self.random.choice(len(uses), p=[0.6, 0.14, 0.12, 0.14])]
        self._ground(use)
        self._river_and_roads(top, left, seed)
        if use == "houses":
            self._houses()
        elif use == "works":
            self._works()
        for _ in range({"houses": 90, "works": 16, "wood": 420, "field": 8}[use]):
            self._tree()

    def photo(self) -> NDArray[np.uint8]:
        """The cell as a camera would see it: a little soft, a little noisy."""
        padded = np.pad(self.colour, ((1, 1), (1, 1), (0, 0)), mode="edge")
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        grain = self.random.standard_normal((CELL, CELL, 1), np.float32) * 2
        soft = 0.6 * self.colour + 0.1 * around + grain
        return np.asarray(soft.clip(1, 254), np.uint8).transpose(2, 0, 1)

    def _mottle(self, size: int) -> Floats:
        """Smooth noise of about unit strength, with blotches of this size."""
        knots = CELL // size + 1
        weights = np.maximum(0, 1 - np.abs(self.x[0, :, None] / size - np.arange(knots)))
        noise = weights @ self.random.standard_normal((knots, knots)) @ weights.T
        return np.asarray(noise, np.float32)

    def _ground(self, use: str) -> None:
        texture = 6 * self._mottle(32) + 4 * self._mottle(8) + 4 * self._mottle(2)
        base = (96, 120, 74)
        if use == "field":
            base = FIELDS[self.random.integers(len(FIELDS))]
            texture = 0.6 * texture + 4 * np.sin(self.x * self.random.uniform(0.8, 1.6))
        self.colour[:] = np.array(base, np.float32) + texture[..., None]
        if use == "works":
            self.colour[18:-18, 18:-18] = (142, 140, 134) + 0.5 * texture[18:-18, 18:-18, None]

    def _river_and_roads(self, top: int, left: int, seed: int) -> None:
        x = self.x[:1].astype(np.float64) + left
        phase = 1.7 * seed
        middle = 2.5 * CELL + 46 * np.sin(x / 170 + phase) + 16 * np.sin(x / 61 + 2 * phase)
        half_width = 34 + 8 * np.sin(x / 97 + phase)
        bank = np.abs(self.y + top % RIVER_PERIOD - middle) - half_width
        self.colour[bank < 4] = (72, 92, 60)
        water = bank < 0
        self.colour[water] = (48, 72, 76) + 1.2 * self._mottle(32)[water, None]
        from_x, from_y = np.minimum(self.x, CELL - self.x), np.minimum(self.y, CELL - self.y)
        bridged = np.abs((x + CELL) % (3 * CELL) - 1.5 * CELL) > CELL
        from_road = np.minimum(np.where(bridged | (bank > 14), from_x, CELL), from_y)
        self.colour[from_road < 9] = (166, 162, 154)
        asphalt = from_road < 6
        self.colour[asphalt] = (118, 118, 120) + 2 * self._mottle(16)[asphalt, None]
        self.truth[water & (from_road >= 9)] = WATER
        self.taken |= (bank < 5) | (from_road < 10)

    def _houses(self) -> None:
        uniform = self.random.uniform
        for row in (32, 96, 160, 224):
            slant = uniform(-0.25, 0.25)
            for col in range(34, CELL - 20, 47):
                if uniform() < 0.85:
                    turn = slant + math.pi / 2 * (uniform() < 0.3)
                    size = (uniform(11, 17), uniform(8, 11))
                    centre = (row + uniform(-4, 4), col + uniform(-3, 3))
                    self._building(centre, size, turn, pitched=True, wing=uniform() < 0.35)

    def _works(self) -> None:
        uniform = self.random.uniform
        for centre in ((74, 74), (74, 182), (182, 74), (182, 182)):
            size = (uniform(26, 42), uniform(16, 32))
            self._building(centre, size, uniform(-0.12, 0.12), pitched=False, wing=False)

    def _around(self, centre: tuple[float, float], reach: float) -> tuple[slice, slice]:
        rows, cols = (slice(max(0, int(c - reach)), int(c + reach) + 1) for c in centre)
        return rows, cols

    def _building(
        self,
        centre: tuple[float, float],
        half: tuple[float, float],
        turn: float,
        *,
        pitched: bool,
        wing: bool,
    ) -> None:
        near = self._around(centre, math.hypot(*half) + 20)
        cos, sin = math.cos(turn), math.sin(turn)

        def outline(shift: float) -> tuple[Floats, Floats, NDArray[np.bool_], NDArray[np.bool_]]:
            dy, dx = self.y[near] - centre[0] + shift, self.x[near] - centre[1] + 0.7 * shift
            along, across = dx * cos + dy * sin, dy * cos - dx * sin
            main = (np.abs(along) < half[0]) & (np.abs(across) < half[1])
            annex = wing & (np.abs(along - half[0] + 7) < 7) & (across > 0) & (across < half[1] + 9)
            return along, across, main, annex & ~main

        along, across, main, annex = outline(0)
        roof = main | annex
        if (roof & self.taken[near]).any():
            return
        length = self.random.uniform(4, 8)
        shadow = np.any([outline(length * part)[2:] for part in (0.33, 0.67, 1)], axis=(0, 1))
        self.colour[near][shadow] *= (0.42, 0.46, 0.56)
        if pitched:
            facing = np.where(
                annex, np.sign(along - half[0] + 7) * cos, np.sign(across) * (cos - sin)
            )
            light = 1 + 0.16 * facing + 0.02 * np.sin(2.2 * across)
        else:
            rim = np.minimum(half[0] - np.abs(along), half[1] - np.abs(across)) < 1.5
            skylights = (along % 14 < 3) & (np.abs(across) % 16 > 10)
            light = 1 + 0.1 * rim - 0.22 * skylights + 0.015 * np.sin(1.3 * along)
        roofs = PITCHED_ROOFS if pitched else FLAT_ROOFS
        tint = roofs[self.random.integers(len(roofs))] + self.random.normal(0, 4, 3)
        self.colour[near][roof] = light[roof, None] * tint
        self.truth[near][roof] = BUILDING
        self.taken[near] |= roof

    def _tree(self) -> None:
        y, x, radius, shade = self.random.uniform((14, 14, 4, 0.8), (CELL - 10, CELL - 10, 9, 1.2))
        near = self._around((y, x), 1.8 * radius)
        dy, dx = (self.y[near] - y) / radius, (self.x[near] - x) / radius
        leaves = self.random.standard_normal(dy.shape)
        crown = np.hypot(dy, dx) < 1 + 0.1 * leaves
        if (crown & self.taken[near]).any():
            return
        shadow = (np.hypot(dy + 0.6, dx + 0.4) < 1) & (self.truth[near] == 0)
        self.colour[near][shadow] = np.minimum(self.colour[near][shadow], (40, 54, 44))
        light = shade * (1 + 0.22 * (dy + dx) + 0.12 * leaves)
        self.colour[near][crown] = light[crown, None] * (62, 90, 52)
