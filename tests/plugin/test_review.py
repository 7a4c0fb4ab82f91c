"""Updating a register in QGIS: compare, review, apply and learn."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import shapely

import landtrace
from tasks import PLUGIN_FOLDER
from tests.jobs.village import VILLAGE
from tests.plugin.test_desktop import XVFB
from tests.scenes import colour_model, features, painted, write, write_polygons


def start_desktop(qgis, folder):
    """What desktop_review.py saw. The profile lasts from one start to the next."""
    settings = folder / "profiles/default/QGIS/QGIS3.ini"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(
        f"[PythonPlugins]\n{PLUGIN_FOLDER}=true\nprocessing=true\n"
        "[core]\nNewsFeed\\httpsfeedqgisorg\\disabled=true\n"
        "[app]\nnews-feed\\items\\httpsfeedqgisorg\\disabled=true\n"
        "[plugin-manager]\nautomatically-check-for-updates=false\n"
    )
    env = qgis.env | {
        "LANDTRACE_DESKTOP": str(folder),
        "LANDTRACE_PLUGIN": PLUGIN_FOLDER,
        "QT_QPA_PLATFORM": "xcb",
    }
    del env["QGIS_CUSTOM_CONFIG_PATH"]
    desktop = [qgis.program.with_name("qgis"), "--nologo", "--noversioncheck"]
    script = Path(__file__).with_name("desktop_review.py")
    command = [*XVFB, *desktop, "--profiles-path", folder, "--code", script]
    subprocess.run(command, env=env, check=True, timeout=900)
    seen = json.loads((folder / "seen.json").read_text())
    assert "error" not in seen, seen["error"]
    return seen


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("xvfb-run") and shutil.which("xdotool")), reason="needs xvfb-run and xdotool"
)
def test_a_register_is_reviewed_by_keyboard_updated_and_learnt_from(qgis, town, tmp_path):
    shutil.copy(town[0], tmp_path / "photo.tif")
    landtrace.vectorise(town[1], tmp_path / "found.gpkg", classes="1=building", shape="pixel")
    houses = features(tmp_path / "found.gpkg", "building")[0]
    houses = houses[np.argsort(-shapely.area(houses))]
    write_polygons(tmp_path / "register.gpkg", list(houses[10:]))

    first = start_desktop(qgis, tmp_path)
    assert first["saved"] == ["accept", "reject", None, "accept", None]
    assert first["zoomed"] and not first["snapping"]
    source, decisions = first["lasting"]
    assert Path(source).is_relative_to(tmp_path) and decisions == ["accept", "reject", None]

    second = start_desktop(qgis, tmp_path)
    assert second["resumed"][0].startswith("3 of 10: new")
    assert second["resumed"][1] == "3 accepted, 1 rejected, 6 left"
    assert second["carried"] == ["accept", "reject", None, "accept", "accept", None]
    assert second["edited"] == first["edited"]
    assert (second["applied"]["ADDED"], second["applied"]["CONFLICTS"]) == (9, 0)
    assert len(features(tmp_path / "updated.gpkg", "register")[0]) == len(houses) - 1
    assert second["news"].startswith("Mapped again"), second["news"]
    (model,) = second["offered"]
    assert landtrace.info(next(tmp_path.rglob(f"{model}.safetensors"))).network == "msnet"
    assert (second["chosen"], second["photos"]) == (None, 1)
    assert second["polygons"] == ["accept", "reject"]


@pytest.mark.slow
def test_a_new_class_gets_polygons_and_the_class_raster_may_be_skipped(qgis, tmp_path):
    names = {0: "background", 1: "building", 2: "pool"}
    outputs = {name: tmp_path / f"{name}.gpkg" for name in ("BUILDINGS", "WATER", "OTHER")}
    result = qgis.run(
        "onnx",
        INPUT=write(tmp_path / "photo.tif", painted(VILLAGE)),
        MODEL=colour_model(tmp_path / "pools.onnx", class_names=names),
        **outputs,
    )
    assert set(result) == {"BUILDINGS", "OTHER"}
    assert features(result["OTHER"], "other")[1]["class"].tolist() == ["pool"]
