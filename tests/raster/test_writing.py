"""The COG that is put together from blocks."""

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from landtrace.core.staging import Staging
from landtrace.legend import legend
from landtrace.raster import cog
from landtrace.raster.grid import Grid
from landtrace.raster.write import RasterFile
from landtrace.synthetic import CRS, TRANSFORM
from tests.scenes import blobs, read, write

CLASSES = legend({0: "background", 1: "building", 2: "water"})


def written(path, values, block, seed=0, crs=CRS):
    """Writes the blocks that hold any data, in a shuffled order."""
    grid = Grid(*values.shape[1:], TRANSFORM, rasterio.CRS.from_string(crs))
    floats = len(values) > 1
    blocks = list(grid.box.split(block, block))
    with (
        Staging() as staging,
        RasterFile(path, grid, CLASSES, staging, probabilities=floats) as file,
    ):
        for number in np.random.default_rng(seed).permutation(len(blocks)):
            part = values[:, *blocks[number].slices]
            if (part < 255).any():
                file.add(blocks[number], part.copy)
        file.finish({})
    return path


def overviews(path):
    with rasterio.open(path) as raster:
        count = len(raster.overviews(1))
    for level in range(count):
        with rasterio.open(path, overview_level=level) as overview:
            yield overview.read()


@settings(max_examples=15)
@given(st.tuples(st.integers(1, 2300), st.integers(1, 2300)), st.integers(150, 1100))
def test_the_file_is_the_same_from_any_blocks_in_any_order(tmp_path_factory, shape, block):
    folder, values = tmp_path_factory.mktemp("any"), blobs(shape, size=7)[None]
    values[:, 100:1400, 300:1700] = 255
    path = written(folder / "a.tif", values, block, seed=block)
    assert path.read_bytes() == written(folder / "b.tif", values, 4096).read_bytes()
    assert np.array_equal(read(path, None), values)
    for overview in overviews(path):
        values = values[:, ::2, ::2]
        assert np.array_equal(overview, values)
    assert max(values.shape) <= 512


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_overviews_of_probabilities_average_the_valid_pixels(tmp_path):
    values = np.random.default_rng(0).random((3, 601, 703), np.float32)
    values[:, blobs((601, 703), size=3) == 2] = np.nan
    (overview,) = overviews(written(tmp_path / "a.tif", values, 333))
    assert np.array_equal(read(tmp_path / "a.tif", None), values, equal_nan=True)
    even = np.pad(values, [(0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    expected = np.nanmean(even.reshape(3, 301, 2, 352, 2), axis=(2, 4))
    assert np.allclose(overview, expected, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(("limit", "magic"), [(2**32, b"II*"), (0, b"II+")])
def test_the_layout_is_a_cogs_in_tiff_and_bigtiff(limit, magic, monkeypatch, tmp_path):
    monkeypatch.setattr(cog, "CLASSIC_BYTES", limit)
    values = blobs((1100, 1300))[None]
    path = written(tmp_path / "a.tif", values, 512)
    content, places, directories = path.read_bytes(), [], []
    assert content.startswith(magic) and np.array_equal(read(path, None), values)
    with rasterio.open(path) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        for overview, side in ((1, 1), (0, 2), (None, 3)):
            directories.append(int(raster.get_tag_item("IFD_OFFSET", "TIFF", 1, overview)))
            places += [
                [
                    int(raster.get_tag_item(f"BLOCK_{item}_{x}_{y}", "TIFF", 1, overview))
                    for item in ("OFFSET", "SIZE")
                ]
                for y, x in np.ndindex(side, side)
            ]
    assert places == sorted(places) and directories[::-1] == sorted(directories)
    assert max(directories) < places[0][0]
    for start, size in places:
        assert int.from_bytes(content[start - 4 : start], "little") == size
        assert content[start + size : start + size + 4] == content[start + size - 4 : start + size]


def test_a_class_raster_is_about_as_small_as_gdals(data, tmp_path):
    values = read(data / "test/masks/pardubice_r1c3.tif", None)
    gdals = write(
        tmp_path / "b.tif", values, driver="COG", compress="deflate", resampling="nearest"
    )
    assert written(tmp_path / "a.tif", values, 2048).stat().st_size < 1.1 * gdals.stat().st_size


def test_a_crs_that_geotiff_cannot_hold_survives(tmp_path):
    crs = "+proj=eqearth +lon_0=17 +datum=WGS84"
    with rasterio.open(written(tmp_path / "a.tif", blobs((9, 9))[None], 9, crs=crs)) as raster:
        assert raster.crs == rasterio.CRS.from_string(crs)
