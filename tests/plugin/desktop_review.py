"""Runs inside the QGIS desktop (`qgis --code`): reviews a change list with real key presses.

It works in the folder `LANDTRACE_DESKTOP`, and leaves pictures and seen.json. The first start
compares and reviews; the second, which finds the list there, goes on from it.
"""

import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

from processing.tools.dataobjects import createContext
from qgis.core import QgsApplication, QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import QEventLoop, QTimer
from qgis.PyQt.QtWidgets import QAction
from qgis.utils import iface, plugins

FOLDER = Path(os.environ["LANDTRACE_DESKTOP"])
CHANGES = str(FOLDER / "changes.gpkg")
COMPARISON = {
    "FOUND": str(FOLDER / "found.gpkg|layername=building"),
    "REGISTER": str(FOLDER / "register.gpkg"),
    "IMAGERY": str(FOLDER / "photo.tif"),
    "OUTPUT": CHANGES,
}


def pause(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        pause(50)


def press(panel, keys):
    """Each key changes the panel's heading or its tally."""
    for key in keys:
        before = (panel.heading.text(), panel.tally.text())
        subprocess.run(["xdotool", "key", key], check=True)
        wait_until(lambda old=before: (panel.heading.text(), panel.tally.text()) != old, 30)


def load(path):
    return QgsProject.instance().addMapLayer(QgsVectorLayer(path, "changes"))


def open_panel(layer):
    iface.setActiveLayer(layer)
    iface.mainWindow().findChild(QAction, "LandtraceReviewAction").trigger()
    pause(500)
    subprocess.run(["xdotool", "windowfocus", str(int(iface.mainWindow().winId()))], check=True)
    panel = plugins[os.environ["LANDTRACE_PLUGIN"]].panel
    pause(500)
    return panel


def decisions(source):
    """As they are in the file."""
    layer = QgsVectorLayer(source)
    return [feature["decision"] or None for feature in layer.getFeatures()]


def first_day(processing, seen):
    processing.runAndLoadResults("landtrace:compare", dict(COMPARISON))
    (layer,) = QgsProject.instance().mapLayersByName("Changes")
    panel = open_panel(layer)
    press(panel, "arsaua")
    seen["saved"] = decisions(CHANGES)[:5]
    item = panel.session.item
    seen["zoomed"] = iface.mapCanvas().extent().contains(item.geometry().boundingBox())
    layer.startEditing()
    layer.translateFeature(item.id(), 0.5, 0)
    seen["edited"] = layer.getFeature(item.id()).geometry().asWkt(3)
    iface.mapCanvas().setFocus()
    press(panel, "a")
    seen["snapping"] = QgsProject.instance().snappingConfig().enabled()
    iface.messageBar().clearWidgets()
    pause(1500)
    iface.mainWindow().grab().save(str(FOLDER / "panel.png"))

    temporary = COMPARISON | {"OUTPUT": "TEMPORARY_OUTPUT"}
    layer = load(processing.run("landtrace:compare", temporary)["OUTPUT"])
    press(open_panel(layer), "ar")
    seen["lasting"] = [layer.source(), decisions(layer.source())[:3]]


def second_day(processing, seen):
    layer = load(CHANGES)
    panel = open_panel(layer)
    seen["resumed"] = [panel.heading.text(), panel.tally.text()]
    processing.run("landtrace:compare", dict(COMPARISON), context=createContext())
    pause(500)
    seen["carried"] = decisions(CHANGES)[:6]
    seen["edited"] = layer.getFeature(5).geometry().asWkt(3)
    while panel.session.item is not None:
        press(panel, "a")
    update = {"CHANGES": layer, "REGISTER": COMPARISON["REGISTER"]}
    seen["applied"] = processing.run(
        "landtrace:apply", update | {"OUTPUT": str(FOLDER / "updated.gpkg")}
    )

    panel.improver.model.setCurrentText("msnet")
    panel.improver.minutes.setValue(0.02)
    idle = panel.improver.button.text()
    panel.improver.button.click()
    wait_until(lambda: panel.improver.button.text() == idle)
    seen["news"] = panel.news.text()
    seen["layers"] = [layer.name() for layer in QgsProject.instance().mapLayers().values()]
    seen["photos"] = panel.improver.imagery.count()
    algorithm = QgsApplication.processingRegistry().createAlgorithmById("landtrace:msnet")
    seen["offered"] = algorithm.parameterDefinition("TRAINED").options()
    dialog = processing.createAlgorithmDialog("landtrace:msnet")
    dialog.setParameters({"INPUT": str(FOLDER / "photo.tif")})
    seen["chosen"] = dialog.createProcessingParameters()["TRAINED"]
    dialog.setParameters({"INPUT": str(FOLDER / "photo.tif"), "TRAINED": seen["offered"][0]})
    chosen = dialog.createProcessingParameters()
    seen["listed"] = processing.run("landtrace:msnet", chosen | {"OUTPUT": str(FOLDER / "map.tif")})

    (polygons,) = QgsProject.instance().mapLayersByName(f"Buildings ({seen['offered'][0]})")
    press(open_panel(polygons), "ra")
    seen["polygons"] = sorted(filter(None, decisions(polygons.source())))
    pause(1500)
    iface.mainWindow().grab().save(str(FOLDER / "improved.png"))
    QgsProject.instance().clear()
    plugins[os.environ["LANDTRACE_PLUGIN"]].unload()


def main():
    import processing

    seen = {}
    sys.excepthook = lambda *error: seen.update(error="".join(traceback.format_exception(*error)))
    try:
        iface.mainWindow().setGeometry(0, 0, 1500, 900)
        iface.addRasterLayer(str(FOLDER / "photo.tif"), "photo")
        (second_day if Path(CHANGES).exists() else first_day)(processing, seen)
    except BaseException:
        seen["error"] = seen.get("error", "") + traceback.format_exc()
        iface.mainWindow().grab().save(str(FOLDER / "error.png"))
    (FOLDER / "seen.json").write_text(json.dumps(seen))
    os._exit(0)


QTimer.singleShot(500, main)
