import configparser
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import landtrace
import tasks
from qgis_plugin.installer import uv
from qgis_plugin.installer.install import python_in
from tests.scenes import iou, read


def test_the_zip_meets_the_plugin_repositorys_rules(tmp_path):
    path = tasks.write_plugin(tmp_path)
    assert (
        path.name == f"landtrace-{landtrace.__version__}.zip" and path.stat().st_size <= 25_000_000
    )
    with zipfile.ZipFile(path) as archive:
        names, metadata = archive.namelist(), configparser.ConfigParser()
        metadata.read_string(archive.read("landtrace_qgis/metadata.txt").decode())
    assert {name.split("/")[0] for name in names} == {"landtrace_qgis"}
    assert {
        "landtrace_qgis/LICENSE",
        "landtrace_qgis/__init__.py",
        "landtrace_qgis/.bandit",
    } <= set(names)
    assert not [name for name in names if re.search(r"\.(pyc|so|dll|exe|sh|bat|nbi|nbc)$", name)]
    required = {
        "name",
        "qgisminimumversion",
        "description",
        "about",
        "version",
        "author",
        "email",
        "repository",
        "tracker",
        "homepage",
    }
    assert (
        required <= set(metadata["general"])
        and metadata["general"]["hasProcessingProvider"] == "yes"
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_package_maps_a_scene_outside_the_checkout(how, tmp_path):
    program = next(Path(sys.prefix).glob(f"uv-{uv.VERSION}/uv*"))

    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"UV_SYSTEM_CERTS": "1"})

    package = f"git+{tasks.ROOT.as_uri()}"
    if how == "wheel":
        run(program, "build", "--wheel", "--out-dir", tmp_path, tasks.ROOT)
        (package,) = tmp_path.glob("*.whl")
    python = python_in(tmp_path / "env")
    run(program, "venv", "--python", sys.executable, "env")
    run(
        program,
        "pip",
        "install",
        "--python",
        python,
        "-c",
        (tasks.ROOT / "constraints.txt").as_uri(),
        package,
    )
    run(python.with_name("landtrace"), "demo", "-o", "out")
    assert (
        iou(read(tmp_path / "out/classes.tif"), read(tmp_path / "out/synthetic_truth.tif"), 1)
        >= 0.7
    )
    shutil.rmtree(tmp_path / "env")
