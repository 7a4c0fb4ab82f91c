"""Updating a register in QGIS: compare, review, apply and learn."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely

import landtrace
from tasks import PLUGIN_FOLDER
from tests.accuracy.test_compare import house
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
    with rasterio.open(second["listed"]["OUTPUT"]) as classes:
        assert classes.tags()["LANDTRACE_MODEL"] == f"{model}.safetensors"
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


@pytest.mark.slow
def test_lists_of_every_format_are_reviewed_in_order_and_compared_again(qgis, tmp_path):
    sizes = [6, 11, 4, 9, 8]
    found = [house(20 * n, 50, size, size) for n, size in enumerate(sizes)]
    write_polygons(tmp_path / "found.gpkg", [house(10, 10), *found])
    write_polygons(tmp_path / "register.gpkg", [house(10, 10), house(900, 10)], id=[1, 2])
    seen = qgis.python(
        """
        import importlib
        Session = importlib.import_module(f"{plugin}.review.session").Session
        sides = {"FOUND": f"{folder}/found.gpkg", "REGISTER": f"{folder}/register.gpkg"}
        seen = {}
        for suffix in ("fgb", "shp", "geojson", "gpkg"):
            job = sides | {"OUTPUT": f"{folder}/changes.{suffix}"}
            layer = QgsVectorLayer(processing.run("landtrace:compare", dict(job))["OUTPUT"])
            session = Session(layer)
            for decision in ("accept", "reject", "accept"):
                session.decide(decision)
            session.undo()
            processing.run("landtrace:compare", dict(job))
            rows = QgsVectorLayer(job["OUTPUT"]).getFeatures()
            seen[suffix] = [[round(row["gained_m2"]), row["decision"] or None] for row in rows]

        register = QgsVectorLayer(sides["REGISTER"])
        register.setSubsetString("id = 1")
        update = {"CHANGES": job["OUTPUT"], "REGISTER": register, "OUTPUT": f"{folder}/new.gpkg"}
        processing.run("landtrace:apply", update)

        layer = QgsProject.instance().addMapLayer(QgsVectorLayer(job["OUTPUT"]))
        layer.startEditing()
        layer.translateFeature(3, 1, 1)
        context = QgsProcessingContext()
        context.setProject(QgsProject.instance())
        feedback = QgsProcessingFeedback()
        try:
            processing.run("landtrace:compare", job, context=context, feedback=feedback)
        except QgsProcessingException as error:
            seen["refusal"] = f"{error} {feedback.textLog()}"
        layer.rollBack()
        return seen
        """,
        folder=tmp_path,
        plugin=PLUGIN_FOLDER,
    )
    assert "unsaved edits" in seen.pop("refusal")
    expected = [[121, "accept"], [81, "reject"], [64, None], [36, None], [16, None], [0, None]]
    assert seen == dict.fromkeys(("fgb", "shp", "geojson", "gpkg"), expected)
    assert len(features(tmp_path / "new.gpkg", "register")[0]) == 3
