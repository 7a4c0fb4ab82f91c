"""Footprints that are burnt and traced again should come back as they were."""

import numpy as np
import pytest
import shapely
from affine import Affine
from shapely import affinity

import landtrace
from benchmarks.footprints import burnt_footprints, corners, matched_ious
from landtrace.raster.grid import Box
from landtrace.vector.io.area import burn
from tests.scenes import features, on_map, write
from tests.vector.test_tracing import drawn


def redrawn(shape, code=1):
    shape = affinity.translate(shape, 10.3 - shape.bounds[0], 10.6 - shape.bounds[1])
    box = Box(0, 0, int(shape.bounds[3]) + 10, int(shape.bounds[2]) + 10)
    (found,) = drawn(burn([shape], box) * np.uint8(code), 4096, "auto").geometries
    return found, shape.intersection(found).area / shape.union(found).area


def angles(ring):
    steps = np.diff(shapely.get_coordinates(ring), axis=0)
    headings = np.degrees(np.arctan2(*steps.T))
    return np.sort(np.abs((headings - np.roll(headings, 1) + 180) % 360 - 180))


@pytest.mark.parametrize("turn", [3, 11, 27, 45, 68])
def test_an_l_shaped_house_has_six_right_angles(turn):
    found, iou = redrawn(
        affinity.rotate(shapely.box(0, 0, 40, 30) - shapely.box(18, 14, 40, 30), turn)
    )
    assert angles(found.exterior) == pytest.approx([90] * 6, abs=0.01)
    assert iou > (0.96 if turn == 45 else 0.975)  # at 45 degrees, every step says the same


@pytest.mark.parametrize("turn", [0.3, 0.6, 1, 2, 89.5])
def test_a_long_wall_slightly_off_the_grid_has_no_steps(turn):
    assert corners(redrawn(affinity.rotate(shapely.box(0, 0, 300, 40), turn))[0]) == 4


def test_other_angles_are_kept():
    found, _ = redrawn(
        affinity.rotate(shapely.Polygon([(0, 0), (70, 0), (70 - 40 / 3**0.5, 40), (0, 40)]), 17)
    )
    assert angles(found.exterior) == pytest.approx([60, 90, 90, 120], abs=1.5)


def test_a_courtyard_is_kept():
    found, iou = redrawn(
        affinity.rotate(shapely.box(0, 0, 80, 60) - shapely.box(20, 20, 60, 40), 24)
    )
    assert (len(found.interiors), corners(found)) == (1, 8) and iou > 0.99


@pytest.mark.parametrize("radius", [7, 15, 60])
def test_a_round_building_stays_round(radius):
    found, iou = redrawn(shapely.Point(0, 0).buffer(radius))
    assert angles(found.exterior).max() < 25 and iou > 0.97


def test_a_narrow_river_is_smooth_and_unbroken():
    x = np.arange(300.0)
    found, iou = redrawn(
        shapely.LineString(np.stack([x, 30 * np.sin(x / 40)], 1)).buffer(1.2), code=2
    )
    assert found.is_valid and iou > 0.88
    assert np.percentile(angles(found.exterior), 90) < 30


def test_right_angles_are_right_on_the_ground_when_pixels_are_not_square(tmp_path):
    house = affinity.rotate(shapely.box(15, 20, 45, 35), 30)  # metres
    grid = Affine(0.25, 0, 500_000, 0, -0.5, 5_540_000)
    mask = burn([affinity.scale(house, 4, 2, origin=(0, 0))], Box(0, 0, 120, 240))
    landtrace.vectorise(
        write(tmp_path / "a.tif", mask.view(np.uint8), grid),
        tmp_path / "v.gpkg",
        classes="1=building",
    )
    (found,), _ = features(tmp_path / "v.gpkg", "building")
    assert angles(found.exterior) == pytest.approx([90] * 4, abs=0.01)
    assert found.hausdorff_distance(on_map(house, grid * Affine.scale(4, 2))) < 0.15


@pytest.mark.parametrize(
    "town", ["chateaugiron", pytest.param("pardubice", marks=pytest.mark.slow)]
)
def test_real_footprints_come_back_better_than_their_trace(town, data):
    truth, mask = burnt_footprints(data / "footprints" / f"{town}.gpkg")
    traced, fitted = (drawn(mask, 2048, shape).geometries for shape in ("pixel", "auto"))
    raw, ious = matched_ious(truth, traced), matched_ious(truth, fitted)
    assert ious[raw > 0.6].mean() >= 0.965  # the rest merged with a neighbour when it was burnt
    assert ious.mean() > raw.mean() + 0.02
    assert np.median(corners(fitted)) <= 8
