import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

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
        {"model_type": "segmentor"},
    ],
    ids=["softmax", "fixed batch", "free size", "extra output", "logits", "lower case"],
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


def test_a_sigmoid_for_each_class_gets_a_background(tmp_path):
    model = {"weights": [[20, -20, 0], [0, -20, 20]], "class_names": {0: "roof", 1: "pond"}}
    classes, names = mapped(tmp_path, tail="Sigmoid", **model)
    assert np.array_equal(classes, TRUTH)
    assert names == ["background", "roof", "pond"]


def edited(tmp_path, edit, **model):
    """The result of the colour model after an `edit` of its ONNX message."""
    path = colour_model(tmp_path / "m.onnx", **model)
    message = onnx.load(path)
    edit(message)
    onnx.save(message, path)
    image = write(tmp_path / "image.tif", painted(TRUTH))
    return landtrace.segment(image, tmp_path / "map.tif", model=path)


def giving_ids(message, kind=TensorProto.INT64):
    message.graph.node.append(helper.make_node("ArgMax", ["y"], ["best"], axis=1))
    message.graph.node.append(helper.make_node("Cast", ["best"], ["ids"], to=kind))
    message.graph.output[0].CopyFrom(helper.make_tensor_value_info("ids", kind, [1, 1, 128, 128]))


@pytest.mark.parametrize("kind", [TensorProto.FLOAT, TensorProto.INT64, TensorProto.UINT8])
def test_class_ids_are_taken_as_they_are(kind, tmp_path):
    result = edited(tmp_path, lambda message: giving_ids(message, kind))
    assert np.array_equal(read(result.output), TRUTH)


def test_class_ids_without_names_are_refused(tmp_path):
    with pytest.raises(landtrace.InputError, match=r"class ids up to 2.*class_names"):
        edited(tmp_path, giving_ids, class_names={})


@pytest.mark.parametrize("tail", ["Identity", "Softmax"])
def test_a_model_that_expects_0_to_255_is_given_that(tail, tmp_path):
    def add_bias(message):
        message.graph.initializer.append(numpy_helper.from_array(np.float32([0, -5, -5]), "b"))
        message.graph.node[0].input.append("b")

    weights = np.array([[0, 20, 0], [20, 0, 0], [0, 0, 20]]) / 255
    assert np.array_equal(
        read(edited(tmp_path, add_bias, weights=weights, tail=tail).output), TRUTH
    )


def test_names_may_be_a_python_dict_under_the_key_names(tmp_path):
    def rename(message):
        helper.set_model_props(message, {"names": "{0: 'ground', 1: 'roof', 2: 'pond'}"})

    assert list(edited(tmp_path, rename).pixels) == ["ground", "roof", "pond"]


def test_a_standardisation_may_be_in_values_from_0_to_255(tmp_path):
    classes, _ = mapped(tmp_path, standardization_mean=[60] * 3, standardization_std=[50] * 3)
    assert np.array_equal(classes, TRUTH)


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
