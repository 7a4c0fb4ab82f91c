"""landtrace:vectorise."""

from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorDestination,
)

from ..shared import options, tr
from .base import Algorithm, Parameters
from .reading import with_rasters


class Vectorise(Algorithm):
    OPTIONS = options.VectoriseOptions
    PAGE = "polygons"

    def name(self) -> str:
        return "vectorise"

    def displayName(self) -> str:
        return tr("Polygons from a class raster")

    def tags(self) -> list[str]:
        return tr("polygonize,vectorize,regularize,footprints,outlines").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Turns any class raster into valid polygons that do not overlap.\n\nA class named"
            " building gets straight walls, with right angles where the pixels support them. Other"
            " classes get smooth outlines, which neighbours share.\n\nLandtrace's own rasters carry"
            " their class names. For others, name the values, as in 1=building,2=water."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        self.add(
            QgsProcessingParameterRasterLayer("INPUT", tr("Class raster")),
            tr("One band of whole numbers."),
        )
        self.add(
            QgsProcessingParameterRasterLayer("IMAGERY", tr("Imagery"), optional=True),
            tr("The photo, whose edges give buildings their directions."),
        )
        self.add_options()
        self.add_parcels()
        self.add(
            QgsProcessingParameterVectorDestination(
                "OUTPUT", tr("Polygons"), Qgis.ProcessingSourceType.VectorPolygon
            ),
            tr("All classes in one layer, with the field class."),
        )

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        self._raster = self.raster(parameters, "INPUT", context)
        self._photo = self.raster(parameters, "IMAGERY", context)
        self._parcels = self.vector(parameters, "SPLIT_BY", context)

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        target = self.vector_output(parameters, "OUTPUT", context, "polygons")
        assert target is not None and self._raster is not None
        arguments = {"crs": self._raster.options.get("crs"), "output": [target.argument]}
        arguments |= self.option_values(parameters, context)
        arguments["split_by"] = self._parcels.location(context) if self._parcels else None

        def vectorise(found: list[str]) -> dict[str, Any]:
            rasters = dict(zip(("raster", "imagery"), found, strict=False))
            return self.run_engine("vectorise", arguments | rasters, feedback)

        result = with_rasters(
            [self._raster.for_classes(), *([self._photo] if self._photo else [])],
            self.fetcher([], None, context, feedback),
            vectorise,
        )
        return {"OUTPUT": target.show(result["layers"][0], "class")}
