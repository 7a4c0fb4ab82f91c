"""The manual's pages, which the plugin's zip holds as HTML."""

from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices

from .shared import FOLDER

CONTENTS = "index"


def url_of(page: str) -> str:
    """The address of a page, named as in docs/. Windows would drop an #anchor from it."""
    return (FOLDER.absolute() / "manual" / f"{page}.html").as_uri()


def show(page: str) -> None:
    """Open a page in the browser."""
    QDesktopServices.openUrl(QUrl(url_of(page)))
