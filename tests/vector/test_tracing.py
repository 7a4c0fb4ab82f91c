"""`--shape pixel`, and what `--shape auto` guarantees, on any class raster."""

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.features import shapes
from scipy import ndimage

import landtrace
from landtrace.jobs import vectorise as job
from landtrace.options import ShapeOptions
from landtrace.raster.grid import Grid
from landtrace.synthetic import CRS, TRANSFORM
from landtrace.vector import vectoriser
from landtrace.vector.io import spool
from landtrace.vector.polygonise.join import Joiner
from landtrace.vector.polygonise.trace import trace_block
from landtrace.vector.regularise import regulariser
from landtrace.vector.regularise.features import Features
from landtrace.vector.regularise.regulariser import Regulariser
from tests.scenes import features, read, write


def drawn(values, block, shape="pixel", buildings=(1,), seed=None):
    """The features of a raster of codes, traced in blocks, in a shuffled order if `seed` is
    given.
    """
    grid = Grid(*values.shape, TRANSFORM, rasterio.CRS.from_string(CRS))
    blocks = list(grid.box.split(block, block))
    if seed is not None:
        blocks = [blocks[n] for n in np.random.default_rng(seed).permutation(len(blocks))]
    joiner, found = Joiner(blocks), []
    drawing = Regulariser(grid, ShapeOptions(shape=shape, min_area=0), list(buildings), None)
    for box in blocks:
        pieces = trace_block(values[box.slices], np.arange(256, dtype=np.uint8), box, None)
        found += drawing.add(*joiner.add(box, pieces), joiner)
    return Features.joined(found) if found else None


def canonical(geometries):
    return sorted(shapely.to_wkb(shapely.normalize(geometries)))


def gdal_polygons(values, wanted, transform=rasterio.Affine.identity()):  # noqa: B008
    found = shapes(values, np.isin(values, wanted), connectivity=4, transform=transform)
    return np.array([shapely.geometry.shape(shape).simplify(0) for shape, _ in found])


@st.composite
def masks(draw, values=(0, 1, 2, 3, 255)):
    """From pure noise to smooth patches."""
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape, blur = (
        draw(st.tuples(st.integers(4, 70), st.integers(4, 70))),
        draw(st.sampled_from([0, 0.7, 1.5, 3])),
    )
    used = values[: draw(st.integers(2, len(values)))]
    fields = ndimage.gaussian_filter(random.normal(size=(len(used), *shape)), (0, blur, blur))
    mask = np.array(used, np.uint8)[fields.argmax(0)]
    mask[1, 1] = 1
    return mask


@settings(max_examples=150)
@given(masks(), st.integers(5, 80), st.integers(0, 99))
def test_pixel_outlines_are_exactly_gdals_in_any_order_of_blocks(mask, block, seed):
    found = drawn(mask, block, seed=seed)
    assert shapely.is_valid(found.geometries).all()
    assert canonical(found.geometries) == canonical(gdal_polygons(mask, [1, 2, 3]))


@settings(max_examples=200)
@given(masks(), st.integers(9, 80))
def test_drawn_outlines_are_valid_apart_complete_and_close_to_the_trace(mask, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regulariser, "BATCH", 3)  # resolve while neighbours are still unknown
        found, traced = drawn(mask, block, "auto"), drawn(mask, block)
    outlines = found.geometries
    assert shapely.is_valid(outlines).all() and set(shapely.get_type_id(outlines)) == {3}
    assert shapely.area(outlines).sum() == pytest.approx(shapely.union_all(outlines).area, abs=1e-6)
    assert sorted(found.codes) == sorted(traced.codes)
    dense, raw = (shapely.segmentize(shapely.boundary(g), 1) for g in (outlines, traced.geometries))
    own, other = shapely.STRtree(raw).query(dense, "dwithin", 4)
    close = (shapely.hausdorff_distance(dense[own], raw[other]) <= 4) & (
        found.codes[own] == traced.codes[other]
    )
    assert len(set(own[close])) == len(set(other[close])) == len(outlines)


def test_walls_that_all_but_meet_do_not_cut_the_class_between_them_in_two():
    fields = np.random.default_rng(33).normal(size=(4, 41, 40))
    mask = ndimage.gaussian_filter(fields, (0, 0.7, 0.7)).argmax(0).astype(np.uint8)
    assert sorted(drawn(mask, 80, "auto").codes) == sorted(drawn(mask, 80).codes)


@settings(max_examples=100)
@given(masks(values=(1, 2, 3, 4)), st.integers(9, 80))
def test_with_all_classes_neighbours_share_their_edges(mask, block):
    outlines = drawn(mask, block, "auto", [1] * (mask > 1).any().item()).geometries
    assert shapely.coverage_is_valid(outlines)
    assert shapely.area(outlines).sum() == pytest.approx(mask.size)
    assert (
        shapely.union_all(outlines).symmetric_difference(shapely.box(0, 0, *mask.shape[::-1])).area
        < 1e-6
    )


def test_one_lake_across_hundreds_of_blocks_keeps_its_islands():
    lake = np.full((600, 600), 2, np.uint8)
    lake[5::12, 5::12] = lake[6::12, 5::12] = 0
    for shape in ("pixel", "auto"):
        (polygon,) = drawn(lake, 30, shape).geometries
        assert polygon.is_valid and len(polygon.interiors) == 2500


def test_the_landcover_mask_gives_gdals_polygons(data, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "BLOCK_PIXELS", 2**20)
    path = data / "formats/landcoverai_mask_N-33-60-D-c-4-2.tif"
    classes = "1=building,2=woodland,3=water,4=road"
    landtrace.vectorise(path, tmp_path / "pixel.fgb", classes=classes, shape="pixel", min_area=0)
    with rasterio.open(path) as source:
        expected = gdal_polygons(source.read(1), [1, 2, 3, 4], source.transform)
    found = features(tmp_path / "pixel.fgb")[0]
    assert canonical(shapely.set_precision(found, 0.001)) == canonical(
        shapely.set_precision(expected, 0.001)
    )
    landtrace.vectorise(path, tmp_path / "auto.fgb", classes=classes, min_area=0)
    smooth = features(tmp_path / "auto.fgb")[0]
    assert len(smooth) == len(found) and shapely.is_valid(smooth).all()
    assert shapely.area(smooth).sum() == pytest.approx(shapely.union_all(smooth).area, abs=1e-3)


@pytest.mark.parametrize(
    ("dtype", "value", "nodata"),
    [("uint8", 255, None), ("uint16", 511, 65535), ("int32", -7, -9999), ("float32", 3, np.nan)],
)
def test_any_class_raster_is_traced_without_names(dtype, value, nodata, tmp_path):
    values = np.zeros((40, 40), dtype)
    values[5:15, 5:25], values[30:, :] = value, nodata or 0
    result = landtrace.vectorise(
        write(tmp_path / "a.tif", values, nodata=nodata), tmp_path / "v.gpkg", shape="pixel"
    )
    assert [(layer.layer, layer.features) for layer in result.layers] == [(f"class_{value}", 1)]
    assert features(tmp_path / "v.gpkg", f"class_{value}")[0][0].area == 50


def test_min_area_applies_to_the_traced_area(tmp_path):
    values = np.zeros((40, 40), np.uint8)
    values[2:6, 2:6], values[12:15, 2:7] = 1, 1  # 4 and 3.75 square metres
    result = landtrace.vectorise(
        write(tmp_path / "a.tif", values), tmp_path / "v.gpkg", classes="1=building"
    )
    assert result.layers[0].features == 1


def test_a_photo_is_not_a_class_raster(town, tmp_path):
    with pytest.raises(landtrace.InputError, match="one band of whole numbers"):
        landtrace.vectorise(town[0], tmp_path / "v.gpkg")
    with pytest.raises(landtrace.InputError, match="not a class raster"):
        landtrace.vectorise(write(tmp_path / "a.tif", read(town[0]) / 7), tmp_path / "v.gpkg")


def test_vectorising_a_map_later_gives_the_same_regions(town, tmp_path):
    classes = tmp_path / "map.tif"
    landtrace.segment(
        town[0],
        classes,
        vectors=tmp_path / "a.gpkg",
        model="msnet",
        shape="pixel",
        min_confidence=0,
    )
    landtrace.vectorise(classes, tmp_path / "b.gpkg", shape="pixel")
    one, other = (features(tmp_path / name, "building")[0] for name in ("a.gpkg", "b.gpkg"))
    assert len(one) > 10 and canonical(one) == canonical(other)


@settings(max_examples=25)
@given(masks(), st.integers(9, 40), st.sampled_from(["auto", "pixel"]))
def test_features_and_their_order_do_not_depend_on_blocks_or_threads(
    tmp_path_factory, mask, block, shape
):
    folder, found = tmp_path_factory.mktemp("any"), []
    raster = write(folder / "a.tif", mask, nodata=255, tiled=True, blockxsize=16, blockysize=16)
    for side, batch, threads in ((2048, 1000, 1), (block, 3, 5)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("landtrace.raster.source.SCAN_WIDTH", side)
            for name in ("STRIP_HEIGHT", "BLOCK_PIXELS"):
                patch.setattr(job, name, side)
            patch.setattr(regulariser, "BATCH", batch)
            patch.setattr(spool, "FLUSH", batch)
            patch.setattr(vectoriser, "helpers", lambda threads=threads: threads)
            options = {"classes": "1=building,2=water", "shape": shape, "min_area": 0}
            landtrace.vectorise(raster, folder / "v.shp", **options)
        found.append([(folder / name).read_bytes() for name in ("v.shp", "v.dbf")])
    assert found[0] == found[1]
