"""One real scene, saved in each of the ways that users bring, must give the clean file's map."""

from functools import cached_property
from itertools import product

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio.warp import Resampling, calculate_default_transform, reproject, transform_bounds

import landtrace
from tests.raster.seeing import seen
from tests.scenes import features, iou, read, write

SIDE = 1200  # in a much smaller window, one doubtful roof decides the IoU
WINDOW = rasterio.windows.Window(700, 500, SIDE, SIDE)  # houses, flats and ponds
RGBA = ["red", "green", "blue", "alpha"]


class Clean:
    def __init__(self, data, folder):
        with rasterio.open(data / "val/images/pardubice_r0c2.tif") as source:
            self.pixels, self.crs = source.read(window=WINDOW), source.crs
            self.transform = source.window_transform(WINDOW)
        self.path = self.save(folder / "clean.tif")

    @cached_property
    def _result(self):
        return self.segment(self.path, self.path.parent)

    @property
    def map(self):
        return self._result[0]

    @property
    def area(self):
        return self._result[1]

    def save(self, path, pixels=None, transform=None, crs=None, **profile):
        pixels = self.pixels if pixels is None else pixels
        return write(path, pixels, transform or self.transform, crs or self.crs, **profile)

    def segment(self, path, folder, **options):
        """The map on the clean file's grid, and the buildings' area."""
        landtrace.segment(
            path, folder / "map.tif", vectors=folder / "map.gpkg", model="msnet", **options
        )
        back = np.full(self.pixels.shape[1:], 255, np.uint8)
        with rasterio.open(folder / "map.tif") as result, rasterio.open(path) as source:
            assert (result.shape, result.crs) == (source.shape, source.crs)
            assert result.transform.almost_equals(source.transform, 1e-9)
            reproject(
                rasterio.band(result, 1), back, dst_transform=self.transform, dst_crs=self.crs
            )
        return back, features(folder / "map.gpkg", "building")[1]["area_m2"].sum()

    def warped(self, path, crs=None, transform=None, shape=None, **profile):
        if transform is None:
            bounds = rasterio.transform.array_bounds(*self.pixels.shape[1:], self.transform)
            transform, width, height = calculate_default_transform(
                self.crs, crs, SIDE, SIDE, *bounds
            )
            shape = (height, width)
        pixels = np.zeros((3, *shape), np.uint8)
        grids = {"src_transform": self.transform, "src_crs": self.crs, "dst_transform": transform}
        reproject(
            self.pixels, pixels, dst_crs=crs or self.crs, resampling=Resampling.lanczos, **grids
        )
        return self.save(path, pixels, transform, crs, **profile)

    def scaled(self, path, x, y=None):
        shape = (round(SIDE / (y or x)), round(SIDE / x))
        return self.warped(
            path, None, self.transform * Affine.scale(SIDE / shape[1], SIDE / shape[0]), shape
        )

    def framed(self, path, value, dtype=np.uint8, gain=1, **profile):
        pixels = np.pad(
            self.pixels.astype(dtype) * gain, ((0, 0), (70, 90), (130, 40)), constant_values=value
        )
        return self.save(path, pixels, self.transform * Affine.translation(-130, -70), **profile)

    def with_band(self, path, band, colours=RGBA):
        return self.save(
            path, np.concatenate([self.pixels, band[None].astype(np.uint8)]), colours=colours
        )

    def depth(self, path, white, dtype=np.uint16, **profile):
        values = self.pixels * (white / 255)
        return self.save(
            path, (values if dtype == np.float32 else values.round()).astype(dtype), **profile
        )

    def copied(self, path, driver, **options):
        rasterio.shutil.copy(self.path, path, driver=driver, **options)
        return path

    def paletted(self, path):
        image = Image.fromarray(self.pixels.transpose(1, 2, 0)).quantize(256, kmeans=2)
        self.save(path, np.array(image), photometric="palette")
        with rasterio.open(path, "r+") as raster:
            raster.write_colormap(
                1, dict(enumerate(map(tuple, np.reshape(image.getpalette(), (-1, 3)))))
            )
        return path

    def in_square_degrees(self, path):
        bounds = rasterio.transform.array_bounds(SIDE, SIDE, self.transform)
        west, south, east, north = transform_bounds(self.crs, "EPSG:4326", *bounds)
        shape = (int((north - south) / 4.5e-6), int((east - west) / 4.5e-6))
        return self.warped(
            path, "EPSG:4326", Affine(4.5e-6, 0, west, 0, -4.5e-6, north), shape, nodata=0
        )

    def rotated(self, path):
        turn = Affine.translation(600, 600) * Affine.rotation(20) * Affine.translation(-780, -780)
        return self.warped(path, None, self.transform * turn, (1560, 1560), nodata=0)


def feathered():
    edge = np.minimum(np.arange(SIDE) + 1, SIDE - np.arange(SIDE))
    return (np.minimum.outer(edge, edge) * 255 / 60).clip(1, 255)


FEET = "+proj=utm +zone=33 +datum=WGS84 +units=us-ft"
SAME_PIXELS = {
    "11 bits": lambda c, p: c.depth(p, 2047),
    "12 bits": lambda c, p: c.depth(p, 4095),
    "12 bits, tagged": lambda c, p: c.depth(p, 4095, nbits=12),
    "16 bits": lambda c, p: c.depth(p, 65535),
    "8 bits in 16": lambda c, p: c.depth(p, 255),
    "reflectance": lambda c, p: c.depth(p, 10_000),
    "floats to 1": lambda c, p: c.depth(p, 1, np.float32),
    "floats to 255": lambda c, p: c.depth(p, 255, np.float32),
    "BGR": lambda c, p: c.save(
        p, c.pixels[::-1], colours=["blue", "green", "red"], photometric="minisblack"
    ),
    "extra band": lambda c, p: c.with_band(p, c.pixels[1] // 2, [*RGBA[:3], "undefined"]),
    "infrared as alpha": lambda c, p: c.with_band(p, c.pixels[1]),
    "infrared 0 over water": lambda c, p: c.with_band(p, c.pixels[1] * (c.map != 2)),
    "feathered alpha": lambda c, p: c.with_band(p, feathered()),
    "south up": lambda c, p: c.save(
        p, c.pixels[:, ::-1], c.transform * Affine(1, 0, 0, 0, -1, SIDE)
    ),
    "quarter turn": lambda c, p: c.save(
        p, np.rot90(c.pixels, 1, (1, 2)), c.transform * Affine(0, -1, SIDE, 1, 0, 0)
    ),
    "feet": lambda c, p: c.save(p, None, Affine.scale(3937 / 1200) * c.transform, FEET),
    "tiled": lambda c, p: c.copied(p, "COG"),
    "VRT": lambda c, p: c.copied(p.with_suffix(".vrt"), "VRT"),
    "JPEG 2000": lambda c, p: c.copied(
        p.with_suffix(".jp2"), "JP2OpenJPEG", reversible=True, quality=100
    ),
    "PNG": lambda c, p: c.copied(p.with_suffix(".png"), "PNG", worldfile=True),
    "GeoPackage": lambda c, p: c.copied(p.with_suffix(".gpkg"), "GPKG", tile_format="PNG"),
}
OTHER_PIXELS = {
    "0.1 m": lambda c, p: c.scaled(p, 0.2),
    "0.3 m": lambda c, p: c.scaled(p, 0.6),
    "oblong pixels": lambda c, p: c.scaled(p, 0.5, 1),
    "degrees": lambda c, p: c.in_square_degrees(p),
    "Web Mercator": lambda c, p: c.warped(p, "EPSG:3857", nodata=0),
    "rotated": lambda c, p: c.rotated(p),
    "palette": lambda c, p: c.paletted(p),
    "JPEG": lambda c, p: c.copied(p.with_suffix(".jpg"), "JPEG", worldfile=True, quality=90),
    "nodata frame": lambda c, p: c.framed(p, 0, nodata=0),
    "NaN frame": lambda c, p: c.framed(p, np.nan, np.float32),
    "-9999 frame": lambda c, p: c.framed(p, -9999, np.int16, nodata=-9999),
    "black collar": lambda c, p: c.framed(p, 0),
    "white collar": lambda c, p: c.framed(p, 255),
    "white collar, 12 bits": lambda c, p: c.framed(p, 65535, np.uint16, 16),
    "JPEG collar": lambda c, p: c.framed(
        p, 0, compress="jpeg", photometric="ycbcr", tiled=True, jpeg_quality=90
    ),
}


@pytest.fixture(scope="module")
def clean(data, tmp_path_factory):
    return Clean(data, tmp_path_factory.mktemp("clean"))


@pytest.mark.parametrize(
    "disguise", [d for d in SAME_PIXELS if d not in ("south up", "quarter turn")]
)
def test_a_scene_with_the_same_pixels_is_seen_as_the_clean_one(disguise, clean, tmp_path):
    pixels, valid = seen(SAME_PIXELS[disguise](clean, tmp_path / "disguised.tif"))
    assert valid.all()
    assert abs(pixels.astype(float) - clean.pixels).max() < 0.2


QUICK = [("quarter turn", None), ("degrees", None)]
CASES = [
    pytest.param(*case, marks=[] if case in QUICK else [pytest.mark.slow])
    for case in product(SAME_PIXELS | OTHER_PIXELS, [None, 300])
]


@pytest.mark.parametrize(("disguise", "block_size"), CASES)
def test_a_disguised_scene_gives_the_clean_map(disguise, block_size, clean, tmp_path):
    path = (SAME_PIXELS | OTHER_PIXELS)[disguise](clean, tmp_path / "disguised.tif")
    found, area = clean.segment(path, tmp_path, block_size=block_size)
    assert (found == clean.map).mean() >= (0.998 if disguise in SAME_PIXELS else 0.97)
    assert min(iou(found, clean.map, value) for value in (1, 2)) >= 0.85
    assert area == pytest.approx(clean.area, rel=0.08)
    if "collar" in disguise or "frame" in disguise:
        outside = np.pad(np.zeros((SIDE, SIDE), bool), ((70, 90), (130, 40)), constant_values=True)
        assert (read(tmp_path / "map.tif")[outside] == 255).mean() >= 0.999
