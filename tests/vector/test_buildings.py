"""Single buildings, drawn with the evidence of the photo and of the network's outline output."""

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from scipy import ndimage
from shapely import affinity

import landtrace
from landtrace.options import SegmentOptions
from landtrace.raster.classmap import MODEL_PIXEL_SIZE
from landtrace.raster.grid import Box, Grid
from landtrace.synthetic import CRS, TRANSFORM
from landtrace.vector.io.area import burn
from landtrace.vector.polygonise.join import Joiner
from landtrace.vector.polygonise.trace import trace_block
from landtrace.vector.regularise.evidence import Evidence
from landtrace.vector.regularise.features import Features, Shape
from landtrace.vector.regularise.regulariser import Regulariser
from tests.scenes import features, on_map, read, write, write_polygons
from tests.vector.test_tracing import canonical
from tests.vector.test_walls import angles

BOX = Box(0, 0, 160, 160)


def placed(shapes, turn):
    moved = [affinity.rotate(shape, turn, origin=(0, 0)) for shape in shapes]
    x, y = shapely.union_all(moved).centroid.coords[0]
    return np.array([affinity.translate(shape, 80.3 - x, 80.6 - y) for shape in moved])


def blurred(shapes, sigma):
    return ndimage.gaussian_filter(burn(np.array(shapes, object), BOX).astype(float), sigma)


def drawn(
    houses, lines=None, water=None, block=160, parcels=None, blur=1.5, strength=0.8, **options
):
    """What is made of a network's blurred view of `houses`, whose outline output shows `lines`."""
    built = blurred(houses, blur)
    classes = (built > 0.5).astype(np.uint8)
    if water is not None:
        classes[burn(np.array([water]), BOX) & (classes == 0)] = 2
    lines = shapely.boundary(houses) if lines is None else lines
    planes = np.stack(
        [np.maximum(built, 1 - built), strength * blurred(shapely.buffer(lines, 1.2), 0.8)]
    )
    planes = (255 * planes).astype(np.uint8)
    photo = 60 + 120 * blurred(houses, 0.5)[None].astype(np.float32)
    evidence = Evidence(lambda b: photo[:, *b.slices], lambda b: planes[:, *b.slices].copy())
    grid = Grid(*BOX.shape, TRANSFORM, rasterio.CRS.from_string(CRS))
    blocks = list(BOX.split(block, block))
    joiner = Joiner(blocks)
    regulariser = Regulariser(grid, SegmentOptions(**options), [1], 0.5, 1, evidence, parcels)
    found = []
    for box in blocks:
        codebook = np.arange(256, dtype=np.uint8)
        pieces = trace_block(classes[box.slices], codebook, box, planes[0][box.slices])
        found += regulariser.add(*joiner.add(box, pieces), joiner)
    return Features.joined(found) if found else None


def best_ious(truth, found):
    both = shapely.area(shapely.intersection(truth[:, None], found))
    return (both / shapely.area(shapely.union(truth[:, None], found))).max(1)


def terrace(turn):
    return placed([shapely.box(16 * n, 3 * (n == 2), 16 * n + 16, 24) for n in range(5)], turn)


@pytest.mark.parametrize("turn", [0, 17, 45, 71])
def test_a_terrace_comes_out_as_houses_that_share_their_walls_exactly(turn):
    found = drawn(terrace(turn)).geometries
    assert len(found) == 5 and best_ious(terrace(turn), found).min() > 0.8
    assert shapely.coverage_is_valid(found)
    assert shapely.union_all(found).geom_type == "Polygon"
    assert not shapely.union_all(found).interiors


def test_back_to_back_houses_are_divided_both_ways():
    fronts = [shapely.box(20 * n, 0, 20 * n + 20, 20) for n in range(3)]
    houses = placed([*fronts, shapely.box(0, 20, 30, 40), shapely.box(30, 20, 60, 40)], 25)
    found = drawn(houses).geometries
    assert len(found) == 5 and best_ious(houses, found).min() > 0.8


def test_a_line_that_does_not_cross_the_roof_does_not_cut_it():
    (house,) = placed([shapely.box(0, 0, 60, 40)], 0)
    x, y = house.centroid.coords[0]
    ridge = shapely.LineString([(x, y - 20), (x, y - 8)])
    assert len(drawn([house], [house.boundary, ridge])) == 1


@pytest.mark.parametrize(("across", "parts"), [(False, 1), (True, 2)])
def test_a_faint_line_divides_a_barn_across_but_not_along_its_ridge(across, parts):
    line = [(30, 0), (30, 20)] if across else [(0, 10), (60, 10)]
    barn, line = placed([shapely.box(0, 0, 60, 20), shapely.LineString(line)], 12)
    assert len(drawn([barn], [line], strength=0.2)) == parts


def test_a_long_party_wall_follows_its_own_wing():
    wing = affinity.rotate(shapely.box(0, 0, 90, 100), 5, origin=(0, 0))
    wall = affinity.rotate(shapely.LineString([(0, 50), (90, 50)]), 5, origin=(0, 0))
    block, wall = placed([wing.union(shapely.box(-20, -10, 110, 15)), wall], 0)
    one, other = drawn([block], [wall]).geometries
    assert one.intersection(other).hausdorff_distance(wall) < 2


def test_a_blurred_house_with_square_edges_in_the_photo_is_not_drawn_round():
    cross = shapely.box(-15, -9, 15, 9).union(shapely.box(-9, -15, 9, 15))
    (found,) = drawn(placed([cross], 20), blur=5).geometries
    assert np.median(angles(found.exterior)) == pytest.approx(90, abs=0.01)


def test_buildings_are_the_same_at_any_block_size():
    assert canonical(drawn(terrace(17), block=23).geometries) == canonical(
        drawn(terrace(17)).geometries
    )


@pytest.mark.parametrize("turn", [8, 22, 37, 58])
def test_the_photo_gives_a_blurred_house_its_direction(turn):
    (found,) = drawn(placed([shapely.box(0, 0, 15, 14)], turn), blur=4).geometries
    dx, dy = np.diff(shapely.get_coordinates(found)[:2], axis=0)[0]
    assert angles(found.exterior) == pytest.approx([90] * 4, abs=0.01)
    assert (np.degrees(np.arctan2(dy, dx)) - turn + 45) % 90 - 45 == pytest.approx(0, abs=3)


def test_strong_evidence_keeps_slanted_walls_courtyards_and_round_buildings():
    slanted = shapely.Polygon([(0, 0), (100, 0), (100 - 60 / 3**0.5, 60), (0, 60)])
    (found,) = drawn(placed([slanted], 17)).geometries
    assert angles(found.exterior) == pytest.approx([60, 90, 90, 120], abs=3)
    (found,) = drawn(
        placed([shapely.box(0, 0, 80, 60) - shapely.box(20, 20, 60, 40)], 24)
    ).geometries
    assert len(found.interiors) == 1
    (found,) = drawn([shapely.Point(80, 80).buffer(25)]).geometries
    assert angles(found.exterior).max() < 25


@pytest.mark.parametrize(
    "house",
    [shapely.Point(0, 0).buffer(25), shapely.Polygon([(0, 0), (100, 0), (65, 60), (0, 60)])],
)
def test_shape_square_forces_right_angles(house):
    (house,) = placed([house], 17)
    (found,) = drawn([house], shape="square").geometries
    assert angles(found.exterior) == pytest.approx(90, abs=0.01)
    assert best_ious(np.array([house]), np.array([found]))[0] > 0.88


@pytest.mark.parametrize("metres", [0, 0.5, 0.8, 1.5])
def test_no_outline_moves_by_more_than_the_tolerance(metres):
    house = placed([shapely.box(0, 0, 50, 30) | shapely.box(20, 25, 28, 33)], 31)
    outlines = [
        drawn(house, **o).geometries[0] for o in ({"tolerance": metres}, {"shape": "pixel"})
    ]
    moved = shapely.hausdorff_distance(*shapely.segmentize(shapely.boundary(outlines), 0.25))
    assert moved * 0.5 <= metres


def test_water_follows_the_wall_of_a_building_that_stands_in_it():
    lake = shapely.box(20, 20, 140, 85)
    found = drawn(placed([shapely.box(0, 0, 50, 30)], 20), water=lake)
    (house,), (water,) = (found[found.codes == code].geometries for code in (1, 2))
    assert found[found.codes == 1].shapes.tolist() == [Shape.FITTED]
    assert np.count_nonzero(angles(house.exterior) > 1) == 4
    assert shapely.coverage_is_valid([house, water]) and not house.union(water).interiors


def test_parcels_divide_a_roof_but_leave_no_sliver_where_it_leans():
    (house,) = placed([shapely.box(0, 0, 60, 24)], 0)
    left, top = house.bounds[:2]
    parcels = np.array([shapely.box(left + x, top + 2, left + x + 30, 150) for x in (2, 32)])
    found = drawn([house], parcels=parcels).geometries
    assert sorted(shapely.area(found)) == pytest.approx([28 * 24, 32 * 24], rel=0.08)
    assert shapely.coverage_is_valid(found)


def test_doubtful_polygons_are_left_out():
    houses = np.array([shapely.box(10, 10, 90, 90), shapely.box(120, 120, 128, 128)])
    assert len(drawn(houses, blur=2.5, min_confidence=0)) == 2
    assert shapely.area(drawn(houses, blur=2.5, min_confidence=0.8).geometries) > 6000


@pytest.mark.parametrize("finer", [1, 2])
def test_vectorise_takes_a_photo_on_any_grid_and_parcels(finer, tmp_path):
    houses = placed([shapely.box(0, 0, 15, 14), shapely.box(40, 0, 100, 24)], 22)
    classes = write(tmp_path / "classes.tif", (blurred(houses, 4) > 0.5).astype(np.uint8))
    photo = ndimage.zoom(
        50 + 150 * blurred(houses, 0.5), finer, order=1, grid_mode=True, mode="nearest"
    )
    photo = write(
        tmp_path / "photo.tif", photo.astype(np.uint8), TRANSFORM * Affine.scale(1 / finer)
    )
    plot = on_map(shapely.box(houses[1].centroid.x, 0, 160, 160))
    parcels = write_polygons(tmp_path / "parcels.gpkg", [plot])
    with rasterio.open(classes, "r+") as raster:
        raster.update_tags(**{MODEL_PIXEL_SIZE: 0.5})
    options = {"classes": "1=building", "imagery": photo, "split_by": parcels}
    landtrace.vectorise(classes, tmp_path / "found.gpkg", **options)
    small, *halves = sorted(features(tmp_path / "found.gpkg", "building")[0], key=shapely.area)
    dx, dy = np.diff(shapely.get_coordinates(small)[:2], axis=0)[0]
    assert np.degrees(np.arctan2(-dy, dx)) % 90 == pytest.approx(22, abs=3)
    assert len(halves) == 2 and halves[0].area == pytest.approx(halves[1].area, rel=0.05)
    elsewhere = write(tmp_path / "far.tif", read(photo), TRANSFORM * Affine.translation(9000, 0))
    with pytest.raises(landtrace.InputError, match="does not lie on the class raster"):
        landtrace.vectorise(classes, tmp_path / "found.gpkg", imagery=elsewhere)
