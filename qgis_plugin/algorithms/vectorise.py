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
        self.add_options()
        self.add(
            QgsProcessingParameterVectorDestination(
                "OUTPUT", tr("Polygons"), Qgis.ProcessingSourceType.VectorPolygon
            ),
            tr("All classes in one layer, with the field class."),
        )

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        self._raster = self.raster(parameters, "INPUT", context)

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        target = self.vector_output(parameters, "OUTPUT", context, "polygons")
        assert target is not None and self._raster is not None
        arguments = {"crs": self._raster.options.get("crs"), "output": [target.argument]}
        arguments |= self.option_values(parameters, context)
        result = with_rasters(
            [self._raster.for_classes()],
            self.fetcher([], None, context, feedback),
            lambda found: self.run_engine("vectorise", arguments | {"raster": found[0]}, feedback),
        )
        return {"OUTPUT": target.show(result["layers"][0], "class")}
