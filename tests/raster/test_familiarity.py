"""A scene is judged against what its model was trained on."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio

import landtrace
from landtrace.models.appearance import appearances_of
from landtrace.models.card import parse_card
from landtrace.models.open import read_card
from landtrace.raster import scaling
from tests.raster.seeing import seen, town_pixels
from tests.scenes import iou, read, write

TOWN = town_pixels().astype(np.float32)
NIR = np.where(TOWN[1] > TOWN[0] + 10, 1.6 * TOWN[1], TOWN[0])
UNFAMILIAR = {
    "dark": 0.25 * TOWN,
    "hazy": 0.35 * TOWN + 150,
    "very dark": 0.1 * TOWN,
    "grey": np.stack([TOWN.mean(0)] * 3),
    "colour-infrared": np.stack([NIR, TOWN[0], TOWN[1]]),
}


def saved(tmp_path, pixels, **profile):
    return write(tmp_path / "a.tif", pixels.round().clip(0, 255).astype(np.uint8), **profile)


@pytest.fixture(scope="module")
def card():
    """A model that knows the town alone."""
    return replace(
        read_card("msnet"), appearances=appearances_of([(TOWN.transpose(1, 2, 0), None)])
    )


@pytest.mark.parametrize("fault", ["dark", "hazy"])
def test_bad_exposure_is_undone(fault, card, tmp_path):
    path = saved(tmp_path, UNFAMILIAR[fault])
    pixels = seen(path, card)[0]
    assert abs(pixels - TOWN).mean() < 2
    assert np.array_equal(seen(path, card, block=200)[0], pixels)


def test_a_dark_scene_gives_the_clean_map(tmp_path):
    def mapped(pixels):
        path = saved(tmp_path, pixels[:, 128:448, :320])
        return read(landtrace.segment(path, tmp_path / "map.tif", model="msnet").output)

    clean, dark = mapped(TOWN), mapped(UNFAMILIAR["dark"])
    assert min(iou(dark, clean, value) for value in (1, 2)) > 0.8


@pytest.mark.parametrize("stated", [True, False], ids=["by appearances", "by mean"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [("very dark", "too dark"), ("grey", "is grey"), ("colour-infrared", "colour-infrared")],
)
def test_what_cannot_be_corrected_is_refused(fault, message, stated, card, tmp_path):
    card = card if stated else replace(card, appearances=())
    with pytest.raises(landtrace.InputError, match=f"{message}.*--any-imagery"):
        seen(saved(tmp_path, UNFAMILIAR[fault]), card)


def test_the_stretch_that_a_refusal_names_restores_the_scene(card, tmp_path):
    path = saved(tmp_path, UNFAMILIAR["very dark"])
    with pytest.raises(landtrace.InputError, match=r"--value-range 0,2[56]\."):
        seen(path, card)
    assert abs(seen(path, card, value_range="0,26")[0] - TOWN).mean() < 4


@pytest.mark.parametrize("fault", UNFAMILIAR)
def test_a_model_sees_what_it_was_taught_as_it_did_in_training(fault, card, tmp_path):
    path = saved(tmp_path, UNFAMILIAR[fault])
    taught = seen(path, card, training=True)[0]
    assert np.array_equal(taught, read(path, None))
    assert np.array_equal(seen(path, card, any_imagery=True)[0], taught)
    tuned = replace(card, appearances=card.fine_tuned_on([(taught.transpose(1, 2, 0), None)]))
    tuned = parse_card(tuned.to_json())
    assert np.array_equal(seen(path, tuned)[0], taught)
    assert np.array_equal(seen(saved(tmp_path, TOWN), tuned)[0], TOWN)


def test_dark_imagery_of_more_bits_can_be_taught_too(card, tmp_path):
    path = write(tmp_path / "a.tif", (TOWN * 0.25).astype(np.uint16))
    with pytest.raises(landtrace.InputError, match="--value-range"):
        seen(path, card)
    taught = seen(path, card, training=True)[0]
    tuned = replace(card, appearances=card.fine_tuned_on([(taught.transpose(1, 2, 0), None)]))
    assert np.array_equal(seen(path, tuned)[0], taught)


@pytest.mark.parametrize("known", ["grey", "colour-infrared", "dark"])
def test_a_model_that_knows_only_other_imagery_refuses_true_colour(known, card, tmp_path):
    looks = appearances_of([(UNFAMILIAR[known].transpose(1, 2, 0), None)])
    with pytest.raises(landtrace.InputError, match="--any-imagery"):
        seen(saved(tmp_path, TOWN), replace(card, appearances=looks))


@pytest.mark.parametrize(
    ("name", "top", "left"),
    [
        ("water/images/dubai_tile5_005.jpg", 0, 384),  # dark sea with purple noise
        ("water/images/dubai_tile3_004.jpg", 0, 384),  # waves
        ("water/images/dubai_tile5_008.jpg", 768, 768),  # nearly white sand
        ("world/images/usdesert_0.tif", 2560, 1536),
        ("train/images/walferdange.tif", 600, 600),  # dark forest
        ("train/images/pardubice_r2c3.tif", 1536, 0),  # red roofs
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_unusual_ground_is_taken_as_it_is(name, top, left, data, tmp_path):
    with rasterio.open(data / name) as source:
        pixels = source.read(window=((top, top + 256), (left, left + 256)))
    assert np.array_equal(seen(saved(tmp_path, pixels))[0], pixels)


@pytest.mark.parametrize("name", ["nir_untagged.tif", "nir_tagged_as_alpha.tif"])
def test_real_colour_infrared_is_refused(name, data, tmp_path):
    with pytest.raises(landtrace.InputError, match="colour-infrared"):
        seen(saved(tmp_path, read(data / "rasters" / name, [4, 1, 2])))


def named(tmp_path, bands, names):
    path = saved(tmp_path, np.stack(bands), photometric="minisblack")
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = names
    return path


@pytest.mark.parametrize(
    "names",
    [
        ("NIR-842", "Blue-475", "Green-560", "Red edge-717", "Red-668"),
        ("near_infrared", "Band 2 (Blue)", "green_band", "RedEdge", "RED"),
        ("N", "B", "G", "RE", "R"),
        ("842 nm", "475 nm", "560 nm", "717 nm", "668 nm"),
        ("coastal_blue", "blue", "green", "green_i", "red"),
    ],
)
def test_bands_are_found_by_the_names_that_cameras_give_them(names, tmp_path):
    path = named(tmp_path, [NIR, TOWN[2], TOWN[1], NIR, TOWN[0]], names)
    assert np.array_equal(seen(path)[0], TOWN)


@pytest.mark.parametrize(
    ("names", "lacking"),
    [
        (("NIR", "Red", "Green"), "blue"),
        (("Green", "Red", "NIR"), "blue"),
        (("IR", "", ""), "blue"),
    ],
)
def test_a_band_named_as_infrared_is_no_colour(names, lacking, tmp_path):
    path = named(tmp_path, TOWN, names)
    with pytest.raises(landtrace.InputError, match=f"no {lacking};.*--bands"):
        seen(path)
    assert np.array_equal(seen(path, bands="1,2,3")[0], TOWN)
    assert np.array_equal(seen(path, training=True)[0], TOWN)


def test_a_scaling_suits_an_unusual_place_only_if_it_is_close_to_that_place():
    places = [0.05, 0.4, 0.4, 0.45, 0.5]
    suits = {mean: scaling._about_as_bright(mean, places) for mean in (0.03, 0.06, 0.1, 0.2, 0.8)}
    assert suits == {0.03: False, 0.06: True, 0.1: False, 0.2: True, 0.8: True}
