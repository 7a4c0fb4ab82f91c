"""Processing parameters for the engine's options."""

from collections.abc import Sequence
from typing import Any

from qgis.core import (
    Qgis,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

from ..handover.rasters import wkt_of
from ..shared import option_fields, tr

POLYGONS = [Qgis.ProcessingSourceType.VectorPolygon]


class Choice(QgsProcessingParameterEnum):
    """A choice by its word, or by its number, which is what `qgis_process help` says to give."""

    def checkValueIsAcceptable(self, value: Any, context: Any = None) -> bool:
        return bool(super().checkValueIsAcceptable(_word(value, self.options()), context))

    def clone(self) -> "Choice":
        copy = Choice(self.name(), self.description(), self.options(), usesStaticStrings=True)
        copy.fromVariantMap(self.toVariantMap())
        return copy


def _word(value: Any, choices: Sequence[str]) -> Any:
    """The choice that has this number; any other value as it is."""
    return {str(number): word for number, word in enumerate(choices)}.get(str(value), value)


def parameter_for(
    name: str, option: option_fields.Option, default: Any
) -> QgsProcessingParameterDefinition:
    """The option `tile_size` becomes the parameter `TILE_SIZE`."""
    key = name.upper()
    label = tr(option.label)
    if option.kind == "flag":
        return QgsProcessingParameterBoolean(key, label, default)
    if option.kind == "choice":
        return Choice(key, label, option.choices, defaultValue=default, usesStaticStrings=True)
    if option.kind == "crs":
        return QgsProcessingParameterCrs(key, label, optional=True)
    if option.limits is None:
        return QgsProcessingParameterString(key, label, default, optional=default is None)
    types = Qgis.ProcessingNumberParameterType
    kind = types.Integer if option.kind == "integer" else types.Double
    number = QgsProcessingParameterNumber(
        key, label, kind, default, default is None, *option.limits
    )
    number.setMetadata({"widget_wrapper": {"decimals": 3 if 0 < option.limits[0] < 0.01 else 2}})
    return number


def value_of(
    algorithm: QgsProcessingAlgorithm,
    name: str,
    option: option_fields.Option,
    parameters: dict[str, Any],
    context: QgsProcessingContext,
) -> Any:
    """The option's value, or None if it is not set."""
    key = name.upper()
    if option.kind == "flag":
        return algorithm.parameterAsBoolean(parameters, key, context)
    if option.kind == "crs":
        return wkt_of(algorithm.parameterAsCrs(parameters, key, context))
    text = algorithm.parameterAsString(parameters, key, context).strip()
    return _word(text, option.choices) or None
