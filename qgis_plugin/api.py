"""Where QGIS's type stubs fall short."""

from typing import TypeVar

from qgis.core import QgsProcessingException as _Exception  # type: ignore[attr-defined]

Value = TypeVar("Value")

QgsProcessingException: type[Exception] = _Exception


def present(value: Value | None) -> Value:
    """The stubs call every C++ pointer optional, also those that cannot be null."""
    assert value is not None
    return value
