"""The Processing provider."""

from importlib import import_module
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .algorithms.apply import Apply
from .algorithms.assess import Assess
from .algorithms.base import ICON
from .algorithms.compare import Compare
from .algorithms.demo import Demo
from .algorithms.segment import SegmentDino, SegmentMFPINet, SegmentMSNet, SegmentOnnx
from .algorithms.setup import Setup
from .algorithms.train import Train
from .algorithms.vectorise import Vectorise
from .formats import RASTER_EXTENSIONS, raster_formats
from .settings import PYTHON_SETTING
from .shared import tr, version

ALGORITHMS = (
    SegmentMFPINet,
    SegmentMSNet,
    SegmentDino,
    SegmentOnnx,
    Vectorise,
    Compare,
    Apply,
    Train,
    Assess,
    Demo,
    Setup,
)


class LandtraceProvider(QgsProcessingProvider):
    def id(self) -> str:
        return "landtrace"

    def name(self) -> str:
        return "Landtrace"

    def versionInfo(self) -> str:
        return version()

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        label = tr("The engine's Python (leave empty for the one that setup installed)")
        ProcessingConfig.addSetting(
            Setting(self.name(), PYTHON_SETTING, label, "", valuetype=Setting.FILE)
        )
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(PYTHON_SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return RASTER_EXTENSIONS

    def supportedOutputRasterLayerFormatAndExtensions(self) -> list[Any]:
        """QGIS 4 asks this, and no longer for the extensions alone."""
        return raster_formats(import_module("qgis.core"))

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "fgb", "geojson", "shp"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False
