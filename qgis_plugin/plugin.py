"""What QGIS loads and unloads."""

from typing import Any

from qgis.core import QgsApplication
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QAction

from . import manual
from .algorithms.base import ICON
from .api import present
from .client import close_workers
from .provider import LandtraceProvider
from .shared import tr


class LandtracePlugin:
    def __init__(self) -> None:
        self._provider: LandtraceProvider | None = None
        self._iface: Any = None
        self._action: QAction | None = None
        self._help: QAction | None = None
        self.panel: Any = None

    def initProcessing(self) -> None:
        if self._provider is None:
            self._provider = LandtraceProvider()
            present(QgsApplication.processingRegistry()).addProvider(self._provider)

    def initGui(self) -> None:
        from qgis.utils import iface  # qgis_process has none

        self.initProcessing()
        self._iface = iface
        self._action = QAction(QIcon(ICON), tr("Landtrace review"), self._iface.mainWindow())
        self._action.setObjectName("LandtraceReviewAction")
        self._action.triggered.connect(self._review)
        self._iface.pluginMenu().addAction(self._action)
        self._iface.addToolBarIcon(self._action)
        self._help = QAction(QIcon(ICON), tr("Landtrace manual"), self._iface.mainWindow())
        self._help.triggered.connect(lambda: manual.show(manual.CONTENTS))
        self._iface.pluginHelpMenu().addAction(self._help)

    def unload(self) -> None:
        if self.panel is not None:
            self.panel.unload()
            self._iface.removeDockWidget(self.panel)
            self.panel.deleteLater()
            self.panel = None
        if self._action is not None:
            self._iface.pluginMenu().removeAction(self._action)
            self._iface.removeToolBarIcon(self._action)
            self._action.deleteLater()
            self._action = None
        if self._help is not None:
            self._iface.pluginHelpMenu().removeAction(self._help)
            self._help.deleteLater()
            self._help = None
        if self._provider is not None:
            present(QgsApplication.processingRegistry()).removeProvider(self._provider)
            self._provider = None
        close_workers()

    def _review(self) -> None:
        from .review.panel import ReviewPanel  # it needs the desktop's Processing plugin

        if self.panel is None:
            self.panel = ReviewPanel(self._iface)
            self._iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.panel)
        self.panel.reveal()
