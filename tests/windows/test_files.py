"""Drives, long paths and files that other programs hold, on Windows or under Wine."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import landtrace
from landtrace.core.files import extended_length
from landtrace.errors import InputError
from tests.scenes import blobs, features, landtrace_cli, names_in, painted, read, write

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs `tasks.py test --windows`")
CLASSES = blobs((256, 256))


@pytest.fixture
def image(tmp_path):
    path = tmp_path / "ortho.tif"
    write(path, painted(CLASSES))
    return path


@pytest.mark.parametrize(
    ("path", "extended"),
    [
        (r"D:\maps", r"\\?\D:\maps"),
        (r"\\server\share\maps", r"\\?\UNC\server\share\maps"),
        (r"\\?\D:\maps", r"\\?\D:\maps"),
    ],
)
def test_a_long_path_gets_the_prefix_of_its_kind(path, extended):
    assert extended_length(path) == extended


@on_windows
@pytest.mark.parametrize("vectors", ["bâti ž.gpkg", "bâti ž.shp"])
def test_spaces_and_accents_on_another_drive(vectors, image, paint, tmp_path):
    if Path(tempfile.gettempdir()).drive == tmp_path.drive:
        pytest.skip("needs pytest's --basetemp on a second drive")
    folder = tmp_path / "Données de José 地图"
    with tempfile.TemporaryDirectory("Łódź é") as elsewhere:
        source = shutil.copy(image, Path(elsewhere, "ortho été.tif"))
        model = shutil.copy(paint, Path(elsewhere, "modèle.onnx"))
        landtrace.segment(source, folder / "carte é.tif", vectors=folder / vectors, model=model)
    assert np.array_equal(read(folder / "carte é.tif"), CLASSES)
    assert len(features(folder / vectors)[0])
    assert all(path.is_file() for path in folder.iterdir()), "a work folder is left"


def test_redirected_output_is_utf_8_whatever_the_code_page():
    run = landtrace_cli(
        "info", "地图 é.safetensors", env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert "地图 é.safetensors" in run.stderr


@on_windows
def test_an_output_of_200_characters_leaves_room_for_its_work_files(image, paint, tmp_path):
    output = tmp_path / ("x" * (191 - len(str(tmp_path)))) / "map.tif"
    landtrace.segment(image, output, model=paint)
    assert np.array_equal(read(output), CLASSES)
    assert names_in(output.parent) == ["map.tif", "map.tif.aux.xml"]


@on_windows
@pytest.mark.parametrize("held", ["map.tif", "map.shp", "map.dbf"])
def test_a_held_output_is_refused_before_the_job_and_stays_whole(held, image, paint, tmp_path):
    folder = tmp_path / "out"
    outputs = {"output": folder / "map.tif", "vectors": folder / "map.shp", "model": paint}
    landtrace.segment(image, **outputs)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    done = []
    with (folder / held).open("rb"), pytest.raises(InputError, match=f"{held} is open in another"):
        landtrace.segment(image, **outputs, progress=lambda stage, fraction: done.append(fraction))
    assert not any(done)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    landtrace.segment(image, **outputs)
