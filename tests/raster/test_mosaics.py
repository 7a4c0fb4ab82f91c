import numpy as np
import pytest
import rasterio
from affine import Affine

import landtrace
from landtrace.raster.grid import Box
from landtrace.synthetic import TRANSFORM
from tests.scenes import blobs, features, landtrace_cli, painted, read, write


def cut(pixels, folder, size, skip=(), **profile):
    for number, box in enumerate(Box(0, 0, *pixels.shape[1:]).split(*size)):
        if number not in skip:
            place = TRANSFORM * Affine.translation(box.left, box.top)
            write(folder / f"sheet {number}.tif", pixels[:, *box.slices], place, **profile)
    return folder


def test_sheets_give_the_merged_files_map_and_polygons(town, tmp_path):
    merged = landtrace.segment(town[0], tmp_path / "a.tif", vectors=tmp_path / "a.gpkg")
    sheets = cut(read(town[0], None), tmp_path / "sheets", (300, 290))
    mosaic = landtrace.segment(sheets, tmp_path / "b.tif", vectors=tmp_path / "b.gpkg")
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


@pytest.mark.parametrize("side", [20, pytest.param(100, marks=pytest.mark.slow)])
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
