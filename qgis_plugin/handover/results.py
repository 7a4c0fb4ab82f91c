"""Naming and styling the results that Processing loads into the map."""

from collections.abc import Callable, Sequence
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingLayerPostProcessorInterface,
    QgsProviderRegistry,
    QgsRasterLayer,
)
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtXml import QDomDocument

from ..api import present
from ..shared import legend, style

RASTER_OPACITY = 0.55
Classes = Sequence[dict[str, Any]]


class _Styler(QgsProcessingLayerPostProcessorInterface):
    """The context takes the C++ object only, so each styler is kept alive here."""

    waiting: "list[_Styler]" = []  # noqa: RUF012

    def __init__(self, apply: Callable[[Any], None]) -> None:
        super().__init__()
        self._apply = apply
        self.waiting.append(self)

    def postProcessLayer(self, layer: Any, context: QgsProcessingContext, feedback: Any) -> None:
        self._apply(layer)
        layer.triggerRepaint()


def show_classes(context: QgsProcessingContext, path: str, classes: Classes) -> None:
    """Give a class raster a legend of names, and let the photo show through it."""

    def apply(layer: QgsRasterLayer) -> None:
        entries = []
        for entry in (legend.LandClass(**described) for described in classes):
            colour = QColor(*entry.rgb, 0 if entry.key == legend.BACKGROUND else 255)
            entries.append(QgsPalettedRasterRenderer.Class(entry.id, colour, entry.name))
        layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, entries))
        layer.setOpacity(RASTER_OPACITY)

    _on_loading(context, path, path, apply, order=1)


def show_polygons(
    context: QgsProcessingContext, destination: str, written: dict[str, Any], field: str
) -> str:
    """Style a layer that was written to `destination`, and return the source that opens it."""
    source = written["path"]
    if source.lower().endswith(".gpkg"):
        layers = present(QgsProviderRegistry.instance()).querySublayers(source)
        if sum(layer.name() != "layer_styles" for layer in layers) > 1:
            source += f"|layername={written['layer']}"
    qml = style.polygon_style([legend.LandClass(**entry) for entry in written["classes"]], field)

    def apply(layer: QgsMapLayer) -> None:
        document = QDomDocument()
        document.setContent(qml)
        layer.importNamedStyle(document, QgsMapLayer.StyleCategory.Symbology)

    _on_loading(context, destination, source, apply, order=2)
    return str(source)


def _on_loading(
    context: QgsProcessingContext,
    destination: str,
    source: str,
    apply: Callable[[Any], None],
    order: int,
) -> None:
    if not context.willLoadLayerOnCompletion(destination):
        return
    if source != destination:
        layers: Any = context.layersToLoadOnCompletion()
        layers[source] = layers.pop(destination)
        context.setLayersToLoadOnCompletion(layers)
    details = context.layerToLoadOnCompletionDetails(source)
    details.layerSortKey = order
    details.setPostProcessor(_Styler(apply))
