"""Every file of the real collection of odd rasters has a right outcome."""

import numpy as np
import pytest
import rasterio

import landtrace
from tests.scenes import names_in, read


def everywhere(source):
    return np.ones(source.shape, bool)


def by_mask(source):
    return source.read_masks(1) > 0


MAPPED = {
    "epsg4326_rgb.tif": everywhere,
    "external_mask.tif": by_mask,
    "internal_mask.tif": by_mask,
    "nir_tagged_as_alpha.tif": everywhere,
    "nir_untagged.tif": everywhere,
    "nodata_rgb.tif": lambda source: source.read().any(0),
    "rgba_aerial.tif": by_mask,
    "rgba_plus_nodata.tif": lambda source: (source.read(4) > 0) & source.read([1, 2, 3]).any(0),
    "webp.tif": everywhere,
    "ycbcr_jpeg_masked_3857.tif": by_mask,
}
REFUSED = {
    "all_nodata_bgrn.tif": "pixels of 3 m.*--pixel-size",
    "geostationary_crs.tif": "needs 2 m or finer",
    "jpeg2000.jp2": "needs 2 m or finer",
    "no_georef.jpg": "not georeferenced.*--pixel-size",
    "rotated.tif": "has no CRS.*--crs",
    "tiny_51px.tif": "needs 2 m or finer",
    "uint16_bgra.tif": "--value-range",
    "uint16_rgb.tif": "needs 2 m or finer",
}


def test_every_file_is_covered(data):
    assert {name for name in names_in(data / "rasters") if not name.endswith(".msk")} == {
        *MAPPED,
        *REFUSED,
    }


@pytest.mark.parametrize("name", MAPPED)
def test_just_the_imagery_is_mapped(name, data, tmp_path):
    found = read(
        landtrace.segment(data / "rasters" / name, tmp_path / "map.tif", model="msnet").output
    )
    with rasterio.open(data / "rasters" / name) as source:
        assert np.array_equal(found != 255, MAPPED[name](source))
    assert (found[found != 255] == 1).mean() < 0.6


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_with_the_cause(name, data, tmp_path):
    with pytest.raises(landtrace.InputError, match=REFUSED[name]):
        landtrace.segment(data / "rasters" / name, tmp_path / "map.tif")
    assert names_in(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "options", "mapped"),
    [
        ("no_georef.jpg", {"pixel_size": 0.2}, 1),
        ("tiny_51px.tif", {"pixel_size": 0.5}, 1),
        ("all_nodata_bgrn.tif", {"pixel_size": 0.5}, 0),
        (
            "jpeg2000.jp2",
            {"pixel_size": 0.5, "bands": "1,1,1", "value_range": "0,20000", "nodata": "none"},
            1,
        ),
    ],
)
def test_the_option_that_a_refusal_names_lets_the_file_through(
    name, options, mapped, data, tmp_path
):
    found = read(
        landtrace.segment(
            data / "rasters" / name, tmp_path / "map.tif", model="msnet", **options
        ).output
    )
    assert (found != 255).mean() == mapped
