"""Naming and styling the results that Processing loads into the map."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingLayerPostProcessorInterface,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtXml import QDomDocument

from ..api import present
from ..shared import legend, style

RASTER_OPACITY = 0.35
Classes = Sequence[dict[str, Any]]
Styler = Callable[[Any], None]


class _PostProcessor(QgsProcessingLayerPostProcessorInterface):
    """The context takes the C++ object only, so each of these is kept alive here."""

    waiting: "list[_PostProcessor]" = []  # noqa: RUF012

    def __init__(self, styler: Styler | None, hidden: bool = False) -> None:
        super().__init__()
        self._styler = styler
        self._hidden = hidden
        self.waiting.append(self)

    def postProcessLayer(self, layer: Any, context: QgsProcessingContext, feedback: Any) -> None:
        if self._styler:
            self._styler(layer)
            layer.triggerRepaint()
        project = context.project()
        if self._hidden and project and (node := present(project.layerTreeRoot()).findLayer(layer)):
            node.setItemVisibilityChecked(False)


def class_styler(classes: Classes) -> Styler:
    """Gives a class raster a legend of names, and lets the photo show through it."""

    def apply(layer: QgsRasterLayer) -> None:
        entries = []
        for entry in (legend.LandClass(**described) for described in classes):
            colour = QColor(*entry.rgb, 0 if entry.key == legend.BACKGROUND else 255)
            entries.append(QgsPalettedRasterRenderer.Class(entry.id, colour, entry.name))
        layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, entries))
        layer.setOpacity(RASTER_OPACITY)

    return apply


def polygon_styler(classes: Classes, field: str) -> Styler:
    """Colours polygons by the class that `field` names."""
    qml = style.polygon_style([legend.LandClass(**entry) for entry in classes], field)

    def apply(layer: QgsMapLayer) -> None:
        document = QDomDocument()
        document.setContent(qml)
        layer.importNamedStyle(document, QgsMapLayer.StyleCategory.Symbology)

    return apply


def show_classes(context: QgsProcessingContext, path: str, classes: Classes) -> None:
    """Style a class raster, if Processing is to load it."""
    if context.willLoadLayerOnCompletion(path):
        _style_on_loading(context, path, class_styler(classes), order=1)


def add_to_map(
    context: QgsProcessingContext,
    source: str,
    details: QgsProcessingContext.LayerDetails,
    styler: Styler | None,
    *,
    hidden: bool,
) -> None:
    """Have a layer loaded that is no parameter's destination, under the name in `details`."""
    details.forceName = True
    context.addLayerToLoadOnCompletion(source, details)
    context.layerToLoadOnCompletionDetails(source).setPostProcessor(_PostProcessor(styler, hidden))


def split_destination(destination: str, layer: str) -> tuple[str, str]:
    """A destination's file, and its layer if it names one; else `layer`."""
    table = re.fullmatch(r"ogr:dbname='(.+)' table=\"(.+)\".*|(.+)\|layername=(.+)", destination)
    path, layer = filter(None, table.groups()) if table else (destination, layer)
    return path, layer


class VectorDestination:
    """Where a layer is to go. Several may share a GeoPackage, which Processing would load once."""

    def __init__(
        self, destination: str, layer: str, classes: Sequence[str], context: QgsProcessingContext
    ) -> None:
        path, layer = split_destination(destination, layer)
        if destination.startswith("memory:"):
            path = QgsProcessingUtils.generateTempFilename(f"{layer}.gpkg", context)
        self.argument = {"path": str(Path(path).absolute()), "layer": layer, "classes": classes}
        loading: Any = context.layersToLoadOnCompletion()
        self._details = loading.pop(destination, None)
        self._context = context
        context.setLayersToLoadOnCompletion(loading)

    def load_nothing(self) -> None:
        """For a layer that the project has already."""
        self._details = None

    def show(self, written: dict[str, Any], field: str) -> str:
        """Have the written layer loaded, styled by `field`, and return the source that opens it."""
        source: str = written["path"]
        if source.lower().endswith(".gpkg"):
            layers = present(QgsProviderRegistry.instance()).querySublayers(source)
            if sum(layer.name() != "layer_styles" for layer in layers) > 1:
                source += f"|layername={written['layer']}"
        if self._details is not None:
            self._context.addLayerToLoadOnCompletion(source, self._details)
            styler = polygon_styler(written["classes"], field)
            _style_on_loading(self._context, source, styler, order=2)
        return source


def layers_in(path: str, name: str, context: QgsProcessingContext) -> list[QgsVectorLayer]:
    """The project's layers that show the layer `name` of this file."""
    registry = present(QgsProviderRegistry.instance())
    project = context.project()
    found = []
    for layer in project.mapLayers().values() if project else ():
        if isinstance(layer, QgsVectorLayer) and layer.providerType() == "ogr":
            parts = registry.decodeUri("ogr", layer.source())
            named = not path.lower().endswith(".gpkg") or parts.get("layerName") in (None, "", name)
            if named and Path(parts["path"]).resolve() == Path(path).resolve():
                found.append(layer)
    return found


def _style_on_loading(
    context: QgsProcessingContext, source: str, styler: Styler, order: int
) -> None:
    details = context.layerToLoadOnCompletionDetails(source)
    details.layerSortKey = order
    details.setPostProcessor(_PostProcessor(styler))
