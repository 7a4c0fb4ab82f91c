"""Training on imagery with no labels, with a class left out, and with only some things labelled."""

import logging

import numpy as np
import pytest

import landtrace
from landtrace.synthetic import write_town
from tests.scenes import blobs, features, iou, painted, read, write, write_polygons
from tests.training.test_training import CLASSES, TINY, folder, train, trained  # noqa: F401

ONCE = [*TINY, "validation.times=1"]
QUICK = ["sampling.crop_size=96", "sampling.batch_size=4", "validation.times=1"]


@pytest.fixture
def dry_labels(tmp_path):
    """A set whose large image has no water labels, and whose small one has them all."""
    truth = blobs((256, 256), seed=1)
    for name, classes, mask in (
        ("dry", truth, truth % 2),
        ("full", truth[:96, :96], truth[:96, :96]),
    ):
        write(tmp_path / f"set/images/{name}.tif", painted(classes))
        write(tmp_path / f"set/masks/{name}.tif", mask)
    return tmp_path / "set"


@pytest.mark.slow
def test_a_source_without_a_class_does_not_teach_its_absence(dry_labels, folder, tmp_path):  # noqa: F811
    def water(*changes):
        options = {
            "val": folder,
            "steps": 80,
            "changes": [*ONCE, "sampling.class_balance=0", *changes],
        }
        return train(dry_labels, tmp_path / "m.safetensors", **options).scores["classes"]["water"]

    assert water()["iou"] < 0.5
    assert water('data.unlabelled={"dry*"=["Water"]}')["iou"] > 0.8


def test_an_unknown_class_cannot_be_unlabelled(dry_labels, tmp_path):
    with pytest.raises(landtrace.InputError, match=r"data\.unlabelled names road"):
        train(dry_labels, tmp_path / "m.safetensors", changes=['data.unlabelled={"dry*"=["road"]}'])


def test_a_teacher_labels_bare_imagery_once(folder, trained, tmp_path, caplog):  # noqa: F811
    bare = write(tmp_path / "bare.tif", painted(blobs((200, 300), seed=5)))
    caplog.set_level(logging.INFO, "landtrace")
    for name in ("first", "second"):
        changes = [*ONCE, "teacher.megapixels=1"]
        train(
            [folder, bare], tmp_path / f"{name}.safetensors", teacher=trained.model, changes=changes
        )
    said = [r.getMessage() for r in caplog.records if "teacher has labelled" in r.msg]
    assert "0.1 Mpx, of which 0.1 were not yet" in said[0]
    assert "0.1 Mpx, of which 0.0 were not yet" in said[1]
    (stored,) = (tmp_path / "m.teacher").iterdir()
    found = np.load(stored)["probabilities"].argmax(2)
    assert (found == blobs((200, 300), seed=5)).mean() > 0.9
    with pytest.raises(landtrace.InputError, match=r"bare\.tif has no labels"):
        train([folder, bare], tmp_path / "third.safetensors")


@pytest.fixture(scope="module")
def houses(tmp_path_factory):
    """A synthetic town's image, its truth, and its footprints."""
    root = tmp_path_factory.mktemp("houses")
    write_town(root / "town.tif", root / "truth.tif", (512, 640), seed=3)
    landtrace.vectorise(root / "truth.tif", root / "all.fgb", classes="1=building", shape="pixel")
    return root / "town.tif", read(root / "truth.tif"), features(root / "all.fgb")[0]


def tuned(houses, path, shapes, name="building=", changes=(), **options):
    labels = f"{name}{write_polygons(path / 'footprints.gpkg', shapes, layer='footprints')}"
    options = {"from_model": "msnet", "steps": 1, "changes": [*QUICK, *changes]} | options
    return landtrace.train(houses[0], path / "m.safetensors", labels=labels, **options)


@pytest.mark.parametrize(
    ("every", "taken"), [(6, "sparse"), pytest.param(1, "complete", marks=pytest.mark.slow)]
)
def test_sparse_labels_are_told_from_complete_ones(every, taken, houses, tmp_path, caplog):
    caplog.set_level(logging.INFO, "landtrace")
    tuned(houses, tmp_path, houses[2][::every])
    assert f"Taking the labels as {taken}" in caplog.text


@pytest.mark.slow
def test_every_sixth_house_does_not_ruin_the_model(houses, tmp_path):
    def building_iou(model):
        found = landtrace.segment(houses[0], tmp_path / "map.tif", model=model).output
        return iou(read(found), houses[1], 1)

    def after(**options):
        changes = ['validation.keep="last"']
        return building_iou(
            tuned(houses, tmp_path, houses[2][::6], changes=changes, steps=40, **options).model
        )

    before = building_iou("msnet")
    assert after() > before - 0.02
    assert after(labelling="complete") < before - 0.2


def test_a_layers_name_does_not_make_a_known_class_a_new_one(houses, tmp_path):
    with pytest.raises(landtrace.InputError, match="building=FILE or as footprints=FILE"):
        tuned(houses, tmp_path, houses[2], name="")


def test_a_worse_model_is_never_handed_back(folder, trained, tmp_path, caplog):  # noqa: F811
    changes = [*ONCE[1:], "optimiser.learning_rate=1", "optimiser.warmup=0"]
    options = {"arch": None, "from_model": trained.model, "changes": changes, "steps": 2}
    result = train(folder, tmp_path / "m.safetensors", **options)
    assert result.scores["step"] == 0 and "nothing better" in caplog.text
    assert result.scores["miou"] == pytest.approx(trained.scores["miou"], abs=0.005)
