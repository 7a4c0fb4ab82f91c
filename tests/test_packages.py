import configparser
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import landtrace
import tasks
from qgis_plugin.installer import uv
from qgis_plugin.installer.install import python_in
from qgis_plugin.installer.lock import read_lock, version_in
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
        "landtrace_qgis/lock.txt",
    } <= set(names)
    assert not [name for name in names if name.endswith(".bandit")]  # it would stop the site's scan
    assert "supportsQt6" not in metadata["general"]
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


def test_the_lock_covers_the_project_with_hashes_and_agrees_with_the_constraints():
    lock = read_lock(tasks.ROOT)
    assert all("--hash=sha256:" in line for line in lock)
    constraints = (tasks.ROOT / "constraints.txt").read_text("utf-8").splitlines()[1:]
    assert [line.partition(" --hash")[0] for line in lock] == constraints
    settings = tomllib.loads((tasks.ROOT / "pyproject.toml").read_text("utf-8"))
    groups = [
        settings["build-system"]["requires"],
        settings["project"]["dependencies"],
        *settings["project"]["optional-dependencies"].values(),
        [f"uv=={uv.VERSION}"],
    ]
    for wanted in (Requirement(line) for group in groups for line in group):
        assert version_in(lock, wanted.name) in wanted.specifier, "run `python3 tasks.py lock`"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_package_maps_a_scene_outside_the_checkout(how, tmp_path):
    program = uv.program_in(Path(sys.prefix))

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
