"""Polygon layers as the user sees them: filtered, selected, edited or with an assigned CRS."""

import re
from typing import Any

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsFeatureRequest,
    QgsField,
    QgsFields,
    QgsGeometry,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRectangle,
    QgsVectorFileWriter,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QMetaType

from ..api import QgsProcessingException, present
from ..shared import style, tr
from .rasters import file_stem, wkt_of

_AS_THEY_ARE = Qgis.ProcessingFeatureSourceFlag.SkipGeometryValidityChecks  # the engine repairs
_READABLE = (".gpkg", ".shp", ".fgb", ".geojson")


class VectorInput:
    """A layer, or the part of it that `value` picks. `origin` is its file and layer, if any."""

    def __init__(self, layer: QgsVectorLayer, value: Any, context: QgsProcessingContext) -> None:
        self.name = layer.name()
        self._source = present(QgsProcessingUtils.variantToSource(value, context))
        provider = present(layer.dataProvider())
        parts = present(QgsProviderRegistry.instance()).decodeUri(
            layer.providerType(), layer.source()
        )
        path = str(parts.get("path") or "")
        named = parts.get("layerName")
        readable = (
            layer.providerType() == "ogr"
            and path.lower().endswith(_READABLE)
            and not parts.get("vsiPrefix")
        )
        self.origin = (f"{path}|layername={named}" if named else path) if readable else None
        picked = isinstance(value, QgsProcessingFeatureSourceDefinition) and (
            value.selectedFeaturesOnly or value.featureLimit >= 0 or bool(value.filterExpression)
        )
        self._filtered = bool(picked or layer.subsetString())
        self._in_file = not (
            layer.isModified()
            or layer.crs() != provider.crs()
            or (not named and len(provider.subLayers()) > 1)
        )
        self._joined = layer.fields().count() != provider.fields().count()

    def location(self, context: QgsProcessingContext) -> str:
        """The layer's own file if that holds just what the user sees; else a copy."""
        if self.origin and self._in_file and not (self._filtered or self._joined):
            return self.origin
        return self._copy(context, with_ids=True)

    def whole(self, context: QgsProcessingContext) -> str:
        """All of the layer's rows, whatever its filter, and no field that it does not have."""
        if self.origin and self._in_file:
            return self.origin
        if self._filtered:
            raise QgsProcessingException(
                tr("{0} has a filter, so the rest of it would be left out. Clear it.").format(
                    self.name
                )
            )
        return self._copy(context, with_ids=False)

    def _copy(self, context: QgsProcessingContext, *, with_ids: bool) -> str:
        """`with_ids` puts the feature ids into a field named id, if there is none."""
        path = QgsProcessingUtils.generateTempFilename(f"{file_stem(self.name)}.gpkg", context)
        fields = QgsFields(self._source.fields())
        numbered = (
            with_ids
            and fields.lookupField("id") < 0
            and fields.append(QgsField("id", QMetaType.Type.LongLong))
        )
        options = QgsVectorFileWriter.SaveVectorOptions()
        options.layerName = self.name
        options.layerOptions = ["FID=landtrace_fid", "SPATIAL_INDEX=NO"]
        writer = present(
            QgsVectorFileWriter.create(
                path,
                fields,
                Qgis.WkbType.Unknown,
                self._source.sourceCrs(),
                context.transformContext(),
                options,
            )
        )
        for feature in self._source.getFeatures(QgsFeatureRequest(), _AS_THEY_ARE):
            values = feature.attributes()
            if numbered:
                values.append(feature.id())
            feature.setFields(fields)
            feature.setAttributes(values)
            if not writer.addFeature(feature):
                raise QgsProcessingException(
                    tr("Cannot copy {0}: {1}").format(self.name, writer.errorMessage())
                )
        del writer  # closes the file
        return path

    def class_prefix(self, field: str | None) -> str:
        """What names the class of labels that have no class field: the name in the legend."""
        fields = self._source.fields()
        has_field = any(fields.lookupField(n) >= 0 for n in (field or "class", style.OWN_CHECK))
        return "" if has_field else re.sub("[=|]", " ", self.name.split(" — ")[-1]) + "="

    def area(self) -> "Area":
        features = self._source.getFeatures(QgsFeatureRequest().setNoAttributes(), _AS_THEY_ARE)
        return Area(
            self.name, [f.geometry() for f in features if f.hasGeometry()], self._source.sourceCrs()
        )


class Area:
    """An area of interest. With no CRS, it is in the raster's."""

    def __init__(
        self, name: str, shapes: list[QgsGeometry], crs: QgsCoordinateReferenceSystem
    ) -> None:
        if not shapes:
            raise QgsProcessingException(
                tr("The area of interest {0} has no polygons.").format(name)
            )
        self._name = name
        self._shapes = shapes
        self._crs = crs
        for shape in shapes:
            shape.convertToStraightSegment()
            present(shape.get()).dropZValue()
            present(shape.get()).dropMValue()

    def as_argument(self) -> dict[str, Any]:
        wkb = [bytes(shape.asWkb()).hex() for shape in self._shapes]
        return {"name": self._name, "wkb": wkb, "crs": wkt_of(self._crs)}

    def bounds(
        self, crs: QgsCoordinateReferenceSystem, context: QgsProcessingContext
    ) -> QgsRectangle:
        box = QgsGeometry.collectGeometry(self._shapes).boundingBox()
        return QgsCoordinateTransform(
            self._crs, crs, context.transformContext()
        ).transformBoundingBox(box)
