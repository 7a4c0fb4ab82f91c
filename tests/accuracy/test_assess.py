import json

import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.warp import transform_geom
from scipy import ndimage
from sklearn import metrics

import landtrace
from landtrace.accuracy import tally
from landtrace.synthetic import CRS, TRANSFORM
from tests import datasets
from tests.scenes import blobs, landtrace_cli, on_map, painted, write, write_polygons

NAMES = "1=building,2=water"
TRUE = blobs((230, 310), seed=1)
FOUND = np.where(blobs(TRUE.shape, 2, 9) == 2, blobs(TRUE.shape, 3, 5), np.roll(TRUE, 2, 1))


@pytest.fixture
def pair(tmp_path):
    return write(tmp_path / "found.tif", FOUND), write(tmp_path / "true.tif", TRUE)


def test_scores_are_scikit_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "BLOCK", 100)
    true, found = TRUE.copy(), FOUND.copy()
    true[:20], found[:, :7] = 255, 255
    result = landtrace.assess(
        write(tmp_path / "f.tif", found, nodata=255), write(tmp_path / "t.tif", true), classes=NAMES
    )
    y = TRUE[20:, 7:].ravel(), FOUND[20:, 7:].ravel()
    for key, score in {
        "iou": metrics.jaccard_score,
        "f1": metrics.f1_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
    }.items():
        assert [row[key] for row in result.classes.values()] == pytest.approx(
            score(*y, average=None)
        )
    assert result.confusion == metrics.confusion_matrix(*y).tolist()
    assert result.miou == pytest.approx(metrics.jaccard_score(*y, average="macro"))
    assert result.mf1 == pytest.approx(metrics.f1_score(*y, average="macro"))
    assert result.oa == result.pa == pytest.approx(metrics.accuracy_score(*y))
    assert result.mpa == pytest.approx(metrics.balanced_accuracy_score(*y))
    assert result.classes["water"]["area_bias"] == pytest.approx(
        (y[1] == 2).sum() / (y[0] == 2).sum() - 1
    )
    assert result.unmapped_pixels == 210 * 7
    bands = [
        (m == 1) & ~ndimage.binary_erosion(m == 1, np.ones((7, 7)), border_value=1)
        for m in (TRUE[20:, 7:], FOUND[20:, 7:])
    ]
    assert result.classes["building"]["boundary_iou"] == pytest.approx(
        metrics.jaccard_score(*(b.ravel() for b in bands))
    )


@pytest.mark.parametrize("ignore", ["0", "background"])
def test_an_ignored_class_is_left_out(ignore, pair):
    result, kept = landtrace.assess(*pair, classes=NAMES, ignore=ignore), TRUE > 0
    assert result.miou == pytest.approx(
        metrics.jaccard_score(TRUE[kept], FOUND[kept], labels=[1, 2], average="macro")
    )
    assert result.classes["background"]["iou"] is None


def test_rasters_and_polygons_on_any_grid_and_crs_score_alike(pair, tmp_path):
    expected = metrics.jaccard_score(TRUE.ravel(), FOUND.ravel(), average=None)[1:]
    options = {"classes": NAMES, "shape": "pixel", "min_area": 0}
    landtrace.vectorise(pair[0], tmp_path / "found.gpkg", **options)
    landtrace.vectorise(pair[1], tmp_path / "true.geojson", **options)
    finer = write(
        tmp_path / "finer.tif",
        TRUE.repeat(2, 0).repeat(2, 1)[::-1],
        TRANSFORM * Affine(0.5, 0, 0, 0, -0.5, 230),
    )
    for found in (pair[0], tmp_path / "found.gpkg"):
        for true in (pair[1], finer, tmp_path / "true.geojson"):
            scores = landtrace.assess(found, true, classes=NAMES).classes
            assert [scores[name]["iou"] for name in ("building", "water")] == pytest.approx(
                expected, abs=0.01
            )


def test_classes_are_matched_by_name_not_by_value(paint, tmp_path):
    found = landtrace.segment(
        write(tmp_path / "a.tif", painted(TRUE)), tmp_path / "map.tif", model=paint
    ).output
    swapped = write(tmp_path / "true.tif", np.array([0, 7, 1], np.uint8)[TRUE])
    assert landtrace.assess(found, swapped, classes="1=Water, 7 = Buildings").miou == 1
    with pytest.raises(landtrace.InputError, match="Name them with --classes"):
        landtrace.assess(found, swapped)


def test_objects_are_matched_and_sorted_by_size(tmp_path):
    found = np.zeros((200, 200), np.uint8)
    found[10:18, 10:18] = found[51:81, 50:80] = found[150:156, 150:156] = found[100:110, 10:20] = 1
    boxes = [(10, 10, 18, 18), (50, 50, 80, 80), (10, 100, 40, 130), (120, 20, 135, 35)]
    degrees = [
        shapely.geometry.shape(transform_geom(CRS, "EPSG:4326", on_map(shapely.box(*b))))
        for b in boxes
    ]
    register = write_polygons(tmp_path / "footprints.gpkg", degrees, "EPSG:4326")
    objects = landtrace.assess(
        write(tmp_path / "f.tif", found), register, classes="1=building"
    ).classes["building"]["objects"]
    assert (objects["precision"], objects["recall"]) == (0.5, 0.5)
    assert [(row["reference"], row["recall"]) for row in objects["by_size"].values()] == [
        (1, 1),
        (1, 0),
        (2, 0.5),
        (0, None),
    ]


def test_single_buildings_are_counted_with_their_merges_splits_and_offset(tmp_path):
    def layer(name, *boxes):
        shapes = [on_map(shapely.box(left, 10, right, 30)) for left, right in boxes]
        return write_polygons(tmp_path / f"{name}.gpkg", shapes, layer="building")

    true = layer("true", (0, 20), (20, 40), (40, 60), (100, 160), (200, 220))
    found = layer("found", (0, 60), (100, 120), (120, 140), (140, 160), (202, 222))
    objects = landtrace.assess(found, true).classes["building"]["objects"]
    assert [objects[key] for key in ("reference", "predicted", "merged", "split")] == [5, 5, 3, 1]
    assert objects["f1"] == pytest.approx(0.2)
    assert objects["position_error_m"] == pytest.approx(0.5, abs=0.01)  # two of four walls, by 1 m


def test_only_the_area_of_interest_is_scored(pair, tmp_path):
    aoi = write_polygons(tmp_path / "aoi.gpkg", [on_map(shapely.box(20, 30, 120, 90))])
    result = landtrace.assess(*pair, aoi=aoi)
    assert (
        result.confusion
        == metrics.confusion_matrix(
            TRUE[30:90, 20:120].ravel(), FOUND[30:90, 20:120].ravel()
        ).tolist()
    )


def test_the_report_is_self_contained_and_names_stay_text(pair, tmp_path):
    run = landtrace_cli(
        "assess",
        *pair,
        "--classes",
        "1=<script>x</script>,2=water",
        "--report",
        tmp_path / "r.html",
        "--json",
    )
    iou, page = (
        json.loads(run.stdout)["classes"]["water"]["iou"],
        (tmp_path / "r.html").read_text("utf-8"),
    )
    assert iou == pytest.approx(metrics.jaccard_score(TRUE.ravel() == 2, FOUND.ravel() == 2))
    assert f"{iou:.3f}" in page and "data:image/png" in page and "&lt;script&gt;" in page
    assert "<script" not in page and "http" not in page and str(tmp_path) not in page


def test_maps_of_different_places_are_refused(pair, tmp_path):
    elsewhere = write(tmp_path / "far.tif", TRUE, TRANSFORM * Affine.translation(5000, 0))
    stray = write_polygons(tmp_path / "building.gpkg", [shapely.box(0, 0, 9, 9)])
    for reference in (elsewhere, stray):
        with pytest.raises(landtrace.InputError, match="does not overlap"):
            landtrace.assess(pair[0], reference, classes=NAMES)


def test_a_model_is_scored_on_a_data_sets_official_split(paint, tmp_path):
    result = landtrace.assess(paint, datasets.landcoverai(tmp_path), split="val")
    assert np.sum(result.confusion) == 512 * 512
    ious = [result.classes[name]["iou"] for name in ("building", "water", "woodland")]
    assert ious == [1, 1, None]
    assert (result.miou, result.unknown_classes) == (1, ["road", "woodland"])
