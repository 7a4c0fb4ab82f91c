"""landtrace:demo."""

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputRasterLayer,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterFolderDestination,
)

from ..handover.results import add_to_map, class_styler, polygon_styler
from ..shared import options, tr
from .base import Algorithm, Parameters

LAYERS = {
    "PHOTO": "Synthetic town",
    "CLASSES": "Demo classes",
    "TRUTH": "Truth",
    "REGISTER": "Register",
    "WATER": "Demo water",
    "BUILDINGS": "Demo buildings",
}
"""From the bottom of the map to its top."""
RASTERS = ("PHOTO", "CLASSES")
HIDDEN = ("TRUTH", "REGISTER")


class Demo(Algorithm):
    OPTIONS = options.OutputOptions
    PAGE = "first-map"

    def name(self) -> str:
        return "demo"

    def displayName(self) -> str:
        return tr("Try it on a synthetic town")

    def tags(self) -> list[str]:
        return tr("demo,sample,example,tutorial").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Draws a town and maps it with MSNet. It needs no imagery and no internet.\n\nYou also"
            " get the town's true outlines and an out-of-date building register, both switched off"
            " in the Layers panel. The manual's walkthroughs use them: press Help.\n\nThe town is"
            " a drawing, so its map shows nothing of how well a real photo would be mapped."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        self.add_options()
        self.add(
            QgsProcessingParameterFolderDestination("OUTPUT", tr("Folder")),
            tr("Where to leave the town's files."),
        )
        for name, label in LAYERS.items():
            if name in RASTERS:
                self.addOutput(QgsProcessingOutputRasterLayer(name, tr(label)))
            else:
                self.addOutput(QgsProcessingOutputVectorLayer(name, tr(label)))

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        folder = Path(self.parameterAsFileOutput(parameters, "OUTPUT", context)).absolute()
        arguments = self.option_values(parameters, context) | {"folder": folder}
        result = self.run_engine("demo", arguments, feedback)
        mapped = {layer["layer"]: layer for layer in result["map"]["layers"]}
        polygons = {
            "TRUTH": result["outlines"],
            "REGISTER": result["register"],
            "WATER": mapped["water"],
            "BUILDINGS": mapped["building"],
        }
        sources = {"PHOTO": result["image"], "CLASSES": result["map"]["output"]}
        stylers = {"CLASSES": class_styler(result["map"]["classes"])}
        for name, layer in polygons.items():
            sources[name] = f"{layer['path']}|layername={layer['layer']}"
            stylers[name] = polygon_styler(layer["classes"], "class")
        for order, (name, label) in enumerate(LAYERS.items()):
            details = QgsProcessingContext.LayerDetails(tr(label), context.project(), name)
            details.layerSortKey = order
            add_to_map(context, sources[name], details, stylers.get(name), hidden=name in HIDDEN)
        return {"OUTPUT": str(folder), **sources}
