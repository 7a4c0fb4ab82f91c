"""What the algorithms share: the engine's options as parameters, and running a job."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    Qgis,
    QgsApplication,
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

from .. import manual
from ..api import QgsProcessingException, present
from ..client import EngineError, run_job
from ..handover.rasters import RasterInput
from ..handover.results import VectorDestination
from ..handover.vectors import Area, VectorInput
from ..messages import FILE_FLAGS, Control, Wording
from ..settings import engine_environment, engine_python
from ..shared import FOLDER, option_fields, options, tr, version
from .parameters import POLYGONS, parameter_for, value_of

ICON = str(FOLDER / "icon.svg")
Parameters = dict[str, Any]
JOBS = (
    options.SegmentOptions,
    options.VectoriseOptions,
    options.CompareOptions,
    options.AssessOptions,
    options.TrainOptions,
)
FLAGS = {
    *FILE_FLAGS,
    *(option_fields.flag_of(name) for job in JOBS for name, _, _ in job.described()),
}


class Relay:
    """Passes the engine's news to Processing, through `wording`."""

    def __init__(
        self, feedback: QgsProcessingFeedback, wording: Callable[[str], str] = str
    ) -> None:
        self._feedback = feedback
        self._wording = wording
        self._stage = ""

    def log(self, text: str, warning: bool) -> None:
        push = self._feedback.pushWarning if warning else self._feedback.pushInfo
        push(self._wording(text))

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
    """`OPTIONS` become parameters, and the Help button opens the manual's `PAGE`.

    A flag in the engine's messages stands for the parameter of its name, or the one in `RENAMED`.
    With no such parameter, `ELSEWHERE` may say where in QGIS the same is done.
    """

    OPTIONS: ClassVar[type[option_fields.Options]] = option_fields.Options
    PAGE: ClassVar[str]
    RENAMED: ClassVar[Mapping[str, str]] = {"--aoi": "MASK", "--vectors": "BUILDINGS"}
    ELSEWHERE: ClassVar[Mapping[str, str]] = {"--crs": "Raster > Projections > Assign Projection"}

    def createInstance(self) -> "Algorithm":
        return type(self)()

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def helpUrl(self) -> str:
        return manual.url_of(self.PAGE)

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
                Area(tr("Extent"), [] if extent.isEmpty() else [QgsGeometry.fromRect(extent)], crs)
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
            text = str(error)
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
        wording = Wording(self.controls(), arguments)
        try:
            return run_job(
                python, engine_environment(), version(), verb, arguments, Relay(feedback, wording)
            )
        except EngineError as error:
            raise EngineError(wording(str(error)), error.kind, error.details) from None

    def label(self, name: str) -> str:
        """A parameter as a message names it: with its place in the dialog, or else its name."""
        definition = present(self.parameterDefinition(name))
        label = re.sub(r" \(.*", "", definition.description())
        if QgsApplication.platform() != "desktop":
            return f'"{label}" ({name})'
        if definition.flags() & Qgis.ProcessingParameterFlag.Advanced:
            return tr('"{0}" (in Advanced Parameters)').format(label)
        return f'"{label}"'

    def controls(self) -> dict[str, Control | None]:
        """What each of the engine's flags is in this dialog."""
        controls: dict[str, Control | None] = {}
        for flag in FLAGS:
            name = self.RENAMED.get(flag, flag[2:].upper().replace("-", "_"))
            if definition := self.parameterDefinition(name):
                controls[flag] = Control(self.label(name), definition.type() == "boolean")
            else:
                controls[flag] = (
                    Control(tr(self.ELSEWHERE[flag])) if flag in self.ELSEWHERE else None
                )
        return controls
