"""Where the engine is, and the environment that it runs in."""

import os
from pathlib import Path
from urllib.parse import quote

from qgis.core import QgsNetworkAccessManager, QgsSettings
from qgis.PyQt.QtNetwork import QNetworkProxy

from .api import present
from .processes import clean_environment

PYTHON_SETTING = "LANDTRACE_PYTHON"
"""The name of both the environment variable and the provider's setting."""
_CHOSEN = f"Processing/Configuration/{PYTHON_SETTING}"
_INSTALLED = "landtrace/installed_python"


def chosen_python() -> str:
    """The Python that the user has named, if any."""
    return os.environ.get(PYTHON_SETTING) or str(QgsSettings().value(_CHOSEN) or "")


def installed_python() -> str:
    """The Python that the setup algorithm installed or adopted, if any."""
    return str(QgsSettings().value(_INSTALLED) or "")


def engine_python() -> Path | None:
    named = (chosen_python() or installed_python()).strip().strip('"')
    return Path(named).expanduser() if named else None


def remember_installed(python: Path) -> None:
    settings = QgsSettings()
    settings.setValue(_INSTALLED, str(python))
    settings.sync()


def engine_environment() -> dict[str, str]:
    """QGIS's environment made safe for the engine, with QGIS's proxy if it sets none."""
    environment = clean_environment()
    proxy = present(QgsNetworkAccessManager.instance()).fallbackProxy()
    kinds = (QNetworkProxy.ProxyType.HttpProxy, QNetworkProxy.ProxyType.HttpCachingProxy)
    if proxy.type() in kinds and not any(name.upper() == "HTTPS_PROXY" for name in environment):
        login = f"{quote(proxy.user(), '')}:{quote(proxy.password(), '')}@" if proxy.user() else ""
        address = f"http://{login}{proxy.hostName()}:{proxy.port()}"
        environment |= {"HTTPS_PROXY": address, "HTTP_PROXY": address}
    return environment
