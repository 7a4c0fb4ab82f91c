"""Processing parameters for the engine's options."""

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
from ..shared import options, tr

POLYGONS = [Qgis.ProcessingSourceType.VectorPolygon]


def parameter_for(
    name: str, option: options.Option, default: Any
) -> QgsProcessingParameterDefinition:
    """The option `tile_size` becomes the parameter `TILE_SIZE`."""
    key, label = name.upper(), tr(option.label)
    if option.kind == "flag":
        return QgsProcessingParameterBoolean(key, label, default)
    if option.kind == "choice":
        return QgsProcessingParameterEnum(
            key, label, option.choices, defaultValue=default, usesStaticStrings=True
        )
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
    option: options.Option,
    parameters: dict[str, Any],
    context: QgsProcessingContext,
) -> Any:
    """The option's value, or None if it is not set."""
    key = name.upper()
    if option.kind == "flag":
        return algorithm.parameterAsBoolean(parameters, key, context)
    if option.kind == "crs":
        return wkt_of(algorithm.parameterAsCrs(parameters, key, context))
    return algorithm.parameterAsString(parameters, key, context).strip() or None
