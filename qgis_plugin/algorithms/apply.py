"""landtrace:apply."""

from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterVectorDestination,
    QgsProcessingParameterVectorLayer,
)

from ..shared import options, tr
from .base import Algorithm, Parameters
from .parameters import POLYGONS

COUNTS = {
    "ADDED": ("added", "Buildings added"),
    "REMOVED": ("removed", "Buildings removed"),
    "RESHAPED": ("reshaped", "Buildings reshaped"),
    "CONFLICTS": ("conflict", "Accepted changes that were not applied"),
}


class Apply(Algorithm):
    OPTIONS = options.OutputOptions
    PAGE = "changes"

    def name(self) -> str:
        return "apply"

    def displayName(self) -> str:
        return tr("Apply accepted changes to a register")

    def tags(self) -> list[str]:
        return tr("update,cadastre,register,review,decisions").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Writes a copy of your register with the changes that you have accepted in Plugins >"
            " Landtrace review. Its ids, fields and other outlines stay as they are, and the"
            " register itself is only read.\n\nA change to a building that has been redrawn since"
            " the comparison is not applied. The layer landtrace_log, in the same GeoPackage, lists"
            " what was done and what was not."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        self.add(
            QgsProcessingParameterFeatureSource("CHANGES", tr("Reviewed changes"), POLYGONS),
            tr("The list that Compare buildings with a register wrote."),
        )
        self.add(
            QgsProcessingParameterVectorLayer("REGISTER", tr("Register"), POLYGONS),
            tr("The buildings on record. All of them are copied, whatever the layer's filter."),
        )
        self.add_options()
        self.add(
            QgsProcessingParameterVectorDestination(
                "OUTPUT", tr("Updated register"), Qgis.ProcessingSourceType.VectorPolygon
            ),
            tr("A GeoPackage of its own."),
        )
        self.addOutput(QgsProcessingOutputVectorLayer("LOG", tr("Log of the changes")))
        for name, (_, label) in COUNTS.items():
            self.addOutput(QgsProcessingOutputNumber(name, tr(label)))

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        self._sides = [self.vector(parameters, name, context) for name in ("CHANGES", "REGISTER")]

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        target = self.vector_output(parameters, "OUTPUT", context, "register")
        changes, register = self._sides
        assert target and changes and register
        arguments = self.option_values(parameters, context) | {
            "changes": changes.location(context),
            "register": register.whole(context),
            "output": target.argument["path"],
        }
        result = self.run_engine("apply", arguments, feedback)
        updated, log = result["layers"]
        return {
            "OUTPUT": target.show(updated, ""),
            "LOG": f"{log['path']}|layername={log['layer']}",
            **{name: result["counts"][action] for name, (action, _) in COUNTS.items()},
        }
