"""Showing one item on the map."""

from qgis.core import Qgis, QgsFeature, QgsGeometry, QgsUnitTypes, QgsVectorLayer
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor

from ..api import present
from ..shared import style
from .session import value

PROPOSED = "#ffe600"
ON_RECORD = "#00e5ff"
LEAST_METRES = 50


class Spotlight:
    """Draws an item's outline, and the one on record dashed."""

    def __init__(self, canvas: QgsMapCanvas) -> None:
        self._canvas = canvas
        self._own = self._band(PROPOSED, Qt.PenStyle.SolidLine)
        self._old = self._band(ON_RECORD, Qt.PenStyle.DashLine)

    def draw(self, layer: QgsVectorLayer, item: QgsFeature) -> None:
        own = item.geometry()
        old = QgsGeometry.fromWkt(str(value(item, style.OLD_OUTLINE) or ""))
        if value(item, "status") in ("missing", "unchanged"):
            old = own
            own = QgsGeometry()
        self._own.setToGeometry(own, layer)
        self._old.setToGeometry(old, layer)

    def zoom(self) -> None:
        """Show what is drawn, with its surroundings."""
        drawn = [band.asGeometry() for band in (self._own, self._old) if band.numberOfVertices()]
        if not drawn:
            return
        box = QgsGeometry.collectGeometry(drawn).boundingBox()
        metre = QgsUnitTypes.fromUnitToUnitFactor(Qgis.DistanceUnit.Meters, self._canvas.mapUnits())
        side = max(box.width(), box.height())
        box.grow(max(0.4 * side, (LEAST_METRES * metre - side) / 2))
        self._canvas.setExtent(box)
        self._canvas.refresh()

    def clear(self) -> None:
        for band in (self._own, self._old):
            band.reset(Qgis.GeometryType.Polygon)

    def remove(self) -> None:
        for band in (self._own, self._old):
            present(self._canvas.scene()).removeItem(band)

    def _band(self, colour: str, line: Qt.PenStyle) -> QgsRubberBand:
        band = QgsRubberBand(self._canvas, Qgis.GeometryType.Polygon)
        band.setStrokeColor(QColor(colour))
        band.setFillColor(QColor(0, 0, 0, 0))
        band.setLineStyle(line)
        band.setWidth(3)
        return band
