from collections import Counter

import numpy as np

import landtrace
from tests.scenes import features, iou, read


def test_the_demo_needs_no_input_and_no_network_and_leaves_a_register_to_update(qgis, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    made = qgis.run("demo", offline, OUTPUT=tmp_path / "new folder")
    truth = read(tmp_path / "new folder/synthetic_truth.tif")
    assert read(made["PHOTO"]).shape == truth.shape
    assert min(iou(read(made["CLASSES"]), truth, value) for value in (1, 2)) >= 0.7
    for name, kind in (("BUILDINGS", "building"), ("WATER", "water")):
        assert set(features(*made[name].split("|layername="))[1]["class"]) == {kind}

    outlines, columns = features(*made["TRUTH"].split("|layername="))
    standing = np.count_nonzero(columns["class"] == "building")
    assert abs(sum(shape.area for shape in outlines) / (0.25 * np.count_nonzero(truth)) - 1) < 0.01
    landtrace.compare(made["TRUTH"], made["REGISTER"], tmp_path / "changes.gpkg")
    statuses = Counter(features(tmp_path / "changes.gpkg", "changes")[1]["status"])
    assert (statuses["new"], statuses["changed"]) == (standing // 37, standing // 71)
    assert statuses["missing"] >= 3

    sides = {"PREDICTION": made["BUILDINGS"], "REFERENCE": made["TRUTH"]}
    qgis.run("assess", **sides, TITLE="Žluťá, --crs", OUTPUT=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<h1>Žluťá, --crs</h1>" in page and "<td>msnet.safetensors</td>" in page
    assert str(tmp_path) not in page
