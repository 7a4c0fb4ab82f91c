"""Reading from a package index, through a proxy and with a login if there is one."""

import urllib.request
from collections.abc import Mapping
from http.client import HTTPResponse
from urllib.parse import unquote, urlsplit

from .errors import InstallError

PYPI = "https://pypi.org/simple"
TIMEOUT = 60


def index_of(environment: Mapping[str, str]) -> str:
    """The package index, which an organisation may have replaced with its mirror."""
    index = environment.get("UV_DEFAULT_INDEX") or environment.get("PIP_INDEX_URL") or PYPI
    if index.count("@") > urlsplit(index).netloc.count("@"):
        raise InstallError(
            "The login in the package index's address has a /, ? or # in it. In PIP_INDEX_URL or"
            " UV_DEFAULT_INDEX, write these as %2F, %3F and %23."
        )
    return index


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def open_url(url: str, environment: Mapping[str, str], timeout: float = TIMEOUT) -> HTTPResponse:
    """Open an http(s) address. The index's login goes to the index's host, and to no other."""
    proxies = {
        name.lower().removesuffix("_proxy"): value
        for name, value in environment.items()
        if name.lower().endswith("_proxy")
    }
    logins = urllib.request.HTTPPasswordMgrWithPriorAuth()
    index = urlsplit(index_of(environment))
    if index.username and index.scheme == urlsplit(url).scheme:
        logins.add_password(
            None,
            without_login(f"{index.scheme}://{index.netloc}/"),
            unquote(index.username),
            unquote(index.password or ""),
            is_authenticated=True,
        )
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies or None), urllib.request.HTTPBasicAuthHandler(logins)
    )
    response: HTTPResponse = opener.open(without_login(url), timeout=timeout)
    return response
