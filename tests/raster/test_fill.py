"""Flat fill is nodata, and flat ground is not."""

import numpy as np
import pytest
from scipy import ndimage

from tests.raster.seeing import seen, town_pixels
from tests.scenes import blobs, painted, write

JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}
ROWS, COLS = np.indices((512, 512))
PLACES = {
    "hole": (abs(ROWS - 250) < 100) & (abs(COLS - 245) < 90),
    "round hole": np.hypot(ROWS - 200, COLS - 300) < 90,
    "notch": (ROWS < 120) & (abs(COLS - 265) < 65),
    "collar": COLS > 350 + ROWS / 9,
}
COLOURS = {"white": 255, "black": 0, "magenta": (255, 0, 255), "grey": 128, "green": (0, 128, 0)}


def filled(pixels, where, colour):
    pixels[:, where] = np.reshape(colour, (-1, 1))
    return pixels


def photographed(where, colour):
    """The town with an even area that came through a lens."""
    share = ndimage.gaussian_filter(where.astype(float), 1.0)
    return (share * np.reshape(colour, (-1, 1, 1)) + (1 - share) * town_pixels()).round()


@pytest.mark.parametrize("colour", COLOURS)
@pytest.mark.parametrize("place", PLACES)
def test_fill_of_any_colour_is_nodata(place, colour, tmp_path):
    path = write(tmp_path / "a.tif", filled(town_pixels(), PLACES[place], COLOURS[colour]))
    assert np.array_equal(seen(path)[1], ~PLACES[place])


@pytest.mark.parametrize("quality", [75, 90])
@pytest.mark.parametrize("colour", COLOURS)
def test_fill_with_jpeg_noise_is_nodata(colour, quality, tmp_path):
    hole = PLACES["round hole"]
    pixels = filled(town_pixels(), hole, COLOURS[colour])
    path = write(tmp_path / "a.tif", pixels, jpeg_quality=quality, **JPEG)
    valid = seen(path)[1]
    assert not valid[ndimage.binary_erosion(hole, iterations=16)].any()
    assert valid[hole].mean() < 0.03
    assert valid[~ndimage.binary_dilation(hole, iterations=3)].mean() > 0.995
    assert valid[~ndimage.maximum_filter(hole, 41)].all()  # a grey road may touch grey fill


@pytest.mark.parametrize("quality", [30, 50, 75])
@pytest.mark.parametrize("colour", [0, 255, (30, 45, 50), (200, 190, 160)], ids=str)
@pytest.mark.parametrize("place", ["hole", "round hole"])
def test_fill_is_nodata_under_heavy_compression_and_in_dull_colours(
    place, colour, quality, tmp_path
):
    hole = PLACES[place]
    pixels = filled(town_pixels(), hole, colour)
    valid = seen(write(tmp_path / "a.tif", pixels, jpeg_quality=quality, **JPEG))[1]
    assert valid[hole].mean() < 0.05
    assert valid[~ndimage.maximum_filter(hole, 65)].all()


def test_fill_in_a_colour_that_water_could_have_is_nodata_too(tmp_path):
    path = write(tmp_path / "a.tif", filled(town_pixels(), PLACES["round hole"], (30, 45, 50)))
    assert np.array_equal(seen(path)[1], ~PLACES["round hole"])


def test_nodata_none_keeps_fill(tmp_path):
    path = write(tmp_path / "a.tif", filled(town_pixels(), PLACES["hole"], 255))
    assert seen(path, nodata="none")[1].all()


def test_fill_is_the_same_in_any_blocks_and_far_from_its_edge(tmp_path):
    where = np.zeros((3072, 3072), bool)
    where[700:2400, 690:2500] = True
    path = write(tmp_path / "a.tif", filled(town_pixels(6), where, 128), tiled=True)
    assert np.array_equal(seen(path, block=700)[1], ~where)


SHORE = 330 + 40 * np.sin(ROWS / 17) + 12 * np.sin(ROWS / 5) < COLS
GROUND = {
    "clipped roof": (PLACES["hole"], 255),
    "black shadow": (PLACES["notch"], 0),
    "calm pond": (PLACES["round hole"], (30, 45, 50)),
    "snow at the edge": (SHORE, 255),
    "black water at the edge": (SHORE, 0),
}


@pytest.mark.parametrize(
    "profile", [{}, JPEG, JPEG | {"jpeg_quality": 40}], ids=["lossless", "jpeg", "heavy jpeg"]
)
@pytest.mark.parametrize("ground", GROUND)
def test_even_ground_is_imagery(ground, profile, tmp_path):
    pixels = photographed(*GROUND[ground]).astype(np.uint8)
    assert seen(write(tmp_path / "a.tif", pixels, **profile))[1].all()


def test_real_halls_that_are_clipped_to_white_are_imagery(data, tmp_path):
    pixels, valid = seen(data / "world" / "images" / "cologne_0.tif")
    bright = (1.7 * pixels).clip(max=255).astype(np.uint8)
    white = bright.min(0) == 255
    shown = seen(write(tmp_path / "a.tif", bright, **JPEG), any_imagery=True)[1]
    assert white.mean() > 0.1
    assert shown[white & valid].mean() > 0.999


def test_real_dull_fill_off_a_coast_is_nodata(data):
    pixels, valid = seen(data / "world" / "images" / "uscoast_0.tif")
    fill = (pixels.transpose(1, 2, 0) == (31, 36, 30)).all(axis=2)
    assert fill.sum() > 500_000 and valid[fill].mean() < 0.02


def test_the_flat_colours_of_a_drawing_are_imagery(tmp_path):
    assert seen(write(tmp_path / "a.tif", painted(blobs((900, 900), size=150))))[1].all()


@pytest.mark.parametrize(
    ("value", "dtype", "gain"),
    [(-9999, "int16", 1), (-32768, "int16", 16), (-3.4e38, "float32", 1), (9999, "int16", 1)],
)
def test_an_untagged_nodata_value_spoils_neither_the_scaling_nor_the_map(
    value, dtype, gain, tmp_path
):
    border = (COLS >= 480) | (ROWS < 2)
    values = filled(town_pixels().astype(dtype) * gain, border, value)
    pixels, valid = seen(write(tmp_path / "a.tif", values))
    assert np.array_equal(valid, ~border)
    assert abs(pixels - town_pixels())[:, valid].max() < 1.5


@pytest.mark.parametrize(
    ("name", "share"), [("cologne_0", 0.013), ("mercedbuilt_4", 0.01), ("tallinn_0", 0)]
)
def test_real_gaps_are_nodata_and_real_sea_and_roofs_are_not(name, share, data):
    pixels, valid = seen(data / "world" / "images" / f"{name}.tif")
    assert 1 - valid.mean() == pytest.approx(share, abs=0.001)
    assert (pixels[:, ~valid] > 40).sum() <= 0.002 * pixels[:, ~valid].size
