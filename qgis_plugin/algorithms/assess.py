"""landtrace:assess."""

import json
from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterMapLayer,
    QgsRasterLayer,
    QgsVectorLayer,
)

from ..api import QgsProcessingException
from ..handover.rasters import RasterInput
from ..handover.vectors import VectorInput
from ..shared import options, tr
from .base import Algorithm, Parameters
from .parameters import POLYGONS
from .reading import with_rasters

SIDES = ("PREDICTION", "REFERENCE")


class Assess(Algorithm):
    OPTIONS = options.AssessOptions
    PAGE = "accuracy"

    def name(self) -> str:
        return "assess"

    def displayName(self) -> str:
        return tr("Assess a map's accuracy")

    def tags(self) -> list[str]:
        return tr("accuracy,iou,confusion matrix,validation,report").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Scores a map against a reference, and writes a report that you can hand to a client."
            "\n\nEither may be a class raster or a polygon layer, in any CRS. Classes are matched"
            " by name: a polygon layer's are in its class field, or else are the layer's name. Name"
            " the values of other programs' rasters, as in 1=building,2=water. A class that only"
            " one side has is not scored.\n\nGive a mask if the"
            " reference is complete only in part of the map. Ground that the model was trained on"
            " scores too well."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        kinds = [Qgis.ProcessingSourceType.Raster, *POLYGONS]
        self.add(
            QgsProcessingParameterMapLayer("PREDICTION", tr("Map"), types=kinds),
            tr("The class raster or polygons to score."),
        )
        self.add(
            QgsProcessingParameterMapLayer("REFERENCE", tr("Reference"), types=kinds),
            tr("What is really there."),
        )
        self.add(
            QgsProcessingParameterBoolean("SELECTED", tr("Use only the selected features"), False),
            tr("Applies to a polygon layer that has a selection."),
            advanced=True,
        )
        self.add_area(tr("Where the reference is complete"), tr("Score only what is inside."))
        self.add_options()
        self.add(
            QgsProcessingParameterFileDestination(
                "OUTPUT", tr("Report"), tr("HTML files (*.html)"), optional=True
            ),
            tr("One page with a plain summary, a map of the errors and the scores."),
        )
        self.addOutput(QgsProcessingOutputNumber("MIOU", tr("Mean IoU")))
        self.addOutput(QgsProcessingOutputString("SCORES", tr("All scores, as JSON")))

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        self._rasters: dict[str, RasterInput] = {}
        self._vectors: dict[str, VectorInput] = {}
        self._names = []
        for name in SIDES:
            layer = self.parameterAsLayer(parameters, name, context)
            if isinstance(layer, QgsRasterLayer):
                self._rasters[name.lower()] = RasterInput(layer).for_classes(own_crs=True)
            elif isinstance(layer, QgsVectorLayer):
                selected = (
                    self.parameterAsBoolean(parameters, "SELECTED", context)
                    and layer.selectedFeatureCount()
                )
                value = (
                    QgsProcessingFeatureSourceDefinition(layer.id(), True) if selected else layer
                )
                self._vectors[name.lower()] = VectorInput(layer, value, context)
            else:
                raise QgsProcessingException(self.invalidSourceError(parameters, name))
            self._names.append(layer.name())
        self._areas = self.areas(parameters, context)

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        report = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        arguments = self.option_values(parameters, context)
        arguments |= {side: vector.location(context) for side, vector in self._vectors.items()}
        arguments |= {
            "aoi": [a.as_argument() for a in self._areas],
            "layer_names": self._names,
            "report": report and Path(report).absolute(),
        }
        result = with_rasters(
            list(self._rasters.values()),
            lambda raster: raster.fetch(None, None, context, feedback),
            lambda found: self.run_engine(
                "assess", arguments | dict(zip(self._rasters, found, strict=True)), feedback
            ),
        )
        return {"MIOU": result["miou"], "SCORES": json.dumps(result)} | (
            {"OUTPUT": report} if report else {}
        )
