"""What QGIS loads and unloads."""

from qgis.core import QgsApplication

from .api import present
from .client import close_workers
from .provider import LandtraceProvider


class LandtracePlugin:
    def __init__(self) -> None:
        self._provider: LandtraceProvider | None = None

    def initProcessing(self) -> None:
        if self._provider is None:
            self._provider = LandtraceProvider()
            present(QgsApplication.processingRegistry()).addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        if self._provider is not None:
            present(QgsApplication.processingRegistry()).removeProvider(self._provider)
            self._provider = None
        close_workers()
