"""landtrace:compare."""

from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProcessingOutputNumber,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorDestination,
)
from qgis.PyQt import sip

from ..api import QgsProcessingException
from ..handover.results import layers_in, split_destination
from ..shared import options, tr
from .base import Algorithm, Parameters
from .parameters import POLYGONS
from .reading import with_rasters

COUNTS = ("new", "missing", "changed", "unchanged")


class Compare(Algorithm):
    OPTIONS = options.CompareOptions
    PAGE = "changes"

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
            " mapped, or outside the extent or mask.\n\nThe list comes best first. A network misses"
            " some buildings and invents others, so check it in Plugins > Landtrace review."
            " Comparing again to the same file keeps your decisions."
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
        self.add(
            QgsProcessingParameterRasterLayer("PROBABILITIES", tr("Probabilities"), optional=True),
            tr("The probabilities that were mapped with the buildings. They rank the list better."),
        )
        self.add(
            QgsProcessingParameterRasterLayer("IMAGERY", tr("Imagery"), optional=True),
            tr("The photo, for the report's pictures."),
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
            tr("Each building on record and each new one, with its status and score."),
        )
        self.add(
            QgsProcessingParameterFileDestination(
                "REPORT", tr("Report"), tr("HTML files (*.html)"), None, True, True
            ),
            tr("The counts, and pictures of the leading changes before and after."),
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
        self._rasters = {
            name.lower(): raster
            for name in ("PROBABILITIES", "IMAGERY")
            if (raster := self.raster(parameters, name, context))
        }
        # Resolving the destination here would make a temporary one that is never used.
        self._loaded = []
        given = parameters.get("OUTPUT")
        if isinstance(given, QgsProcessingOutputLayerDefinition):
            given = given.sink.valueAsString(context.expressionContext(), "")[0]
        if isinstance(given, str):
            self._loaded = layers_in(*split_destination(given, "changes"), context)
        for layer in self._loaded:
            if layer.isModified():  # they would be saved to whichever rows had their numbers then
                raise QgsProcessingException(
                    tr("{0} has unsaved edits. Save them, so that they are carried over.").format(
                        layer.name()
                    )
                )

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: Any) -> Any:
        """Have the project's layers read the new list, whose fields may differ."""
        for layer in self._loaded:
            if not (sip.isdeleted(layer) or layer.isModified()):
                layer.rollBack()
                layer.setDataSource(layer.source(), layer.name(), "ogr")
        return {}

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        target = self.vector_output(parameters, "OUTPUT", context, "changes")
        found, register = self._sides
        assert target and found and register
        if self._loaded:
            target.load_nothing()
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
        report = self.parameterAsFileOutput(parameters, "REPORT", context)
        rasters = dict(self._rasters)
        if report:
            arguments["report"] = Path(report).absolute()
        else:
            rasters.pop("imagery", None)

        def compare(locations: list[str]) -> dict[str, Any]:
            files = dict(zip(rasters, locations, strict=True))
            return self.run_engine("compare", arguments | files, feedback)

        fetch = self.fetcher(self._areas, None, context, feedback)
        result = with_rasters(list(rasters.values()), fetch, compare)
        counts = {status.upper(): result["counts"][status] for status in COUNTS}
        return {
            "OUTPUT": target.show(result["layers"][0], "status"),
            **({"REPORT": report} if report else {}),
            **counts,
        }
