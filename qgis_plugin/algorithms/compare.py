"""landtrace:compare."""

from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorDestination,
)

from ..shared import options, tr
from .base import Algorithm, Parameters
from .parameters import POLYGONS

COUNTS = ("new", "missing", "changed", "unchanged")


class Compare(Algorithm):
    OPTIONS = options.CompareOptions

    def name(self) -> str:
        return "compare"

    def displayName(self) -> str:
        return tr("Compare buildings with a register")

    def tags(self) -> list[str]:
        return tr("change detection,cadastre,register,new buildings,demolished").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Lists the buildings that are not in your register, and those in it that are missing or"
            " have changed.\n\nRoofs may lean off their footprints by 2 m, and one found block may"
            " cover a whole terrace. Nothing is called missing outside the ground that Landtrace"
            " mapped, or outside the extent or mask.\n\nTake the result as a list of places to look"
            " at: a network misses some buildings and invents others."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        self.add(
            QgsProcessingParameterFeatureSource("FOUND", tr("Found buildings"), POLYGONS),
            tr("The buildings that were mapped from imagery."),
        )
        self.add(
            QgsProcessingParameterFeatureSource("REGISTER", tr("Register"), POLYGONS),
            tr("The buildings on record."),
        )
        self.add(
            QgsProcessingParameterField(
                "ID_FIELD", tr("The register's id field"), None, "REGISTER", optional=True
            ),
            tr("The field to report as register_id. By default id, or else the feature id."),
        )
        self.add_area(tr("Mask"), tr("Compare only what is inside."))
        self.add(
            QgsProcessingParameterRasterLayer(
                "COVERAGE", tr("Raster that shows what was mapped"), optional=True
            ),
            tr("Compare only where this raster is not nodata."),
            advanced=True,
        )
        self.add_options()
        self.add(
            QgsProcessingParameterVectorDestination(
                "OUTPUT", tr("Changes"), Qgis.ProcessingSourceType.VectorPolygon
            ),
            tr("Each building on record and each new one, with its status."),
        )
        for status in COUNTS:
            self.addOutput(
                QgsProcessingOutputNumber(
                    status.upper(), tr("Count of {0} buildings").format(tr(status))
                )
            )

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        self._sides = [self.vector(parameters, name, context) for name in ("FOUND", "REGISTER")]
        self._areas = self.areas(parameters, context)
        self._coverage = self.raster(parameters, "COVERAGE", context)

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        target = self.vector_output(parameters, "OUTPUT", context, "changes")
        found, register = self._sides
        assert target and found and register
        aoi: list[Any] = [area.as_argument() for area in self._areas]
        if self._coverage:
            aoi.append(
                self._coverage.location or self._coverage.fetch(None, None, context, feedback)
            )
        arguments = self.option_values(parameters, context) | {
            "found": found.location(context),
            "register": register.location(context),
            "coverage_of": found.origin,
            "aoi": aoi,
            "output": [target.argument],
        }
        result = self.run_engine("compare", arguments, feedback)
        counts = {status.upper(): result["counts"][status] for status in COUNTS}
        return {
            "OUTPUT": target.show(result["layers"][0], "status"),
            **counts,
        }
