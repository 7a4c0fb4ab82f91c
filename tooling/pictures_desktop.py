"""Runs inside the QGIS desktop (`qgis --code`): follows the manual's three walkthroughs.

It leaves screenshots and reports in the folder `LANDTRACE_DESKTOP`.
"""

import os
import shutil
import subprocess
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import QEventLoop, QRect, QSize, Qt, QTimer
from qgis.PyQt.QtGui import QColor, QFont, QImage, QPainter
from qgis.PyQt.QtWidgets import QAction, QDockWidget, QLineEdit, QTextEdit, QToolBar, QTreeView

core = import_module("qgis.core")
utils = import_module("qgis.utils")
iface = utils.iface

FOLDER = Path(os.environ["LANDTRACE_DESKTOP"])
MINUTES = 0.5
PANEL = QSize(480, 360)


def pause(milliseconds: int, until: Any = None) -> None:
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    if until is not None:
        until.connect(loop.quit)
    loop.exec()


def layer(name: str) -> Any:
    return core.QgsProject.instance().mapLayersByName(name)[0]


def show_only(*names: str) -> None:
    for node in core.QgsProject.instance().layerTreeRoot().findLayers():
        node.setItemVisibilityChecked(node.name() in names)
        node.setExpanded(False)


def loaded(name: str, path: str = "TEMPORARY_OUTPUT") -> Any:
    """An output that joins the project under this name."""
    output = core.QgsProcessingOutputLayerDefinition(path, core.QgsProject.instance())
    output.destinationName = name
    return output


def photograph_dialog(name: str, parameters: dict[str, Any], picture: str, height: int) -> None:
    dialog = import_module("processing").createAlgorithmDialog(f"landtrace:{name}", parameters)
    dialog.show()
    pause(300)
    dialog.resize(860, height)
    pause(1000)
    dialog.grab().save(str(FOLDER / f"{picture}.png"))
    dialog.close()


def run_dialog(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Fill a dialog in and press Run."""
    dialog = import_module("processing").createAlgorithmDialog(f"landtrace:{name}", parameters)
    dialog.show()
    QTimer.singleShot(0, dialog.runButton().click)
    pause(900_000, dialog.algorithmFinished)
    pause(1500)
    print(dialog.findChild(QTextEdit, "txtLog").toPlainText(), file=sys.__stdout__, flush=True)
    results = dict(dialog.results())
    dialog.close()
    assert results, f"{name} failed"
    return results


def photograph_window(picture: str) -> None:
    iface.messageBar().clearWidgets()
    iface.mapCanvas().refresh()
    pause(4000)
    iface.mainWindow().grab().save(str(FOLDER / f"{picture}.png"))


def dock(name: str) -> Any:
    return iface.mainWindow().findChild(QDockWidget, name)


def tidy_window() -> None:
    window = iface.mainWindow()
    window.setGeometry(0, 0, 1240, 700)
    for toolbar in window.findChildren(QToolBar):
        if toolbar.parent() is window:
            toolbar.hide()
    dock("Browser").hide()
    toolbox = dock("ProcessingToolbox")
    toolbox.show()
    toolbox.findChild(QLineEdit, "searchBox").setText("landtrace")
    toolbox.findChild(QTreeView).expandAll()
    window.resizeDocks([dock("Layers"), toolbox], [190, 390], Qt.Orientation.Horizontal)


def view(column: int, row: int, width: int, height: int) -> Any:
    """A rectangle of the photo, given in its pixels."""
    whole = layer("Synthetic town").extent()
    size = layer("Synthetic town").rasterUnitsPerPixelX()
    west = whole.xMinimum() + column * size
    north = whole.yMaximum() - row * size
    return core.QgsRectangle(west, north - height * size, west + width * size, north)


def photograph_outlines(panels: dict[str, Any]) -> None:
    picture = QImage(2 * PANEL.width() + 8, PANEL.height(), QImage.Format.Format_RGB32)
    picture.fill(QColor("white"))
    painter = QPainter(picture)
    painter.setFont(QFont("sans-serif", 13, QFont.Weight.Bold))
    for number, (caption, polygons) in enumerate(panels.items()):
        settings = core.QgsMapSettings()
        settings.setLayers([polygons, layer("Synthetic town")])
        polygons.renderer().setSymbol(
            core.QgsFillSymbol.createSimple(
                {"style": "no", "outline_color": "#ffe600", "outline_width": "0.5"}
            )
        )
        settings.setOutputSize(PANEL)
        settings.setExtent(view(562, 644, 160, 120))
        job = core.QgsMapRendererSequentialJob(settings)
        job.start()
        job.waitForFinished()
        left = number * (PANEL.width() + 8)
        painter.drawImage(left, 0, job.renderedImage())
        label = QRect(left + 8, 8, 170, 28)
        painter.fillRect(label, QColor("white"))
        painter.drawText(label, Qt.AlignmentFlag.AlignCenter, caption)
    painter.end()
    picture.save(str(FOLDER / "outlines.png"))


def first_map() -> None:
    run_dialog("demo", {})
    assert iface.mapCanvas().extent().intersects(layer("Synthetic town").extent())
    tidy_window()
    pause(500)
    iface.mapCanvas().setExtent(view(250, 500, 560, 520))
    photograph_window("demo")
    photo = {"INPUT": layer("Synthetic town")}
    photograph_dialog("mfpinet", photo, "map-dialog", 1225)
    run_dialog("mfpinet", photo | {"PROBABILITIES": loaded("Probabilities")})
    traced = {"INPUT": layer("Classes"), "SHAPE": "pixel", "CLASSES": "1=building"}
    run_dialog("vectorise", traced)
    photograph_outlines(
        {"Outlines: pixel": layer("Polygons"), "Outlines: auto": layer("Buildings").clone()}
    )
    core.QgsProject.instance().removeMapLayer(layer("Polygons").id())


def improving() -> None:
    scoring = {"PREDICTION": layer("Classes"), "REFERENCE": layer("Truth")}
    scoring |= {"TITLE": "Synthetic town, before training", "OUTPUT": "TEMPORARY_OUTPUT"}
    shutil.copy(run_dialog("assess", scoring)["OUTPUT"], FOLDER / "accuracy-report.html")
    training = {"INPUT": layer("Synthetic town"), "LABELS": layer("Truth"), "MINUTES": 5}
    photograph_dialog("train", training, "train-dialog", 895)
    trained = run_dialog("train", training | {"MINUTES": MINUTES})
    shutil.copy(trained["REPORT"], FOLDER / "training-report.html")


def register() -> None:
    comparing = {
        "FOUND": layer("Buildings"),
        "REGISTER": layer("Register"),
        "PROBABILITIES": layer("Probabilities"),
        "IMAGERY": layer("Synthetic town"),
    }
    photograph_dialog("compare", comparing, "compare-dialog", 840)
    compared = run_dialog(
        "compare", comparing | {"OUTPUT": loaded("Changes", str(FOLDER / "changes.gpkg"))}
    )
    shutil.copy(compared["REPORT"], FOLDER / "changes-report.html")
    dock("ProcessingToolbox").hide()
    utils.plugins["processing"].resultsDock.hide()
    show_only("Synthetic town", "Register")
    iface.setActiveLayer(layer("Changes"))
    iface.mainWindow().findChild(QAction, "LandtraceReviewAction").trigger()
    pause(1000)
    subprocess.run(["xdotool", "windowfocus", str(int(iface.mainWindow().winId()))], check=True)
    pause(500)
    for key in "aaa":
        subprocess.run(["xdotool", "key", key], check=True)
        pause(1500)
    panel = utils.plugins["landtrace_qgis"].panel
    panel.statuses.setCurrentText("changed")
    photograph_window("review")
    applied = run_dialog("apply", {"CHANGES": layer("Changes"), "REGISTER": layer("Register")})
    assert applied["ADDED"] + applied["REMOVED"] + applied["RESHAPED"] == 3, applied


def main() -> None:
    try:
        first_map()
        improving()
        register()
    except Exception:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
    os._exit(0)


QTimer.singleShot(500, main)
