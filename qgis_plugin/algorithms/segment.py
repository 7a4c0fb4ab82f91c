"""landtrace:mfpinet, landtrace:msnet, landtrace:dino and landtrace:onnx."""

from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterRasterDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorDestination,
    QgsProcessingUtils,
)

from .. import library
from ..api import QgsProcessingException
from ..handover.results import show_classes
from ..shared import legend, options, tr
from .base import Algorithm, Parameters
from .reading import with_rasters

KINDS = {"BUILDINGS": "building", "WATER": "water"}


class Segment(Algorithm):
    OPTIONS = options.SegmentOptions
    PAGE = "mapping"
    NETWORK: ClassVar[str]

    def name(self) -> str:
        return self.NETWORK

    def tags(self) -> list[str]:
        return tr(
            "segmentation,buildings,footprints,water,orthophoto,deep learning,land cover"
        ).split(",")

    def shortHelpString(self) -> str:
        return self.shortDescription() + tr(
            "\n\nChoose an orthophoto and run: bands, bit depth, nodata and pixel size are read"
            " from the file. Web layers such as XYZ and WMS also need an extent or a mask. Try a"
            " small extent first.\n\nYou get a class raster on the photo's own grid, and polygons"
            " with their area and confidence. If a run is stopped, running it again with the same"
            " output file goes on from where it was."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        self.add(
            QgsProcessingParameterRasterLayer("INPUT", tr("Imagery")),
            tr("An orthophoto, or any raster layer."),
        )
        self.add_area(tr("Mask"), tr("Map only what is inside, and crop the output to it."))
        self.add_model()
        self.add_options()
        self.add_parcels()
        self.add(
            QgsProcessingParameterRasterDestination("OUTPUT", tr("Classes"), None, True, True),
            tr("The class of each pixel, as a Cloud-Optimized GeoTIFF."),
        )
        own = self.NETWORK != "onnx"
        for name, label, help, usual in (
            ("BUILDINGS", tr("Buildings"), tr("The buildings' outlines."), own),
            ("WATER", tr("Water"), tr("The outlines of water."), own),
            (
                "OTHER",
                tr("Other classes"),
                tr("Your own model's other classes, in one layer, if it has any."),
                own,
            ),
            (
                "POLYGONS",
                tr("Polygons of all classes"),
                tr("Every class but the background, in one layer."),
                not own,
            ),
        ):
            kind = Qgis.ProcessingSourceType.VectorPolygon
            self.add(
                QgsProcessingParameterVectorDestination(name, label, kind, None, True, usual), help
            )
        self.add(
            QgsProcessingParameterRasterDestination(
                "PROBABILITIES", tr("Probabilities"), None, True, False
            ),
            tr("Each class's probability, from 0 to 1, in a band of its own."),
        )

    def add_model(self) -> None:
        self.add(
            QgsProcessingParameterEnum(
                "TRAINED",
                tr("One of your trained models"),
                library.trained_models(),
                optional=True,
                usesStaticStrings=True,
            ),
            tr("A model that Train a model has kept. Choose none for the built-in starter."),
        )
        self.add(
            QgsProcessingParameterFile(
                "MODEL",
                tr("Your own model"),
                optional=True,
                fileFilter=tr("Landtrace models (*.safetensors)"),
            ),
            tr("A model's file, in place of one from the list."),
        )

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        raster = self.raster(parameters, "INPUT", context)
        if raster is None:
            raise QgsProcessingException(self.invalidRasterError(parameters, "INPUT"))
        self._raster = raster
        self._areas = self.areas(parameters, context)
        self._parcels = self.vector(parameters, "SPLIT_BY", context)

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        model = self._model(parameters, context)
        rasters = {
            n: self.parameterAsOutputLayer(parameters, n, context)
            for n in ("OUTPUT", "PROBABILITIES")
        }
        vectors = {
            name: found
            for name, (layer, classes) in self._layers(model, parameters).items()
            if (found := self.vector_output(parameters, name, context, layer, classes))
        }
        if not (vectors or any(rasters.values())):
            raise QgsProcessingException(
                tr("Every output is skipped. Give one, such as {0} or {1}.").format(
                    self.label("OUTPUT"), self.label("BUILDINGS")
                )
            )
        classes = rasters["OUTPUT"] or QgsProcessingUtils.generateTempFilename("map.tif", context)
        arguments = self._raster.options | self.option_values(parameters, context)
        arguments |= {
            "model": model,
            "aoi": [area.as_argument() for area in self._areas],
            "split_by": self._parcels.location(context) if self._parcels else None,
            "output": Path(classes).absolute(),
            "probabilities": rasters["PROBABILITIES"] and Path(rasters["PROBABILITIES"]).absolute(),
            "vectors": [destination.argument for destination in vectors.values()],
        }
        result = with_rasters(
            [self._raster],
            self.fetcher(self._areas, model, context, feedback),
            lambda inputs: self.run_engine("segment", arguments | {"inputs": inputs}, feedback),
        )
        show_classes(context, classes, result["classes"])
        outputs = {name: path for name, path in rasters.items() if path}
        for (name, destination), written in zip(vectors.items(), result["layers"], strict=True):
            outputs[name] = destination.show(written, "class")
        return outputs

    def _model(self, parameters: Parameters, context: QgsProcessingContext) -> str:
        file = self.parameterAsFile(parameters, "MODEL", context)
        listed = self.parameterDefinition("TRAINED") and parameters.get("TRAINED")
        name = self.parameterAsString(parameters, "TRAINED", context) if listed else ""
        if file and name:
            raise QgsProcessingException(
                tr("Both {0} and {1} are given. Choose one.").format(
                    self.label("TRAINED"), self.label("MODEL")
                )
            )
        if name:
            return str(library.model_path(name))
        return str(Path(file).absolute()) if file else self.NETWORK

    def _layers(self, model: str, parameters: Parameters) -> dict[str, tuple[str, list[str]]]:
        """Each polygon output's layer and classes. With OTHER, only those that the model fills."""
        layers = {name: (kind, [kind]) for name, kind in KINDS.items()}
        if parameters.get("OTHER") and model != self.NETWORK:
            card = self.run_engine("info", {"model": model}, QgsProcessingFeedback())
            classes = [legend.LandClass(**entry) for entry in card["classes"]]
            layers = {n: layers[n] for n, k in KINDS.items() if any(c.is_a(k) for c in classes)}
            usual = (legend.BACKGROUND, *KINDS.values())
            if others := [c.key for c in classes if not any(map(c.is_a, usual))]:
                layers["OTHER"] = ("other", others)
        return layers | {"POLYGONS": ("polygons", [])}


class SegmentMFPINet(Segment):
    NETWORK = "mfpinet"

    def displayName(self) -> str:
        return tr("Map buildings and water (MFPI-Net, recommended)")

    def shortDescription(self) -> str:
        return tr(
            "Finds buildings and water in colour imagery of 1 m or finer with MFPI-Net,"
            " which is the one to start with."
        )


class SegmentMSNet(Segment):
    NETWORK = "msnet"

    def displayName(self) -> str:
        return tr("Map buildings and water (MSNet, fastest)")

    def shortDescription(self) -> str:
        return tr(
            "Finds buildings and water in colour imagery of 1 m or finer with MSNet, the"
            " fastest network. It needs no download."
        )


class SegmentDino(Segment):
    NETWORK = "dino"

    def displayName(self) -> str:
        return tr("Map buildings and water (DINOv2, best for buildings)")

    def shortDescription(self) -> str:
        return tr(
            "Finds buildings and water in colour imagery of 1 m or finer with DINOv2, which"
            " finds buildings best. It is slow without a GPU, so keep the area small."
        )


class SegmentOnnx(Segment):
    NETWORK = "onnx"
    PAGE = "onnx"

    def displayName(self) -> str:
        return tr("Map with an ONNX model")

    def shortDescription(self) -> str:
        return tr(
            "Runs a segmentation model in ONNX format, such as those of the Deepness model zoo."
        )

    def add_model(self) -> None:
        self.add(
            QgsProcessingParameterFile(
                "MODEL", tr("ONNX model"), fileFilter=tr("ONNX models (*.onnx)")
            ),
            tr("A segmentation model. Its metadata gives the class names and the resolution."),
        )
