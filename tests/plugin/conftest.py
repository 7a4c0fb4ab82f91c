"""Real QGIS, with the plugin unpacked from its zip into an empty profile."""

import os
import zipfile
from pathlib import Path

import pytest

import tasks
from benchmarks import qgis_process

PROGRAMS = [Path(p) for p in os.environ.get("LANDTRACE_QGIS", "").split(os.pathsep) if p]


class Qgis(qgis_process.Qgis):
    def refusal(self, algorithm, env=None, **parameters):
        """What an algorithm that must fail says."""
        done = self.call(*self.arguments(algorithm, **parameters), env=env)
        assert done.returncode not in (0, -6, -11), done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="session")
def plugin_zip(tmp_path_factory):
    return tasks.write_plugin(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
def plugins(plugin_zip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    with zipfile.ZipFile(plugin_zip) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(
    scope="session", params=PROGRAMS or [None], ids=lambda p: p and p.parent.parent.name
)
def qgis(request, plugins, tmp_path_factory):
    if request.param is None:
        pytest.skip(
            "needs QGIS: run `python3 tasks.py test`, or set LANDTRACE_QGIS to qgis_process"
        )
    return Qgis(request.param, tmp_path_factory.mktemp("qgis"), plugins)
