"""How input is read, with a model whose right answer is known."""

import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from rasterio.control import GroundControlPoint

import landtrace
from landtrace.raster.grid import Box
from landtrace.raster.source import Source
from landtrace.synthetic import CRS, TRANSFORM
from landtrace.vector.io.read import Polygons
from tests.scenes import blobs, features, landtrace_cli, names_in, painted, read, write

TRUTH = blobs((400, 520))


@pytest.fixture
def segment(paint, tmp_path):
    def run(path, **options):
        return read(
            landtrace.segment(path, tmp_path / "out" / "map.tif", model=paint, **options).output
        )

    return run


def test_a_zero_in_one_band_is_a_colour_but_minus_9999_is_not(segment, tmp_path):
    pixels = painted(TRUTH).astype(np.int16)
    pixels[2, 50:60, 50:60], pixels[:, 90:95, 90:95] = 0, 0
    found = segment(write(tmp_path / "a.tif", pixels, nodata=0))
    assert (found[50:60, 50:60] != 255).all() and (found == 255).sum() == 25
    pixels[2, 50:60, 50:60] = -9999
    assert (segment(write(tmp_path / "b.tif", pixels, nodata=-9999)) == 255).sum() == 100


def test_a_collar_is_nodata_but_a_white_roof_and_a_black_shadow_are_not(segment, tmp_path):
    pixels, (rows, cols) = painted(TRUTH), np.indices(TRUTH.shape)
    collar = rows + cols < 200
    pixels[:, collar] = 0
    pixels[:, 200:260, 200:280], pixels[:, 370:, 300:360] = 0, 0  # shadows, one at the edge
    pixels[:, 100:160, 460:], pixels[:, 280:340, 100:200] = 255, 255  # roofs, likewise
    path = write(tmp_path / "a.tif", pixels)
    assert np.array_equal(segment(path, block_size=96) == 255, collar)
    assert (segment(path, nodata="none") != 255).all()


def test_nearly_black_water_at_the_edge_is_no_collar(segment, tmp_path):
    pixels = painted(TRUTH)
    pixels[:, :150] = np.random.default_rng(0).integers(0, 4, pixels[:, :150].shape)
    assert (segment(write(tmp_path / "a.tif", pixels)) != 255).all()


@pytest.mark.parametrize("value", [0, 255])
def test_a_slanted_collar_with_jpeg_noise_is_nodata(value, segment, tmp_path):
    truth = blobs((1800, 1700), size=50)
    pixels, (rows, cols) = painted(truth), np.indices(truth.shape)
    depth = 500 - rows - 0.3 * cols
    pixels[:, depth > 0] = value
    found = segment(
        write(tmp_path / "a.tif", pixels, compress="jpeg", photometric="ycbcr", tiled=True)
    )
    assert (found[depth > 0] == 255).mean() > 0.995
    assert (found[depth > 12] == 255).all()
    assert (found[depth < -2] != 255).all()


def test_an_area_of_interest_does_not_change_the_scaling(segment, tmp_path):
    pixels = painted(TRUTH).astype(np.uint16) * 20
    pixels[:, :100, :100] //= 4
    path = write(tmp_path / "a.tif", pixels)
    corner = Polygons(
        "corner", np.array([shapely.box(500_000, 5_539_950, 500_050, 5_540_000)]), CRS
    )
    segment(path, probabilities=tmp_path / "whole.tif")
    segment(path, probabilities=tmp_path / "part.tif", aoi=corner)
    assert np.array_equal(read(tmp_path / "part.tif"), read(tmp_path / "whole.tif")[:100, :100])


def test_values_that_fit_no_bit_depth_are_refused_until_their_range_is_given(segment, tmp_path):
    path = write(tmp_path / "a.tif", painted(TRUTH) / np.float32(2550))
    with pytest.raises(landtrace.InputError, match="--value-range"):
        segment(path)
    assert np.array_equal(segment(path, value_range="0,0.1"), TRUTH)


def test_bands_are_taken_by_description_or_by_choice(segment, tmp_path):
    path = write(tmp_path / "a.tif", painted(TRUTH)[::-1])
    assert np.array_equal(segment(path, bands="3,2,1"), TRUTH)
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = ("Blue", "Green", "Red")
    assert np.array_equal(segment(path), TRUTH)


@pytest.mark.parametrize(
    ("crs", "transform", "pixel_area"),
    [
        (
            "EPSG:3857",
            Affine(1, 0, 1_000_000, 0, -1, 8_399_938),
            0.25 * 1.0034,
        ),  # at 60 degrees north
        ("EPSG:4326", Affine(9e-6, 0, 10, 0, -4.5e-6, 60.001), 0.50220 * 0.50136),
        ("EPSG:2263", Affine(2, 0, 1_000_000, 0, -2, 200_000), (2 * 1200 / 3937) ** 2),
        (
            "EPSG:27572",
            Affine(0.5, 0, 600_000, 0, -0.5, 2_200_000),
            0.25,
        ),  # its angles are in grads
        ('LOCAL_CS["site",UNIT["metre",1]]', Affine(0.5, 0, 10, 0, -0.5, 900), 0.25),
    ],
)
def test_areas_are_on_the_ground_in_any_crs(crs, transform, pixel_area, segment, tmp_path):
    found = segment(
        write(tmp_path / "a.tif", painted(TRUTH), transform, crs),
        vectors=tmp_path / "v.gpkg",
        shape="pixel",
        min_area=0,
    )
    area = features(tmp_path / "v.gpkg", "building")[1]["area_m2"].sum()
    assert area == pytest.approx((found == 1).sum() * pixel_area, rel=0.001)


def test_a_given_pixel_size_sets_the_areas_now_and_when_the_map_is_vectorised(segment, tmp_path):
    truth = np.zeros((200, 200), np.uint8)
    truth[20:50, 20:60] = truth[100:110, 100:110] = 1  # 300 and 25 square metres
    feet_as_metres = Affine(1.64, 0, 500_000, 0, -1.64, 5_540_000)
    path = write(tmp_path / "a.tif", painted(truth), feet_as_metres)
    segment(path, vectors=tmp_path / "a.gpkg", pixel_size=0.5, min_area=30)
    landtrace.vectorise(tmp_path / "out" / "map.tif", tmp_path / "b.gpkg", min_area=30)
    for name in ("a.gpkg", "b.gpkg"):
        assert features(tmp_path / name, "building")[1]["area_m2"] == pytest.approx([300], rel=0.01)


@pytest.mark.parametrize("overlap", [128, 256, 384])
def test_a_scene_smaller_than_the_overlap_is_one_tile(overlap, tmp_path):
    path = write(tmp_path / "a.tif", painted(TRUTH)[:, :100, :256])
    result = landtrace.segment(path, tmp_path / "map.tif", model="msnet", overlap=overlap)
    assert sum(result.pixels.values()) == 100 * 256


def test_a_world_file_needs_only_the_crs(segment, tmp_path):
    path = write(tmp_path / "a.png", painted(TRUTH), crs=None, driver="PNG", worldfile=True)
    (tmp_path / "a.png.aux.xml").unlink(missing_ok=True)
    with pytest.raises(landtrace.InputError, match=r"has no CRS.*--crs"):
        segment(path)
    assert np.array_equal(segment(path, crs=CRS), TRUTH)
    with rasterio.open(tmp_path / "out" / "map.tif") as result:
        assert (result.crs, result.transform) == (CRS, TRANSFORM)


GCPS = [
    GroundControlPoint(r, c, 500_000 + c / 2, 5_540_000 - r / 2)
    for r, c in ((0, 0), (0, 9), (9, 0))
]


@pytest.mark.parametrize(
    ("profile", "options", "message"),
    [
        ({"values": TRUTH}, {}, "has 1 band of imagery.*red, green, blue.*--bands"),
        ({}, {"bands": "1,2,7"}, "names band 7"),
        ({}, {"bands": "1,2"}, "names 2 bands"),
        ({"transform": Affine(2.5, 0, 5e5, 0, -2.5, 5e6)}, {}, "pixels of 2.5 m.*--pixel-size"),
        ({"transform": None, "gcps": GCPS}, {}, "control points only.*[Ww]arp"),
        ({"crs": "EPSG:4326"}, {}, "not on the Earth.*--crs"),
        ({"transform": Affine(5e-6, 0, 15, 0, -5e-6, 50)}, {}, "times finer.*--crs"),
        ({}, {"crs": "nonsense"}, "--crs is 'nonsense'"),
        ({}, {"overlap": 120}, "--overlap is 120"),
        ({}, {"min_area": "-1"}, "--min-area is '-1'"),
        ({"values": np.ones((3, 9, 9), np.complex64)}, {}, "real numbers"),
    ],
)
def test_what_cannot_give_a_right_map_is_refused(profile, options, message, segment, tmp_path):
    path = write(tmp_path / "a.tif", **{"values": painted(TRUTH)} | profile)
    with pytest.raises(landtrace.InputError, match=message):
        segment(path, **options)
    assert names_in(tmp_path) == ["a.tif"]


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("a.tif", {"tiled": True, "compress": "deflate"}),
        ("a.tif", {}),
        ("a.jpg", {"driver": "JPEG"}),
        ("a.png", {"driver": "PNG"}),
        ("a.jp2", {"driver": "JP2OpenJPEG"}),
    ],
)
def test_a_truncated_file_is_refused_and_leaves_nothing(name, profile, segment, tmp_path):
    path = write(tmp_path / name, painted(blobs((900, 900), size=3)), **profile)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(landtrace.InputError, match="Cannot read"):
        segment(path, block_size=256)
    assert list(tmp_path.glob("out/*")) == []


def test_a_map_is_not_taken_for_imagery(segment, paint, tmp_path):
    segment(write(tmp_path / "a.tif", painted(TRUTH)))
    with pytest.raises(landtrace.InputError, match="a map that Landtrace made"):
        landtrace.segment(tmp_path / "out" / "map.tif", tmp_path / "again.tif", model=paint)


def test_a_virtual_raster_whose_source_is_gone_is_refused(segment, tmp_path):
    rasterio.shutil.copy(
        write(tmp_path / "a.tif", painted(TRUTH)), tmp_path / "a.vrt", driver="VRT"
    )
    (tmp_path / "a.tif").unlink()
    with pytest.raises(landtrace.InputError, match=r"Cannot read.*a\.tif"):
        segment(tmp_path / "a.vrt")


@contextmanager
def serving(content, failing=range(0)):
    """A loopback server of one file, whose `failing` bytes give errors."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.answer(200, {"Content-Length": len(content), "Accept-Ranges": "bytes"})

        def do_GET(self):
            first, last = map(
                int, self.headers.get("Range", f"=0-{len(content)}").split("=")[1].split("-")
            )
            part = content[first : last + 1]
            if failing and first < failing.stop and last >= failing.start:
                self.answer(500, {"Content-Length": 0})
            elif self.answer(
                206,
                {
                    "Content-Length": len(part),
                    "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}",
                },
            ):
                self.wfile.write(part)

        def answer(self, status, headers):
            found = self.path.split("?")[0].endswith("/scene.tif")
            self.send_response(status if found else 404)
            for name, value in (headers if found else {"Content-Length": 0}).items():
                self.send_header(name, value)
            self.end_headers()
            return found

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/scene.tif"
        server.shutdown()


@pytest.mark.slow
def test_a_cog_by_url_is_mapped_unless_the_server_fails_midway(paint, tmp_path):
    truth = blobs((1600, 1600), size=4)
    content = write(
        tmp_path / "a.tif", painted(truth), driver="COG", compress="none", overviews="none"
    ).read_bytes()
    with serving(content) as url:
        assert (
            landtrace_cli(
                "segment", f"{url}?token=secret", "-o", tmp_path / "good.tif", "--model", paint
            ).returncode
            == 0
        )
    assert np.array_equal(read(tmp_path / "good.tif"), truth)
    assert b"secret" not in (tmp_path / "good.tif").read_bytes()
    with serving(content, range(len(content) * 35 // 100, len(content) * 36 // 100)) as url:
        run = landtrace_cli(
            "segment", url, "-o", tmp_path / "bad.tif", "--model", paint, "--block-size", 512
        )
    assert run.returncode == 2 and "Cannot read" in run.stderr
    assert not [name for name in names_in(tmp_path) if "bad" in name]


@pytest.mark.parametrize(
    "profile",
    [
        {"tiled": True, "blockxsize": 208, "blockysize": 112, "compress": "deflate"},
        {"compress": "lzw"},
        {"compress": "deflate", "blockysize": 2300},
        {"driver": "PNG"},
    ],
    ids=["tiles", "strips", "one strip", "png"],
)
def test_threads_that_share_a_file_read_the_right_pixels(profile, tmp_path):
    pixels = painted(blobs((2300, 2200), size=5))
    corners = np.sort(np.random.default_rng(0).choice(2200, (24, 2, 2), replace=False), axis=1)
    boxes = [Box(*corner.ravel().tolist()) for corner in corners]
    with Source(write(tmp_path / "a", pixels, **profile)) as source, ThreadPoolExecutor(6) as pool:
        source.share()
        for box, values in zip(boxes, pool.map(partial(source.read, [3, 1]), boxes), strict=True):
            assert np.array_equal(values, pixels[[2, 0]][:, *box.slices])


def test_a_large_raster_is_thinned_in_strips_to_the_same_pixels(monkeypatch, tmp_path):
    monkeypatch.setattr("landtrace.raster.source.THREADED_PIXELS", 1000)
    pixels = np.random.default_rng(0).integers(0, 255, (1, 1001, 777), np.uint8)
    with Source(write(tmp_path / "a.tif", pixels)) as source:
        thinned = source.read([1], Box(0, 0, 1001, 777), (93, 71))
    rows, cols = (
        ((np.arange(n) + 0.5) * side / n).astype(int) for n, side in ((93, 1001), (71, 777))
    )
    assert np.array_equal(thinned, pixels[:, rows][..., cols])


@pytest.mark.parametrize(("profile", "width"), [({}, 3000), ({"tiled": True}, 2048)])
def test_a_scan_covers_the_raster_in_boxes_that_suit_its_storage(profile, width, tmp_path):
    with Source(write(tmp_path / "a.tif", np.zeros((700, 3000), np.uint8), **profile)) as source:
        boxes = source.scan(2**19, least_height=256)
    assert boxes[0] == Box(0, 0, 256, width)
    assert sum(np.prod(box.shape) for box in boxes) == 700 * 3000
