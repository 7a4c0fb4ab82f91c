"""What the algorithms share: the engine's options as parameters, and running a job."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    Qgis,
    QgsGeometry,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QCoreApplication, QThread
from qgis.PyQt.QtGui import QIcon

from ..api import QgsProcessingException
from ..client import EngineError, run_job
from ..handover.rasters import RasterInput
from ..handover.results import VectorDestination
from ..handover.vectors import Area, VectorInput
from ..settings import engine_environment, engine_python
from ..shared import FOLDER, options, tr, version
from .parameters import POLYGONS, parameter_for, value_of

ICON = str(FOLDER / "icon.svg")
Parameters = dict[str, Any]


class Relay:
    """Passes the engine's news to Processing."""

    def __init__(self, algorithm: "Algorithm", feedback: QgsProcessingFeedback) -> None:
        self._algorithm, self._feedback, self._stage = algorithm, feedback, ""

    def log(self, text: str, warning: bool) -> None:
        push = self._feedback.pushWarning if warning else self._feedback.pushInfo
        push(self._algorithm.in_own_words(text))

    def progress(self, stage: str, fraction: float) -> None:
        if stage != self._stage:
            self._stage = stage
            self._feedback.setProgressText(tr(stage))
        if stage != "Writing":  # it cannot tell how far it is, and the bar should not jump back
            self._feedback.setProgress(100 * fraction)

    def cancelled(self) -> bool:
        if QThread.currentThread() == QCoreApplication.instance().thread():
            QCoreApplication.processEvents()  # how qgis_process notices Ctrl-C
        return self._feedback.isCanceled()


class Algorithm(QgsProcessingAlgorithm):
    """`OPTIONS` become parameters. `FLAGS` names the parameters of the engine's other flags."""

    OPTIONS: ClassVar[type[options.Options]] = options.Options
    FLAGS: ClassVar[Mapping[str, str]] = {"--aoi": "MASK"}

    def createInstance(self) -> "Algorithm":
        return type(self)()

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def add(
        self, parameter: QgsProcessingParameterDefinition, help: str, *, advanced: bool = False
    ) -> None:
        parameter.setHelp(help)
        if advanced:
            parameter.setFlags(parameter.flags() | Qgis.ProcessingParameterFlag.Advanced)
        self.addParameter(parameter)

    def add_options(self) -> None:
        """A parameter for each option that has none yet."""
        for name, option, default in self.OPTIONS.described():
            if self.parameterDefinition(name.upper()) is None:
                self.add(
                    parameter_for(name, option, default), tr(option.help), advanced=option.advanced
                )

    def add_area(self, mask_label: str, help: str) -> None:
        self.add(QgsProcessingParameterExtent("EXTENT", tr("Extent"), optional=True), help)
        self.add(
            QgsProcessingParameterFeatureSource("MASK", mask_label, POLYGONS, optional=True), help
        )

    def add_parcels(self) -> None:
        self.add(
            QgsProcessingParameterFeatureSource(
                "SPLIT_BY", tr("Divide buildings by parcels"), POLYGONS, optional=True
            ),
            tr("Buildings are divided along these polygons' boundaries."),
        )

    def option_values(
        self, parameters: Parameters, context: QgsProcessingContext
    ) -> dict[str, Any]:
        values = {
            n: value_of(self, n, option, parameters, context)
            for n, option, _ in self.OPTIONS.described()
        }
        return {name: value for name, value in values.items() if value is not None}

    def raster(
        self, parameters: Parameters, name: str, context: QgsProcessingContext
    ) -> RasterInput | None:
        layer = self.parameterAsRasterLayer(parameters, name, context)
        if layer is None and parameters.get(name):
            raise QgsProcessingException(self.invalidRasterError(parameters, name))
        return None if layer is None else RasterInput(layer)

    def vector(
        self, parameters: Parameters, name: str, context: QgsProcessingContext
    ) -> VectorInput | None:
        value = parameters.get(name)
        whole = value.source if isinstance(value, QgsProcessingFeatureSourceDefinition) else value
        layer = self.parameterAsVectorLayer({name: whole}, name, context)
        if layer is None and parameters.get(name):
            raise QgsProcessingException(self.invalidSourceError(parameters, name))
        return None if layer is None else VectorInput(layer, parameters[name], context)

    def areas(self, parameters: Parameters, context: QgsProcessingContext) -> list[Area]:
        """The extent and the mask, of those that are given."""
        mask = self.vector(parameters, "MASK", context)
        found = [mask.area()] if mask else []
        if parameters.get("EXTENT") is not None and parameters["EXTENT"] != "":
            extent = self.parameterAsExtent(parameters, "EXTENT", context)
            crs = self.parameterAsExtentCrs(parameters, "EXTENT", context)
            found.append(
                Area("EXTENT", [] if extent.isEmpty() else [QgsGeometry.fromRect(extent)], crs)
            )
        return found

    def fetcher(
        self,
        areas: Sequence[Area],
        model: str | None,
        context: QgsProcessingContext,
        feedback: QgsProcessingFeedback,
    ) -> Callable[[RasterInput], str]:
        """Fetches a layer's pixels within all of the areas, as finely as the model needs them."""

        def fetch(raster: RasterInput) -> str:
            bounds = [area.bounds(raster.crs, context) for area in areas]
            extent = reduce(QgsRectangle.intersect, bounds) if bounds else None
            card = (
                self.run_engine("info", {"model": model}, QgsProcessingFeedback()) if model else {}
            )
            return raster.fetch(extent, card.get("pixel_size"), context, feedback)

        return fetch

    def vector_output(
        self,
        parameters: Parameters,
        name: str,
        context: QgsProcessingContext,
        layer: str,
        classes: Sequence[str] = (),
    ) -> VectorDestination | None:
        """Where a layer of these classes, or of all, is to go, unless it is skipped."""
        destination = self.parameterAsOutputLayer(parameters, name, context)
        return VectorDestination(destination, layer, classes, context) if destination else None

    def prepareAlgorithm(
        self, parameters: Any, context: QgsProcessingContext, feedback: Any
    ) -> bool:
        self.read_layers(parameters, context)
        return True

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        """Take what is needed of the layers while still on their own thread."""

    def processAlgorithm(
        self, parameters: Any, context: QgsProcessingContext, feedback: Any
    ) -> Any:
        try:
            return self.process(parameters, context, feedback)
        except EngineError as error:
            if error.details:
                feedback.pushConsoleInfo(error.details)
            text = self.in_own_words(str(error))
            if error.kind == "Unusable":
                text += " " + tr(
                    "In the Toolbox, run Landtrace > Install or check the engine (landtrace:setup)."
                )
            raise QgsProcessingException(text) from None

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        """The algorithm proper, which may raise `EngineError`."""
        raise NotImplementedError

    def run_engine(
        self,
        verb: str,
        arguments: dict[str, Any],
        feedback: QgsProcessingFeedback,
        python: Path | None = None,
    ) -> dict[str, Any]:
        """The result of one of the engine's verbs."""
        python = python or engine_python()
        if python is None:
            raise EngineError(tr("The Landtrace engine is not installed yet."), "Unusable")
        return run_job(
            python, engine_environment(), version(), verb, arguments, Relay(self, feedback)
        )

    def in_own_words(self, text: str) -> str:
        """A message of the engine's, with parameters in place of its flags."""

        def parameter(match: re.Match[str]) -> str:
            name = self.FLAGS.get(match[0], match[0][2:].upper().replace("-", "_"))
            definition = self.parameterDefinition(name)
            label = definition and re.sub(r" \(.*", "", definition.description())
            return f'"{label}" ({name})' if label else match[0]

        return re.sub(r"(?<![^\s(])--[a-z]+(?:-[a-z]+)*\b", parameter, text)
