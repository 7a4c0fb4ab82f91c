"""Runs inside the QGIS desktop (`qgis --code`): uses the dialogs as a person would.

It works in the folder `LANDTRACE_DESKTOP`, on its photo.tif, and leaves pictures and seen.json.
"""

import json
import os
import traceback
from pathlib import Path

from qgis.core import QgsApplication, QgsProject
from qgis.PyQt.QtCore import QEventLoop, QTimer
from qgis.utils import iface

FOLDER = Path(os.environ["LANDTRACE_DESKTOP"])


def pause(milliseconds, until=None):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    if until:
        until.connect(loop.quit)
    loop.exec()


def use():
    import processing
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog

    window, registry, seen = iface.mainWindow(), QgsApplication.processingRegistry(), {}
    window.resize(1500, 900)
    photo = iface.addRasterLayer(str(FOLDER / "photo.tif"), "photo")
    for algorithm in registry.providerById("landtrace").algorithms():
        dialog = processing.createAlgorithmDialog(algorithm.id())
        dialog.resize(900, 760)
        dialog.show()
        pause(300)
        dialog.grab().save(str(FOLDER / f"{algorithm.name()}.png"))
        dialog.close()

    dialog = processing.createAlgorithmDialog("landtrace:msnet")
    dialog.show()
    QTimer.singleShot(0, dialog.runButton().click)
    pause(300_000, dialog.algorithmFinished)
    pause(2000)
    dialog.grab().save(str(FOLDER / "log.png"))
    dialog.close()
    tree = iface.layerTreeView().layerTreeModel()
    seen["legend"] = [
        [node.name(), [item.data(0) for item in tree.layerLegendNodes(node)]]
        for node in QgsProject.instance().layerTreeRoot().findLayers()
    ]
    iface.messageBar().clearWidgets()
    iface.mapCanvas().setExtent(photo.extent().scaled(0.45))
    iface.mapCanvas().refresh()
    pause(3000)
    window.grab().save(str(FOLDER / "map.png"))

    batch = BatchAlgorithmDialog(registry.createAlgorithmById("landtrace:msnet"), window)
    batch.show()
    rows = [
        {"INPUT": photo.source(), "OUTPUT": str(FOLDER / f"batch{n}.tif"), "TILE_SIZE": size}
        for n, size in enumerate((None, 256))
    ]
    QTimer.singleShot(0, lambda: batch.execute(rows))
    for _ in range(3000):
        pause(100)
        if (FOLDER / "batch1.tif").exists():
            break
    pause(1000)
    batch.grab().save(str(FOLDER / "batch.png"))
    return seen


def main():
    try:
        seen = use()
    except BaseException:
        seen = {"error": traceback.format_exc()}
    (FOLDER / "seen.json").write_text(json.dumps(seen))
    os._exit(0)


QTimer.singleShot(500, main)
