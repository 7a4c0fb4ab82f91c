import json
import logging

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import torch
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.features import rasterize
from rasterio.warp import transform_geom

import landtrace
from landtrace.inference import executors
from landtrace.inference.plan import tile_origins
from landtrace.runtime import loading
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import Device
from landtrace.synthetic import CRS, TRANSFORM
from tests.scenes import (
    blobs,
    colour_model,
    features,
    names_in,
    on_map,
    painted,
    read,
    write,
    write_polygons,
)

TURNS = [
    Affine.identity(),
    Affine.scale(1, -1),
    Affine.rotation(90),
    Affine.rotation(33),
    Affine.scale(-1, 1),
]


@pytest.fixture
def tiles_seen(monkeypatch):
    """Counts the tiles that reach a network."""
    counts, batch = [], Runtime._batch
    monkeypatch.setattr(
        Runtime, "_batch", lambda s, tiles, v: counts.append(len(tiles)) or batch(s, tiles, v)
    )
    return counts


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 330), st.integers(1, 330)),
    tile=st.sampled_from([64, 96, 160]),
    overlap=st.integers(0, 48),
    block=st.integers(48, 400),
    turn=st.sampled_from(TURNS),
    masked=st.sampled_from([0, 0.1, 0.99]),
)
def test_every_valid_pixel_gets_its_class(
    shape, tile, overlap, block, turn, masked, tmp_path_factory
):
    folder, truth = tmp_path_factory.mktemp("any"), blobs(shape, size=7)
    valid = np.random.default_rng(1).random(shape) >= masked
    image = write(folder / "a.tif", painted(truth), TRANSFORM * turn, mask=valid)
    model = colour_model(folder / "m.onnx", tile=tile)
    options = {"overlap": overlap, "block_size": block, "shape": "pixel", "min_area": 0}
    landtrace.segment(image, folder / "map.tif", vectors=folder / "v.gpkg", model=model, **options)
    expected = np.where(valid, truth, 255)
    assert np.array_equal(read(folder / "map.tif"), expected)
    for value, layer in ((1, "building"), (2, "water")):
        polygons = features(folder / "v.gpkg", layer)[0]
        burnt = (
            rasterize(polygons, shape, transform=TRANSFORM * turn)
            if len(polygons)
            else np.zeros(shape)
        )
        assert np.array_equal(burnt, expected == value)


@settings(max_examples=12)
@given(
    shape=st.tuples(st.integers(3, 260), st.integers(3, 260)),
    scale=st.tuples(st.floats(0.2, 2), st.floats(0.2, 2)),
    block=st.integers(40, 200),
    overlap=st.integers(0, 64),
)
def test_the_block_size_never_changes_a_networks_map(
    shape, scale, block, overlap, town, tmp_path_factory
):
    folder, pixels = tmp_path_factory.mktemp("any"), read(town[0], None)[:, -shape[0] :, : shape[1]]
    image = write(folder / "a.tif", pixels, TRANSFORM * Affine.scale(*scale), mask=blobs(shape) < 2)
    for size in (block, 4096):
        options = {"block_size": size, "tile_size": 128, "overlap": overlap, "device": "cpu"}
        landtrace.segment(
            image, folder / "map.tif", probabilities=folder / f"{size}.tif", **options
        )
    one, other = (read(folder / f"{size}.tif", None) for size in (block, 4096))
    assert np.array_equal(one, other, equal_nan=True)
    assert np.array_equal(np.abs(one.sum(0) - 1) < 1e-3, blobs(shape) < 2)


@given(length=st.integers(1, 10**5), tile=st.integers(64, 1024), share=st.floats(0, 0.75))
def test_tiles_span_the_scene_with_at_least_the_overlap(length, tile, share):
    origins = tile_origins(length, tile, int(tile * share))
    assert origins[0] == 0 and origins[-1] == max(0, length - tile)
    assert (np.diff(origins) <= tile - int(tile * share)).all()


@pytest.mark.parametrize("shape", ["auto", "pixel"])
def test_a_roof_over_four_blocks_and_a_lake_over_nine_are_one_polygon_each(shape, paint, tmp_path):
    truth, (rows, cols) = np.zeros((500, 500), np.uint8), np.indices((500, 500))
    truth[80:130, 70:125] = 1
    lake = np.hypot(rows - 350, cols - 350)
    truth[(lake < 135) & (lake > 20)] = 2
    image = write(tmp_path / "a.tif", painted(truth))
    landtrace.segment(
        image,
        tmp_path / "m.tif",
        vectors=tmp_path / "v.gpkg",
        model=paint,
        block_size=100,
        shape=shape,
    )
    (roof,), columns = features(tmp_path / "v.gpkg", "building")
    assert roof.hausdorff_distance(on_map(shapely.box(70, 80, 125, 130))) < 0.001
    assert len(roof.exterior.coords) == 5
    assert columns["area_m2"][0] == pytest.approx(55 * 50 / 4 / 0.9996**2, rel=1e-4)
    assert (columns["class"][0], columns["shape"][0]) == (
        "building",
        "fitted" if shape == "auto" else "pixel",
    )
    assert columns["confidence"][0] > 0.99
    (water,), _ = features(tmp_path / "v.gpkg", "water")
    assert water.is_valid and len(water.interiors) == 1
    assert water.area == pytest.approx((truth == 2).sum() / 4, rel=0.003)


def test_the_class_raster_is_a_described_cog(paint, tmp_path):
    truth = blobs((1100, 700)) % 2
    image = write(tmp_path / "private folder" / "a.tif", painted(truth))
    result = landtrace.segment(
        image,
        tmp_path / "m.tif",
        vectors=tmp_path / "v.gpkg",
        probabilities=tmp_path / "p.tif",
        model=paint,
    )
    assert result.pixels == {
        "background": (truth == 0).sum(),
        "building": (truth == 1).sum(),
        "water": 0,
    }
    with rasterio.open(tmp_path / "m.tif") as classes, rasterio.open(tmp_path / "p.tif") as odds:
        assert classes.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and classes.overviews(1)
        assert (classes.dtypes, classes.nodata, classes.crs, classes.transform) == (
            ("uint8",),
            255,
            CRS,
            TRANSFORM,
        )
        assert classes.colormap(1)[2] == (0x1F, 0x78, 0xD1, 255)
        assert json.loads(classes.tags()["LANDTRACE_CLASSES"])[1]["name"] == "building"
        assert classes.tags()["LANDTRACE_MODEL"] == "paint.onnx" and "private" not in str(
            classes.tags()
        )
        assert odds.descriptions == ("background", "building", "water")
        assert np.array_equal(odds.read().argmax(0), truth)
    assert pyogrio.read_info(tmp_path / "v.gpkg", "water")["features"] == 0
    assert names_in(tmp_path) == ["m.tif", "m.tif.aux.xml", "p.tif", "private folder", "v.gpkg"]


def test_each_tile_is_predicted_once_and_empty_ones_never(paint, tiles_seen, tmp_path):
    pixels = painted(blobs((512, 512)))
    pixels[:, :, 256:] = 0
    landtrace.segment(
        write(tmp_path / "a.tif", pixels, nodata=0),
        tmp_path / "m.tif",
        model=paint,
        overlap=0,
        block_size=50,
    )
    assert sum(tiles_seen) == 8


def test_an_area_of_interest_in_another_crs_with_a_hole(paint, tiles_seen, tmp_path):
    truth = blobs((1024, 1024))
    image = write(tmp_path / "a.tif", painted(truth))
    ring = on_map(shapely.box(140, 270, 500, 630).difference(shapely.box(250, 380, 390, 520)))
    degrees = shapely.geometry.shape(transform_geom(CRS, "EPSG:4326", ring.segmentize(5)))
    aoi = write_polygons(tmp_path / "aoi.geojson", [degrees], "EPSG:4326")
    landtrace.segment(image, tmp_path / "m.tif", aoi=aoi, model=paint, overlap=0, block_size=100)
    truth[380:520, 250:390] = 255
    with rasterio.open(tmp_path / "m.tif") as result:
        assert result.transform == TRANSFORM * Affine.translation(140, 270)
        assert np.array_equal(result.read(1), truth[270:630, 140:500])
    assert sum(tiles_seen) == 8


def test_polygons_may_join_the_geopackage_that_holds_the_area_of_interest(paint, tmp_path):
    project = write_polygons(tmp_path / "p.gpkg", [on_map(shapely.box(0, 0, 90, 90))], layer="site")
    image = write(tmp_path / "a.tif", painted(blobs((200, 200))))
    landtrace.segment(image, tmp_path / "m.tif", aoi=project, vectors=project, model=paint)
    assert len(features(project, "site")[0]) == 1 and len(features(project, "building")[0]) > 0
    with pytest.raises(landtrace.InputError, match="also an input"):
        landtrace.segment(
            image, tmp_path / "m.tif", aoi=f"{project}:building", vectors=project, model=paint
        )


def test_an_area_of_interest_as_large_as_the_world_is_the_whole_raster(paint, tmp_path):
    aoi = write_polygons(tmp_path / "aoi.gpkg", [shapely.box(-180, -89, 180, 89)], "EPSG:4326")
    image = write(tmp_path / "a.tif", painted(blobs((90, 70))))
    assert np.array_equal(
        read(landtrace.segment(image, tmp_path / "m.tif", aoi=aoi, model=paint).output),
        blobs((90, 70)),
    )


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "has no polygons"),
        ([shapely.Point(500_010, 5_539_990)], "has no polygons"),
        ([shapely.box(0, 0, 9, 9)], "does not overlap"),
    ],
)
def test_an_empty_or_stray_area_of_interest_is_refused(shapes, message, town, tmp_path):
    with pytest.raises(landtrace.InputError, match=message):
        landtrace.segment(
            town[0], tmp_path / "m.tif", aoi=write_polygons(tmp_path / "aoi.gpkg", shapes)
        )
    assert names_in(tmp_path) == ["aoi.gpkg"]


def test_averaging_flips_and_turns_makes_the_map_turn_with_the_image(town, tmp_path):
    pixels = read(town[0], None)[:, -256:, :256]
    for name, values in (("a", pixels), ("b", np.rot90(pixels, 1, (1, 2)))):
        options = {"probabilities": tmp_path / f"{name}_p.tif", "tta": True, "precision": "fp32"}
        landtrace.segment(write(tmp_path / f"{name}.tif", values), tmp_path / "m.tif", **options)
    assert np.abs(np.rot90(read(tmp_path / "a_p.tif")) - read(tmp_path / "b_p.tif")).max() < 1e-3


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"output": "a.tif"}, "also an input"),
        ({"probabilities": "m.tif"}, "two outputs"),
        ({"output": "m.png"}, "End its name in .tif"),
        ({"vectors": "v.kml"}, ".gpkg, .fgb"),
        ({"output": "a.tif/m.tif"}, "Cannot write"),
    ],
)
def test_outputs_that_would_do_harm_are_refused(outputs, message, paint, tmp_path):
    image = write(tmp_path / "a.tif", painted(blobs((50, 50))))
    before = image.read_bytes()
    with pytest.raises(landtrace.InputError, match=message):
        landtrace.segment(
            image,
            model=paint,
            **{k: tmp_path / v for k, v in ({"output": "m.tif"} | outputs).items()},
        )
    assert names_in(tmp_path) == ["a.tif"] and image.read_bytes() == before


def test_several_devices_share_the_blocks(paint, monkeypatch, tmp_path):
    devices = [Device(torch.device("cpu", n), torch.float32) for n in range(2)]
    used, run_blocks = set(), executors.run_blocks
    monkeypatch.setattr(executors, "choose_devices", lambda options: devices)
    monkeypatch.setattr(executors, "run_blocks", lambda *a: used.add(a[2].device) or run_blocks(*a))
    for device in devices:
        loading.runtime_for(paint, device)
    truth = blobs((900, 900))
    landtrace.segment(
        write(tmp_path / "a.tif", painted(truth)),
        tmp_path / "m.tif",
        model=paint,
        block_size=128,
        device="all",
    )
    assert used == set(devices)
    assert np.array_equal(read(tmp_path / "m.tif"), truth)


def test_the_log_says_why_there_is_no_gpu(town, monkeypatch, caplog, tmp_path):
    def broken(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    for name, value in {"is_available": True, "device_count": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    ones = torch.ones
    monkeypatch.setattr(
        torch, "ones", lambda *a, **k: broken() if "cuda" in str(k.get("device")) else ones(*a, **k)
    )
    with caplog.at_level(logging.INFO, "landtrace"):
        assert landtrace.segment(town[0], tmp_path / "m.tif", model="msnet").device.startswith(
            "the CPU"
        )
    assert "no kernel image" in caplog.text
    with pytest.raises(landtrace.InputError, match=r"--device is cuda, but .*no kernel image"):
        landtrace.segment(town[0], tmp_path / "m.tif", device="cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("model", ["msnet", "mfpinet"])
def test_the_gpu_matches_the_cpu(model, town, tmp_path):
    gpu = landtrace.segment(town[0], tmp_path / "a.tif", model=model, device="cuda", tile_size=224)
    cpu = landtrace.segment(
        town[0], tmp_path / "b.tif", model=model, device="cpu", precision="fp32", tile_size=224
    )
    assert (read(gpu.output) == read(cpu.output)).mean() >= 0.998
