import json
import os
import subprocess
import sys

import numpy as np
import pytest
import shapely
from PIL import Image

from tests.scenes import (
    blobs,
    features,
    iou,
    landtrace_cli,
    names_in,
    on_map,
    painted,
    read,
    write,
    write_polygons,
)


@pytest.mark.slow
def test_the_demo_leaves_a_map_polygons_and_a_preview(tmp_path):
    run = landtrace_cli("demo", cwd=tmp_path)
    folder = tmp_path / "landtrace-demo"
    assert run.returncode == 0 and "synthetic" in run.stdout, run.stderr
    found, truth = read(folder / "classes.tif"), read(folder / "synthetic_truth.tif")
    assert min(iou(found, truth, value) for value in (1, 2)) >= 0.7
    assert len(features(folder / "polygons.gpkg", "building")[0]) > 100
    assert Image.open(folder / "preview.png").size == truth.shape[::-1]


def test_json_is_all_that_is_on_stdout(town, paint, tmp_path):
    run = landtrace_cli("segment", town[0], "-o", tmp_path / "m.tif", "--model", paint, "--json")
    assert sum(json.loads(run.stdout)["pixels"].values()) == 768 * 640
    assert "Mapping 0.5 Mpx on" in run.stderr
    assert json.loads(landtrace_cli("info", "msnet", "--json").stdout)["pixel_size"] == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["segment", "missing.tif", "-o", "m.tif"], "Cannot read missing.tif"),
        (
            ["segment", "a.tif", "-o", "m.tif", "--shape", "round"],
            "--shape is 'round'; expected auto or pixel",
        ),
        (["segment", "a.tif", "-o", "m.tif", "--model", "msnot"], "msnet, mfpinet"),
        (
            ["vectorise", "a.tif", "-o", "v.gpkg", "--classes", "building"],
            "such as 1=building,2=water",
        ),
        (["segment", "a.tif"], "--output"),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments, message, tmp_path):
    run = landtrace_cli(*arguments, cwd=tmp_path)
    assert (run.returncode, run.stdout, names_in(tmp_path)) == (2, "", [])
    assert (
        message in run.stderr and run.stderr.count("Error") == 1 and "Traceback" not in run.stderr
    )


@pytest.mark.parametrize(
    "locale",
    [
        {},
        pytest.param(
            {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, marks=pytest.mark.slow
        ),
    ],
    ids=["UTF-8", "ASCII"],
)
def test_odd_paths_and_another_programs_proj_data_do_no_harm(locale, paint, tmp_path):
    folder, truth = tmp_path / "Žluť 地図 (a&b) #1%20;x=y", blobs((100, 100))
    write(tmp_path / "plain" / "a.tif", painted(truth))
    write_polygons(tmp_path / "plain" / "aoi.gpkg", [on_map(shapely.box(0, 0, 50, 100))])
    (tmp_path / "plain").rename(folder)
    (folder / "proj.db").write_text("not this PROJ's")
    hostile = (
        os.environ | locale | dict.fromkeys(["PROJ_DATA", "PROJ_LIB", "GDAL_DATA"], str(folder))
    )
    outputs = ["-o", folder / "карта.tif", "--vectors", folder / "домы.gpkg"]
    run = landtrace_cli(
        "segment",
        folder / "a.tif",
        *outputs,
        "--aoi",
        folder / "aoi.gpkg",
        "--model",
        paint,
        env=hostile,
    )
    assert run.returncode == 0, run.stderr
    folder.rename(tmp_path / "plain")
    assert np.array_equal(read(tmp_path / "plain" / "карта.tif"), truth[:, :50])
    assert len(features(tmp_path / "plain" / "домы.gpkg", "building")[0]) > 0


def test_help_imports_nothing_heavy():
    script = (
        "import sys, landtrace.cli.main; print({'torch', 'numpy', 'rasterio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.slow
def test_doctor_reports_the_device_and_passes_its_self_test():
    report = json.loads(landtrace_cli("doctor", "--json").stdout)
    assert min(report["self_test"].values()) >= 0.7 and report["versions"]["torch"]
    assert bool(report["no_gpu_because"]) == report["device"].startswith("the CPU")
