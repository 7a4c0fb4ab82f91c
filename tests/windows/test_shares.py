"""Inputs, outputs, the plugin and its wheels on a network share."""

import subprocess

import numpy as np
import shapely

import landtrace
from qgis_plugin.installer.install import Installer
from qgis_plugin.installer.log import SetupLog
from qgis_plugin.processes import clean_environment
from tests.plugin.installing import Log, write_pebble, write_project, write_uv_wheel
from tests.scenes import blobs, features, names_in, on_map, painted, read, write, write_polygons

CLASSES = blobs((256, 256))


def test_a_job_reads_and_writes_a_share_as_qgis_spells_it(share, paint):
    write(share / "ortho.tif", painted(CLASSES))
    write_polygons(share / "area.gpkg", [on_map(shapely.box(0, 0, 256, 256))])
    folder = share.as_posix()
    assert folder.startswith("//")
    for _ in range(2):
        landtrace.segment(
            f"{folder}/ortho.tif",
            f"{folder}/map.tif",
            vectors=f"{folder}/map.gpkg",
            aoi=f"{folder}/area.gpkg|layername=area",
            model=paint,
        )
    assert np.array_equal(read(share / "map.tif"), CLASSES)
    assert len(features(str(share / "map.gpkg"), "building")[0])
    assert names_in(share) == ["area.gpkg", "map.gpkg", "map.tif", "map.tif.aux.xml", "ortho.tif"]


def test_the_engine_installs_from_a_plugin_and_wheels_on_a_share(share, tmp_path):
    write_uv_wheel(share)
    write_pebble(share, 1)
    source = write_project(share / "plugin", share)
    (source / "miniature.py").write_text("print('installed')")
    environment = clean_environment()
    with SetupLog(Log(), environment) as log:
        python = Installer(tmp_path, environment, log, wheels=share).install(source, [])
    assert subprocess.check_output([python, "-m", "miniature"], text=True) == "installed\n"
    assert "source" not in names_in(tmp_path)
