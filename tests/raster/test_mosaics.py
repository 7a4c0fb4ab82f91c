import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from affine import Affine

import landtrace
from landtrace.raster.grid import Box
from landtrace.synthetic import TRANSFORM
from tests.raster.seeing import seen, town_pixels
from tests.scenes import (
    blobs,
    features,
    landtrace_cli,
    on_map,
    painted,
    read,
    write,
    write_polygons,
)


def cut(pixels, folder, size, skip=(), **profile):
    for number, box in enumerate(Box(0, 0, *pixels.shape[1:]).split(*size)):
        if number not in skip:
            place = TRANSFORM * Affine.translation(box.left, box.top)
            write(folder / f"sheet {number}.tif", pixels[:, *box.slices], place, **profile)
    return folder


def test_sheets_give_the_merged_files_map_and_polygons(town, tmp_path):
    merged = landtrace.segment(
        town[0], tmp_path / "a.tif", vectors=tmp_path / "a.gpkg", model="msnet"
    )
    sheets = cut(read(town[0], None), tmp_path / "sheets", (300, 290))
    mosaic = landtrace.segment(
        sheets, tmp_path / "b.tif", vectors=tmp_path / "b.gpkg", model="msnet"
    )
    assert np.array_equal(read(mosaic.output), read(merged.output))
    one, other = (features(tmp_path / name, "building")[0] for name in ("a.gpkg", "b.gpkg"))
    assert len(one) > 10 and list(one) == list(other)


def test_a_gap_is_nodata_and_an_earlier_output_is_no_sheet(paint, tmp_path):
    truth = blobs((300, 300))
    sheets = cut(painted(truth), tmp_path, (100, 100), skip=[4])
    truth[100:200, 100:200] = 255
    for _ in range(2):
        assert np.array_equal(
            read(landtrace.segment(sheets, tmp_path / "map.tif", model=paint).output), truth
        )


def test_one_sheets_collar_does_not_hide_its_neighbour(paint, tmp_path):
    truth = blobs((200, 400))
    right = painted(truth)[:, :, 150:]
    right[:, :, :50] = 0
    paths = [
        write(tmp_path / "a.tif", painted(truth)[:, :, :200]),
        write(tmp_path / "b.tif", right, TRANSFORM * Affine.translation(150, 0)),
    ]
    assert np.array_equal(
        read(landtrace.segment(paths, tmp_path / "map.tif", model=paint).output), truth
    )


def test_all_sheets_share_one_scaling(paint, tmp_path):
    pixels = painted(blobs((200, 400))).astype(np.uint16) * 16
    pixels[:, :, 200:] //= 2
    for name, source in (
        ("a", write(tmp_path / "whole.tif", pixels)),
        ("b", cut(pixels, tmp_path / "s", (200, 200))),
    ):
        landtrace.segment(
            source, tmp_path / "map.tif", model=paint, probabilities=tmp_path / f"{name}.tif"
        )
    assert np.array_equal(read(tmp_path / "a.tif"), read(tmp_path / "b.tif"))


def test_a_coarser_sheet_joins_the_finer_grid(paint, tmp_path):
    truth = blobs((200, 400))
    coarse = write(
        tmp_path / "b.tif", painted(truth)[:, ::2, 200::2], TRANSFORM * Affine(2, 0, 200, 0, 2, 0)
    )
    paths = [coarse, write(tmp_path / "a.tif", painted(truth)[:, :, :200])]
    assert np.array_equal(
        read(landtrace.segment(paths, tmp_path / "map.tif", model=paint).output), truth
    )


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"crs": "EPSG:32634"}, r"odd\.tif has the CRS"),
        ({"values": np.ones((4, 9, 9), np.uint8)}, r"odd\.tif has the bands"),
    ],
)
def test_a_sheet_that_differs_is_refused_by_name(odd, message, paint, tmp_path):
    pixels = painted(blobs((50, 50)))
    paths = [
        write(tmp_path / "a.tif", pixels),
        write(tmp_path / "odd.tif", **{"values": pixels} | odd),
    ]
    with pytest.raises(landtrace.InputError, match=message):
        landtrace.segment(paths, tmp_path / "map.tif", model=paint)


def test_far_apart_sheets_plan_only_their_own_blocks(paint, tmp_path):
    pixels = painted(blobs((100, 100)))
    paths = [
        write(tmp_path / f"{n}.tif", pixels, TRANSFORM * Affine.translation(n, n))
        for n in (0, 6000)
    ]
    planned = set()

    def look(stage, fraction):
        planned.update(path.name for path in tmp_path.glob("*-work/*/*.block"))

    landtrace.segment(paths, tmp_path / "map.tif", model=paint, block_size=512, progress=look)
    assert planned == {"0_0.block", "5632_5632.block"}
    with rasterio.open(tmp_path / "map.tif") as result:
        assert np.array_equal(
            result.read(1, window=((6000, 6100), (6000, 6100))), blobs((100, 100))
        )


@pytest.mark.slow
@pytest.mark.parametrize("side", [20, 100])
def test_many_sheets_need_few_file_handles(side, paint, tmp_path):
    resource = pytest.importorskip("resource")
    truth = blobs((side * 16, side * 16))
    sheets = cut(painted(truth), tmp_path / "sheets", (16, 16))
    run = landtrace_cli(
        *("segment", sheets, "-o", tmp_path / "map.tif", "--model", paint),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
    )
    assert run.returncode == 0, run.stderr
    assert np.array_equal(read(tmp_path / "map.tif"), truth)


EAST = TRANSFORM * Affine.translation(512, 0)


@pytest.mark.parametrize("whites", [(4095, 255), (255, 65535), (1023, 4095)])
def test_sheets_of_different_bit_depth_are_each_scaled_rightly(whites, tmp_path):
    pixels = town_pixels()
    pixels[:, 40:60, ::4] = 250  # so that the values tell the depth
    for name, white, place in zip("ab", whites, (TRANSFORM, EAST), strict=True):
        write(tmp_path / f"{name}.tif", (pixels * (white / 255)).round().astype(np.uint16), place)
    assert abs(seen(tmp_path)[0] - np.tile(pixels, 2)).max() < 0.2


def test_a_sheet_of_dark_sea_keeps_the_scaling_of_its_mosaic(tmp_path):
    sea = np.random.default_rng(0).integers(28, 36, (3, 512, 512))
    write(tmp_path / "a.tif", town_pixels().astype(np.uint16) * 16)
    write(tmp_path / "b.tif", sea.astype(np.uint16) * 16, EAST)
    assert abs(seen(tmp_path)[0][:, :, 512:] - sea).max() < 0.2


def test_one_unfamiliar_sheet_is_corrected_or_refused_by_name(tmp_path):
    write(tmp_path / "a.tif", town_pixels())
    write(tmp_path / "b.tif", town_pixels() // 4, EAST)
    pixels = seen(tmp_path)[0]
    assert np.array_equal(pixels[:, :, :512], town_pixels())
    assert pixels[:, :, 512:].mean() == pytest.approx(town_pixels().mean(), rel=0.25)
    write(tmp_path / "b.tif", town_pixels()[[1, 1, 1]], EAST)
    with pytest.raises(landtrace.InputError, match=r"b\.tif is grey"):
        seen(tmp_path)


@pytest.mark.parametrize(
    ("name", "driver"), [("east/b.tif", "GTiff"), ("b.bil", "EHdr"), ("b.dat", "ENVI")]
)
def test_a_folder_stands_for_its_sheets_at_any_depth_and_in_any_format(name, driver, tmp_path):
    write(tmp_path / "a.tif", town_pixels())
    write(tmp_path / name, town_pixels(), EAST, driver=driver)
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "all.vrt", driver="VRT")
    write_polygons(tmp_path / "roofs.gpkg", [on_map(shapely.box(0, 0, 9, 9))])
    (tmp_path / "notes.md").write_text("Flown in May.")
    pixels, valid = seen(tmp_path)
    assert valid.all() and np.array_equal(pixels, np.tile(town_pixels(), 2))


def test_a_virtual_raster_of_a_file_elsewhere_is_a_sheet(tmp_path):
    write(tmp_path / "sheets" / "a.tif", town_pixels())
    write(tmp_path / "b.tif", town_pixels(), EAST)
    rasterio.shutil.copy(tmp_path / "b.tif", tmp_path / "sheets" / "b.vrt", driver="VRT")
    assert np.array_equal(seen(tmp_path / "sheets")[0], np.tile(town_pixels(), 2))


def test_a_tile_index_is_mapped_unless_a_file_is_missing(tmp_path):
    sheets = [
        write(tmp_path / "a.tif", town_pixels()),
        write(tmp_path / "b.tif", town_pixels(), EAST),
    ]
    outlines = [on_map(shapely.box(left, 0, left + 512, 512)) for left in (0, 512)]
    index = write_polygons(tmp_path / "index.gti.gpkg", outlines, location=[*map(str, sheets)])
    assert np.array_equal(seen(index)[0], np.tile(town_pixels(), 2))
    sheets[1].unlink()
    with pytest.raises(landtrace.InputError, match=r"lists .*b\.tif, which is missing"):
        seen(index)
