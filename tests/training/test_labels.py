"""What reaches the network from users' labels and the papers' data sets."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely
from rasterio.warp import transform_geom

import landtrace
from landtrace.core.progress import silent
from landtrace.labels.datasets import open_dataset
from landtrace.labels.raster import RasterLabels
from landtrace.options import TrainOptions
from landtrace.raster.grid import Box
from landtrace.synthetic import CRS
from landtrace_training.data.cache import EMPTY, IGNORED
from landtrace_training.data.load import load_data
from landtrace_training.data.sampling import Sampler
from landtrace_training.data.sources import find_images
from landtrace_training.recipe import load_recipe
from tests import datasets
from tests.scenes import blobs, names_in, on_map, painted, write, write_polygons

TRUTH = blobs((384, 480), size=32)
CELLS = [(box, TRUTH[box.top, box.left]) for box in Box(0, 0, *TRUTH.shape).split(32, 32)]
SHAPES = {
    v: [on_map(shapely.box(b.left, b.top, b.right, b.bottom)) for b, c in CELLS if c == v]
    for v in (1, 2)
}


@pytest.fixture
def load(tmp_path):
    def run(data=None, labels=(), aoi=None, original=None, recipe="default", **options):
        data = data or write(tmp_path / "image.tif", painted(TRUTH))
        scratch = tmp_path / f"scratch {len(names_in(tmp_path))}"
        scratch.mkdir()
        images = find_images([data], labels, TrainOptions(**options), None)
        return load_data(
            images,
            [],
            aoi,
            original and landtrace.info(original),
            load_recipe(recipe),
            0,
            scratch,
            silent,
        )

    return run


def whole(data):
    """The first stored sheet's pixels and labels."""
    sheet = data.split.train[0]
    sheet = replace(sheet, part=Box(0, 0, *sheet.shape[:2]))
    return sheet.cut(sheet.box)


def named(data):
    return [(entry.id, entry.name) for entry in data.classes.classes]


def test_every_form_of_labels_gives_the_same_classes_and_pixels(load, tmp_path):
    degrees = [shapely.geometry.shape(transform_geom(CRS, "EPSG:4326", s)) for s in SHAPES[2]]
    kinds = [[" Water", "WATER "][n % 2] for n in range(len(SHAPES[2]))] + ["Building"] * len(
        SHAPES[1]
    )
    numbers = [2] * len(SHAPES[2]) + [1] * len(SHAPES[1])
    mixed = write_polygons(tmp_path / "mixed.shp", SHAPES[2] + SHAPES[1], kind=kinds, code=numbers)
    for value, layer in ((2, "water"), (1, "building")):
        write_polygons(tmp_path / "layers.gpkg", SHAPES[value], layer=layer)
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 180, 255)], np.uint8)[TRUTH].transpose(2, 0, 1)
    forms = [
        {
            "labels": [
                f"water={write_polygons(tmp_path / 'w.geojson', degrees, 'EPSG:4326')}",
                f"building={tmp_path}/layers.gpkg",
            ]
        },
        {"labels": [tmp_path / "layers.gpkg"]},
        {"labels": [mixed], "class_field": "KIND"},
        {"labels": [mixed], "class_field": "code", "classes": "1=building,2=water"},
        {"labels": [write(tmp_path / "indexed.tif", TRUTH)], "classes": "2=water,1=building"},
        {
            "labels": [write(tmp_path / "bare.png", colours, None, None, driver="PNG")],
            "classes": "#00b4ff=water,#ff0000=building",
        },
    ]
    for form in forms:
        data = load(**form)
        assert named(data) == [(0, "background"), (1, "building"), (2, "water")], form
        pixels, labels = whole(data)
        assert np.array_equal(labels, TRUTH) and np.array_equal(
            pixels.transpose(2, 0, 1), painted(TRUTH)
        ), form


def test_names_map_onto_a_models_classes_and_new_ones_extend_it(load, tmp_path):
    labels = [
        f"{name}={write_polygons(tmp_path / f'{v}.gpkg', SHAPES[v])}"
        for name, v in (("Aviary", 2), ("Buildings", 1))
    ]
    data = load(labels=labels, original="msnet")
    assert named(data) == [(0, "background"), (1, "building"), (2, "water"), (3, "aviary")]
    assert data.classes.unlabelled == [2]
    assert np.array_equal(whole(data)[1], np.where(TRUTH == 2, 3, TRUTH))


def test_255_is_unknown_unless_it_is_the_only_class_and_is_named(load, tmp_path):
    for name, mask in {"a": TRUTH, "b": (TRUTH == 1) * np.uint8(255)}.items():
        write(tmp_path / f"set/images/{name}.tif", painted(TRUTH))
        binary = write(tmp_path / f"set/masks/{name}.tif", mask)
    assert named(load(tmp_path / "set")) == [(0, "background"), (1, "class_1"), (2, "class_2")]
    with pytest.raises(landtrace.InputError, match="--classes 255=building"):
        load(labels=[binary], classes="1=building")
    for form in (
        {"labels": [binary], "classes": "255=building"},
        {"labels": [f"building={binary}"]},
    ):
        assert np.array_equal(whole(load(**form))[1], TRUTH == 1)


def test_nodata_and_ground_outside_the_complete_area_are_not_learnt(load, tmp_path):
    pixels = painted(TRUTH).astype(np.uint16) * 257
    pixels[:, :40] = 0
    image = write(tmp_path / "holes.tif", np.concatenate([pixels, pixels[:2]]), nodata=0)
    aoi = write_polygons(
        tmp_path / "aoi.gpkg",
        [on_map(shapely.box(0, 0, 480, 384) - shapely.box(100, 100, 200, 200))],
    )
    data = load(image, [write(tmp_path / "labels.tif", TRUTH)], aoi)
    expected = TRUTH.copy()
    expected[100:200, 100:200], expected[:40] = IGNORED, EMPTY
    assert len(data.bands) == 5
    assert np.array_equal(whole(data)[1], expected)
    assert np.array_equal(whole(data)[0][40:, :, 0], painted(TRUTH)[0, 40:])


def test_training_never_sees_the_validation_ground(load, tmp_path):
    rows, cols = np.indices(TRUTH.shape)
    places = np.stack([rows // 2 + 1, cols // 2 + 1, rows * 0 + 99]).astype(np.uint8)
    data = load(write(tmp_path / "places.tif", places), [write(tmp_path / "labels.tif", TRUTH)])
    (held,) = data.split.val
    assert 0.1 < held.totals.sum() / TRUTH.size < 0.25 and held.totals.all()
    windows, labels, *_ = Sampler(data.split.train, load_recipe("default").sampling).batch(
        [0], 200, 96, 160
    )
    assert not set(windows[..., 1][labels != EMPTY].unique().tolist()) & set(
        held.cut(held.box)[0][..., 1].ravel().tolist()
    )


def test_a_rare_class_is_sampled_far_more_often_than_its_share(load, tmp_path):
    truth = np.zeros((1500, 1500), np.uint8)
    truth[100:116, 100:116] = truth[1300:1316, 700:716] = 1
    data = load(write(tmp_path / "a.tif", painted(truth)), [write(tmp_path / "labels.tif", truth)])
    _, labels, *_ = Sampler(data.split.train, load_recipe("default").sampling).batch(
        [0], 400, 96, 96
    )
    assert 0.12 < (labels == 1).flatten(1).any(1).float().mean() < 0.3


def test_bad_labels_are_refused_with_the_file_named(load, tmp_path):
    stray = write_polygons(tmp_path / "stray.gpkg", [shapely.box(0, 0, 9, 9)])
    good = write_polygons(tmp_path / "good.gpkg", SHAPES[1])
    write(tmp_path / "set/images/a.tif", painted(TRUTH))
    write(tmp_path / "set/masks/a.tif", TRUTH[:-1])
    write(tmp_path / "lone/images/b.tif", painted(TRUTH))
    (tmp_path / "lone/masks").mkdir()
    for form, message in [
        ({"labels": [f"building={stray}"]}, r"stray\.gpkg.* do not overlap"),
        ({"labels": [f"building={good}", f"water={stray}"]}, r"water is empty: .*stray\.gpkg"),
        (
            {"labels": [write(tmp_path / "m.tif", TRUTH)], "classes": "1=building,7=road"},
            r"road is empty: .*m\.tif",
        ),
        ({"data": tmp_path / "set"}, r"masks.a\.tif is 480 by 383"),
        ({"data": tmp_path / "lone"}, r"b\.tif has no mask"),
        ({"labels": [good], "class_field": "kind"}, r"good\.gpkg.* has the fields"),
        ({"labels": ["building=nowhere.gpkg"]}, r"nowhere\.gpkg is missing"),
        ({}, "has no labels"),
    ]:
        with pytest.raises(landtrace.InputError, match=message):
            load(**form)


@pytest.mark.parametrize("make", [datasets.vaihingen, datasets.potsdam])
def test_isprs_has_its_classes_and_official_split(make, load, tmp_path):
    data = load(make(tmp_path / "set"))
    assert [name for _, name in named(data)] == [
        "impervious",
        "building",
        "low vegetation",
        "tree",
        "car",
        "clutter",
    ]
    assert {sheet.name for sheet in data.split.train + data.split.val} in (
        {"top_mosaic_09cm_area1.tif"},
        {"top_potsdam_4_12_RGB.tif"},
    )
    assert (data.bands[0], data.pixel_size) == (
        ("nir", 0.09) if make is datasets.vaihingen else ("red", 0.05)
    )
    assert (whole(data)[1] < 6).all()
    assert make is datasets.vaihingen or (whole(data)[1][:10, :10] == 4).all()


@pytest.mark.parametrize("original", [True, False])
def test_massachusetts_in_both_layouts(original, load, tmp_path):
    data = load(datasets.massachusetts(tmp_path / "set", original))
    assert named(data) == [(0, "background"), (1, "building")]
    assert [sheet.name for sheet in data.split.train + data.split.val] == [
        "22678910_15.tiff",
        "22678911_15.tiff",
    ]
    assert np.array_equal(whole(data)[1], blobs((300, 300), 0) == 1)


def test_landcoverai_has_its_official_and_the_papers_split(load, tmp_path):
    root = datasets.landcoverai(tmp_path / "set")
    official = load(root)
    assert [sheet.part for sheet in official.split.val] == [Box(512, 0, 1024, 512)]
    assert len(official.split.train) == 2 and len(named(official)) == 5
    paper = load(root, recipe="msnet-landcoverai")
    assert [name for _, name in named(paper)] == ["background", "building", "woodland", "water"]
    assert (len(paper.split.train), len(paper.split.val)) == (
        18,
        7,
    ) and "at random" in paper.split.method


def test_the_real_formats_are_read(data, tmp_path):
    labels = RasterLabels(data / "formats/potsdam_colour_label.tif", None)
    coded = labels.on(labels.grid).read(labels.grid.box, labels.classes)
    assert "building" in labels.classes and set(np.unique(coded)) == {0, 2, 3} and (coded < 6).all()
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        mask = data / "formats/landcoverai_mask_N-33-60-D-c-4-2.tif"
        shutil.copyfile(mask, tmp_path / folder / "N-33-60-D-c-4-2.tif")
    shutil.copyfile(data / "formats/landcoverai_val.txt", tmp_path / "val.txt")
    (example,) = open_dataset(tmp_path, TrainOptions()).examples
    assert [box.shape for box in example.splits["val"]] == [(512, 512)] * 8
