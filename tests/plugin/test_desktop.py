import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import landtrace
from tasks import PLUGIN_FOLDER, ROOT
from tests.scenes import read

XVFB = ["xvfb-run", "-a", "-s", "-screen 0 1600x1000x24"]


def use_desktop(qgis, folder):
    """What desktop.py saw."""
    settings = folder / "profiles/default/QGIS/QGIS3.ini"
    settings.parent.mkdir(parents=True)
    settings.write_text(
        f"[PythonPlugins]\n{PLUGIN_FOLDER}=true\nprocessing=true\n"
        "[core]\nNewsFeed\\httpsfeedqgisorg\\disabled=true\n"
        "[app]\nnews-feed\\items\\httpsfeedqgisorg\\disabled=true\n"
        "[plugin-manager]\nautomatically-check-for-updates=false\n"
    )
    desktop = [
        qgis.program.with_name("qgis"),
        "--nologo",
        "--noversioncheck",
        "--profiles-path",
        folder,
    ]
    env = qgis.env | {"LANDTRACE_DESKTOP": str(folder), "QT_QPA_PLATFORM": "xcb"}
    del env["QGIS_CUSTOM_CONFIG_PATH"]
    subprocess.run(
        [*XVFB, *desktop, "--code", Path(__file__).with_name("desktop.py")],
        env=env,
        check=True,
        timeout=900,
    )
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb-run")
def test_the_toolbox_and_batch_mode_in_the_desktop(qgis, town, tmp_path):
    shutil.copy(town[0], tmp_path / "photo.tif")
    seen = use_desktop(qgis, tmp_path)
    assert "error" not in seen, seen["error"]
    legend = dict(seen["legend"])
    assert {*legend} == {"Buildings", "Water", "Classes", "photo"} and [*legend][-1] == "photo"
    assert legend["Classes"][-3:] == ["background", "building", "water"]
    expected = landtrace.segment(
        town[0], tmp_path / "expected.tif", model="msnet", tile_size=256
    ).output
    assert (tmp_path / "batch0.tif").exists() and np.array_equal(
        read(tmp_path / "batch1.tif"), read(expected)
    )


def test_the_algorithm_reference_has_every_parameter_and_no_other(qgis):
    names = qgis.python("""
        algorithms = QgsApplication.processingRegistry().providerById("landtrace").algorithms()
        return {
            a.name(): [d.name() for d in a.parameterDefinitions() + a.outputDefinitions()]
            for a in algorithms
        }
    """)
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    for algorithm, expected in names.items():
        (row,) = re.findall(rf"^\|[^|]*`landtrace:{algorithm}`.*", page, re.M)
        assert set(re.findall(r"`([A-Z_]+)`", row)) == set(expected), algorithm
