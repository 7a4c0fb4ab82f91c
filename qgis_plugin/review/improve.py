"""The part of the panel that trains on a review's decisions and maps again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from processing.gui.Postprocessing import handleAlgorithmResults
from processing.tools.dataobjects import createContext
from qgis.core import (
    Qgis,
    QgsApplication,
    QgsProcessing,
    QgsProcessingAlgRunnerTask,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsReferencedRectangle,
    QgsVectorLayer,
)
from qgis.gui import QgsMapLayerComboBox
from qgis.PyQt.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QGroupBox, QPushButton

from .. import library
from ..api import present
from ..shared import options, tr

STARTERS = ("mfpinet", "msnet", "dino")
MINUTES = 5
Results = dict[str, Any]


class _Feedback(QgsProcessingFeedback):
    """Keeps the first error, which is the cause; Processing adds one of its own."""

    error = ""

    def reportError(self, error: str | None, fatalError: bool = False) -> None:
        self.error = self.error or (error or "").strip().splitlines()[-1]
        super().reportError(error, fatalError)


class Improver(QGroupBox):  # type: ignore[misc]
    """`labels` gives the reviewed layer, and `say` shows a line of news."""

    def __init__(
        self, labels: Callable[[], QgsVectorLayer | None], say: Callable[[str], None]
    ) -> None:
        super().__init__(tr("Learn from the decisions"))
        self._labels = labels
        self._say = say
        self._task: QgsProcessingAlgRunnerTask | None = None
        self._held: list[Any] = []
        self.imagery = QgsMapLayerComboBox()
        self.imagery.setFilters(Qgis.LayerFilter.RasterLayer)
        self.model = QComboBox()
        self.minutes = QDoubleSpinBox()
        self.minutes.setRange(0.01, 10_000)
        self.minutes.setValue(MINUTES)
        self.button = QPushButton()
        self.button.clicked.connect(self._start_or_cancel)
        for box in (self.imagery, self.model):
            box.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )
        form = QFormLayout(self)
        form.addRow(tr("Imagery"), self.imagery)
        form.addRow(tr("Start from"), self.model)
        form.addRow(tr("Minutes of training"), self.minutes)
        form.addRow(self.button)
        self._set_task(None)

    def offer(self, model: str | None = None) -> None:
        """List the models afresh with this one chosen, and keep class rasters out of the photos."""
        chosen = model or self.model.currentText() or options.DEFAULT_MODEL
        self.model.clear()
        self.model.addItems([*STARTERS, *library.trained_models()])
        self.model.setCurrentText(chosen)
        layers = present(QgsProject.instance()).mapLayers().values()
        self.imagery.setExceptedLayerList([layer for layer in layers if _is_result(layer)])

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _start_or_cancel(self) -> None:
        if self._task is not None:
            self.cancel()
            return
        labels = self._labels()
        imagery = self.imagery.currentLayer()
        if labels is None or imagery is None:
            self._say(tr("Accept or reject some items first, and choose the imagery."))
            return
        name = self.model.currentText()
        origin = {"FROM": name} if name in STARTERS else {"MODEL": str(library.model_path(name))}
        labels.updateExtents()
        extent = QgsReferencedRectangle(labels.extent().scaled(1.1), labels.crs())
        place = {"INPUT": imagery.id(), "EXTENT": extent}
        training = {
            "LABELS": labels.id(),
            "MINUTES": self.minutes.value(),
            "OUTPUT": QgsProcessing.TEMPORARY_OUTPUT,
        }
        self._say(tr("Training…"))
        self._run("train", place | origin | training, lambda trained: self._map(place, trained))

    def _map(self, place: dict[str, Any], trained: Results) -> None:
        model = Path(trained["OUTPUT"])
        self.offer(model.stem)
        polygons = library.new_path("layers", "polygons", ".gpkg")
        outputs: dict[str, Any] = {"PROBABILITIES": str(polygons.with_suffix(".tif"))}
        for name, label in (("BUILDINGS", "Buildings"), ("WATER", "Water"), ("OTHER", "Others")):
            outputs[name] = QgsProcessingOutputLayerDefinition(str(polygons), QgsProject.instance())
            outputs[name].destinationName = f"{tr(label)} ({model.stem})"
        news = tr("Mapped again with {0}. The scores before and after are in {1}.")
        self._say(tr("Mapping with the new model…"))
        self._run(
            options.DEFAULT_MODEL,
            place | outputs | {"MODEL": str(model)},
            lambda _: self._say(news.format(model.stem, trained["REPORT"])),
        )

    def _run(self, name: str, parameters: dict[str, Any], then: Callable[[Results], None]) -> None:
        registry = present(QgsApplication.processingRegistry())
        algorithm = registry.createAlgorithmById(f"landtrace:{name}")
        feedback = _Feedback()
        context = createContext(feedback)
        task = QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback)
        self._held = [*self._held[-3:], algorithm, feedback, context]  # the task owns none of them

        def finish(succeeded: bool, results: Results) -> None:
            self._set_task(None)
            if succeeded:
                handleAlgorithmResults(algorithm, context, feedback, parameters)
                then(results)
            else:
                self._say(feedback.error or tr("Cancelled."))

        if task.isCanceled():  # the layers could not be read
            self._say(feedback.error)
            return
        task.executed.connect(finish)
        self._set_task(task)
        present(QgsApplication.taskManager()).addTask(task)

    def _set_task(self, task: QgsProcessingAlgRunnerTask | None) -> None:
        self._task = task
        idle = task is None
        self.button.setText(tr("Improve the model and map again") if idle else tr("Cancel"))


def _is_result(layer: Any) -> bool:
    """Whether it is a raster of classes or of probabilities, by the name of its first band."""
    return isinstance(layer, QgsRasterLayer) and layer.bandName(1).endswith(
        (": class", ": background", ": class (Palette)", ": background (Gray)")
    )
