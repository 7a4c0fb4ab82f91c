import json

import numpy as np
import onnx
import pytest

import landtrace
from tests.scenes import blobs, colour_model, painted, read, write

TRUTH = blobs((300, 200))


def mapped(tmp_path, **model):
    image = write(tmp_path / "image.tif", painted(TRUTH))
    result = landtrace.segment(
        image, tmp_path / "map.tif", model=colour_model(tmp_path / "m.onnx", **model)
    )
    return read(result.output), list(result.pixels)


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"batch": 4},
        {"batch": "n", "tile": "side", "tiles_size": 96},
        {"extra_output": True},
        {"tail": "Identity"},
    ],
    ids=["softmax", "fixed batch", "free size", "extra output", "logits"],
)
def test_deepness_models_run_through_the_pipeline(model, tmp_path):
    classes, names = mapped(tmp_path, **model)
    assert np.array_equal(classes, TRUTH)
    assert names == ["background", "building", "water"]


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, TRUTH == 1), (0.3, TRUTH > 0)])
def test_one_sigmoid_channel_is_a_class_against_the_background(threshold, expected, tmp_path):
    # Red gives sigmoid(3.8), blue sigmoid(-0.63) = 0.35, and green sigmoid(-2.5).
    model = {"weights": [[8, -8, 0]], "tail": "Sigmoid", "class_names": {0: "roof"}}
    classes, names = mapped(tmp_path, seg_thresh=threshold, **model)
    assert np.array_equal(classes, expected)
    assert names == ["background", "roof"]


def test_the_files_own_standardisation_is_applied(tmp_path):
    classes, _ = mapped(tmp_path, standardization_mean=[0.9, 0, 0], standardization_std=[1, 1, 0.1])
    assert (classes == 2).all()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"model_type": "Detector"}, "Detector, not Segmentor"),
        ({"tail": "GlobalAveragePool"}, "expected class scores"),
        ({"class_names": dict(enumerate("abcd"))}, "names 4 classes but gives 3"),
        ({"weights": np.ones((3, 4))}, "has 3 bands"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_with_the_reason(model, reason, tmp_path):
    with pytest.raises(landtrace.InputError, match=reason):
        mapped(tmp_path, **model)


def test_a_file_that_is_not_onnx_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_text("hello")
    with pytest.raises(landtrace.InputError, match="cannot be used as a segmentation model"):
        landtrace.info(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["msnet", pytest.param("mfpinet", marks=pytest.mark.slow)])
def test_an_exported_starter_matches_torch(name, town, tmp_path):
    exported = landtrace.export(name, tmp_path / "m.onnx").output
    one = landtrace.segment(town[0], tmp_path / "a.tif", model=name, precision="fp32")
    other = landtrace.segment(town[0], tmp_path / "b.tif", model=exported)
    assert (read(one.output) == read(other.output)).mean() >= 0.999
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(exported).metadata_props}
    assert metadata["model_type"] == "Segmentor"
    assert metadata["class_names"] == {"0": "background", "1": "building", "2": "water"}
    assert metadata["resolution"] == 50
    assert metadata["tile_size"] == metadata["tiles_size"] == landtrace.info(name).tile_size
    assert b"site-packages" not in exported.read_bytes()
