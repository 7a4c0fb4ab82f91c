"""The shipped starters on imagery that they were not trained on."""

import numpy as np
import pytest
import rasterio
import shapely

import landtrace
from tests.scenes import features, iou, read, write


@pytest.mark.parametrize(
    "model", ["msnet", "mfpinet", pytest.param("dino", marks=pytest.mark.slow)]
)
def test_starters_map_the_synthetic_town(model, town, tmp_path):
    found = read(landtrace.segment(town[0], tmp_path / "map.tif", model=model).output)
    assert min(iou(found, read(town[1]), value) for value in (1, 2)) >= 0.7


@pytest.mark.parametrize("model", ["msnet", pytest.param("mfpinet", marks=pytest.mark.slow)])
def test_real_imagery_gives_one_map_at_any_block_size_and_precision(model, data, tmp_path):
    image = data / "test/images/pardubice_r1c3.tif"

    def run(name, **options):
        return read(landtrace.segment(image, tmp_path / name, model=model, **options).output)

    fast, truth = (
        run("a.tif", block_size=4096, vectors=tmp_path / "v.gpkg"),
        read(data / "test/masks" / image.name),
    )
    assert iou(fast, truth, 1) >= 0.55
    assert iou(fast, truth, 2) >= 0.60
    for layer in ("building", "water"):
        polygons, _ = features(tmp_path / "v.gpkg", layer)
        assert len(polygons) and shapely.is_valid(polygons).all()
    assert (run("b.tif", block_size=1024) == fast).mean() >= 0.9999
    assert (run("c.tif", precision="fp32") == fast).mean() >= 0.998


@pytest.mark.slow
def test_dinos_fast_path_agrees_with_float32_on_real_imagery(data, tmp_path):
    pixels = read(data / "test/images/pardubice_r1c3.tif", None)[:, 600:1800, 600:1800]
    image = write(tmp_path / "photo.tif", pixels)
    fast, exact = (
        read(landtrace.segment(image, tmp_path / f"{way}.tif", model="dino", precision=way).output)
        for way in ("auto", "fp32")
    )
    assert (exact == 1).mean() > 0.05
    assert (fast == exact).mean() >= 0.998


@pytest.mark.parametrize("model", ["msnet", "mfpinet"])
def test_smooth_sand_is_neither_water_nor_a_building(model, data, tmp_path):
    with rasterio.open(data / "world/images/usdesert_0.tif") as sheet:  # MFPI-Net trained on it
        pixels = sheet.read(window=((1400, 1848), (3600, 4048)))
    image = write(tmp_path / "sand.tif", pixels)
    found = landtrace.segment(image, tmp_path / "map.tif", model=model, pixel_size=1).output
    assert (read(found) != 0).mean() < 0.002


@pytest.mark.parametrize(
    ("name", "window", "wet", "dry"),
    [
        ("uscoast_2", ((0, 300), (3045, 3349)), np.s_[:, :70], np.s_[170:, 215:]),
        ("denmark_2", ((1430, 1900), (0, 448)), np.s_[265:290, 25:55], np.s_[:, 140:]),
    ],
    ids=["choppy sea", "a pond"],
)
def test_the_default_model_finds_water_left_out_of_training(name, window, wet, dry, data, tmp_path):
    with rasterio.open(data / f"world/images/{name}.tif") as sheet:
        image = write(tmp_path / "photo.tif", sheet.read(window=window))
        found = landtrace.segment(image, tmp_path / "map.tif", pixel_size=sheet.res[0]).output
    water = read(found) == 2
    assert water[wet].mean() > 0.95
    assert water[dry].mean() < 0.002


@pytest.mark.parametrize("model", ["mfpinet", "dino"])
def test_mountain_shadow_is_no_lake(model, data, tmp_path):
    with rasterio.open(data / "world/images/switzerland_3.tif") as sheet:  # they trained on it
        image = write(tmp_path / "shadow.tif", sheet.read(window=((1130, 1578), (1080, 1948))))
    found = landtrace.segment(image, tmp_path / "map.tif", model=model, pixel_size=0.5).output
    assert (read(found) == 2).mean() < 0.002
