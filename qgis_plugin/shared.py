"""The engine's modules that need only the standard library. The plugin's zip carries them."""

import configparser
from pathlib import Path
from typing import TYPE_CHECKING

from qgis.PyQt.QtCore import QCoreApplication

if TYPE_CHECKING:
    from landtrace import legend, option_fields, options, style
else:
    from .engine.landtrace import legend, option_fields, options, style

__all__ = ["FOLDER", "legend", "option_fields", "options", "style", "tr", "version"]

FOLDER = Path(__file__).parent


def tr(text: str) -> str:
    """The text in the user's language."""
    return str(QCoreApplication.translate("Landtrace", text))


def version() -> str:
    metadata = configparser.ConfigParser()
    metadata.read(FOLDER / "metadata.txt", "utf-8")
    return metadata["general"]["version"]
