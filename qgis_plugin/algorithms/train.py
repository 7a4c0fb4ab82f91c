"""landtrace:train."""

from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputHtml,
    QgsProcessingOutputNumber,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsVectorLayer,
)

from .. import library
from ..api import QgsProcessingException, present
from ..handover.vectors import VectorInput
from ..shared import options, tr
from .base import Algorithm, Parameters
from .parameters import POLYGONS
from .reading import with_rasters

FOLDER = Qgis.ProcessingFileParameterBehavior.Folder
NEW = "new model"
NAMED_LAYERS = {"BUILDINGS": "building=", "WATER": "water=", "LABELS": ""}


class Train(Algorithm):
    OPTIONS = options.TrainOptions
    PAGE = "training"

    def name(self) -> str:
        return "train"

    def displayName(self) -> str:
        return tr("Train a model")

    def tags(self) -> list[str]:
        return tr("training,fine-tune,labels,deep learning").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Adapts a model to your imagery, or teaches it new classes.\n\nGive the imagery, and"
            " polygons of what is there. Labelling only some things is fine: ground with no"
            " polygon then stays as the starting model sees it. A reviewed layer will do as it is,"
            " and the class 'not a building' marks a false find. Inside an extent or mask, and"
            " for a new model, label everything: whatever has no polygon is taken for background. A"
            " class with no labels stays as the model knew it.\n\nA part of the ground is"
            " held out to score the model, and the report shows the result. Cancelling keeps the"
            " best model so far.\n\nUnless you name a file, the model is kept in your QGIS profile,"
            " and Map buildings and water lists it."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        def polygons(name: str, label: str, help: str) -> None:
            self.add(
                QgsProcessingParameterFeatureSource(name, label, POLYGONS, optional=True), help
            )

        def rarely(parameter: Any, help: str) -> None:
            self.add(parameter, help, advanced=True)

        models = tr("Landtrace models (*.safetensors)")
        self.add(
            QgsProcessingParameterRasterLayer("INPUT", tr("Imagery"), optional=True),
            tr("The imagery that the labels belong to."),
        )
        polygons("BUILDINGS", tr("Buildings"), tr("The footprints of some or all buildings."))
        polygons("WATER", tr("Water"), tr("The outlines of some or all water."))
        polygons(
            "LABELS",
            tr("Other labels"),
            tr("A reviewed layer, or polygons whose class is in a field or is the layer's name."),
        )
        self.add(
            QgsProcessingParameterField(
                "CLASS_FIELD", tr("Class field of the other labels"), None, "LABELS", optional=True
            ),
            tr("By default, a field named class."),
        )
        self.add_area(tr("Where the labels are complete"), tr("Train only on what is inside."))
        self.add(
            QgsProcessingParameterEnum(
                "FROM",
                tr("Start from"),
                ["mfpinet", "msnet", NEW, "dino"],
                defaultValue="mfpinet",
                usesStaticStrings=True,
            ),
            tr(
                "A starter, for colour imagery seen at 0.5 m; or a new model, for other"
                " bands or finer detail."
            ),
        )
        rarely(
            QgsProcessingParameterFile(
                "MODEL", tr("Start from your own model instead"), optional=True, fileFilter=models
            ),
            tr("A model to train further."),
        )
        rarely(
            QgsProcessingParameterMultipleLayers(
                "LAYERS", tr("More labels, a layer a class"), POLYGONS[0], optional=True
            ),
            tr("Each layer's name is its class."),
        )
        rarely(
            QgsProcessingParameterRasterLayer(
                "LABEL_RASTER", tr("Labels as a raster"), optional=True
            ),
            tr("Indexed or coloured labels, in place of polygons."),
        )
        rarely(
            QgsProcessingParameterFile("DATA", tr("Data set folder"), FOLDER, optional=True),
            tr("A folder with images/ and masks/, or one of the papers' data sets."),
        )
        rarely(
            QgsProcessingParameterFile("VAL", tr("Validation folder"), FOLDER, optional=True),
            tr("Validate on this folder, instead of on held-out ground."),
        )
        for name, label, help in (
            (
                "ARCH",
                tr("Architecture of a new model"),
                tr("mfpinet, msnet, unet, or another that the manual lists."),
            ),
            ("RECIPE", tr("Recipe"), tr("A recipe's name, or a TOML file.")),
            (
                "SET",
                tr("Changes to the recipe"),
                tr("Such as sampling.batch_size=4; several with ; between them."),
            ),
        ):
            rarely(QgsProcessingParameterString(name, label, optional=True), help)
        self.add_options()
        present(self.parameterDefinition("MINUTES")).setGuiDefaultValueOverride(10)
        classes = present(self.parameterDefinition("CLASSES"))  # only a label raster needs it
        classes.setFlags(classes.flags() | Qgis.ProcessingParameterFlag.Advanced)
        self.add(
            QgsProcessingParameterFileDestination("OUTPUT", tr("Model"), models),
            tr("The trained model. In place of a temporary file, it goes to your list of models."),
        )
        self.addOutput(QgsProcessingOutputHtml("REPORT", tr("Training report")))
        self.addOutput(QgsProcessingOutputNumber("MIOU", tr("Mean IoU on the held-out ground")))

    def read_layers(self, parameters: Parameters, context: QgsProcessingContext) -> None:
        self._image = self.raster(parameters, "INPUT", context)
        self._mask = self.raster(parameters, "LABEL_RASTER", context)
        given = [
            (prefix, self.vector(parameters, name, context))
            for name, prefix in NAMED_LAYERS.items()
        ]
        given += [
            ("", VectorInput(layer, layer, context))
            for layer in self.parameterAsLayerList(parameters, "LAYERS", context)
            if isinstance(layer, QgsVectorLayer)
        ]
        self._labels = [(prefix, vector) for prefix, vector in given if vector]
        self._areas = self.areas(parameters, context)
        if not (self._image and (self._labels or self._mask)) and not parameters.get("DATA"):
            raise QgsProcessingException(
                tr("Give {0} with {1}, {2} or {3}; or else {4}.").format(
                    *map(self.label, ("INPUT", *NAMED_LAYERS, "DATA"))
                )
            )

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        def text(name: str) -> str:
            return self.parameterAsString(parameters, name, context).strip()

        output = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        if library.is_temporary(output):
            name = self._image.name if self._image else Path(text("DATA")).name
            output = str(library.new_path("models", name, library.MODEL_SUFFIX))
        starter = None if text("ARCH") or text("FROM") == NEW else text("FROM")
        origin = str(Path(text("MODEL")).absolute()) if text("MODEL") else starter
        arguments = (self._image.options if self._image else {}) | self.option_values(
            parameters, context
        )
        arguments |= {
            "output": Path(output).absolute(),
            "val": [text("VAL")] if text("VAL") else [],
            "aoi": [area.as_argument() for area in self._areas],
            "arch": text("ARCH") or None,
            "from_model": origin,
            "recipe": text("RECIPE") or None,
            "changes": [change for change in text("SET").split(";") if change.strip()],
        }
        class_field = arguments.get("class_field")
        labels = [
            (prefix or vector.class_prefix(class_field)) + vector.location(context)
            for prefix, vector in self._labels
        ]

        arguments["layer_names"] = [
            vector.class_prefix(class_field).removesuffix("=")
            for prefix, vector in self._labels
            if not prefix
        ]

        def train(found: list[str]) -> dict[str, Any]:
            data = found[: bool(self._image)] + [text("DATA")] * bool(text("DATA"))
            return self.run_engine(
                "train",
                arguments | {"data": data, "labels": labels + found[bool(self._image) :]},
                feedback,
            )

        rasters = [self._image, self._mask and self._mask.for_classes(own_crs=True)]
        fetch = self.fetcher(self._areas, origin, context, feedback)
        result = with_rasters([raster for raster in rasters if raster], fetch, train)
        return {"OUTPUT": output, "REPORT": result["report"], "MIOU": result["scores"]["miou"]}
