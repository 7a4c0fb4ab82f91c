"""Getting uv, the installer. It is one program inside a wheel, so it needs no Python or pip."""

import hashlib
import html
import io
import platform
import re
import sys
import urllib.request
import zipfile
from collections.abc import Mapping
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.parse import urljoin

from .steps import InstallError

VERSION = "0.14.0"
INDEX = "https://pypi.org/simple"
TIMEOUT = 60


def wheel_pattern(system: str, machine: str) -> str:
    """What the name of uv's wheel for a platform looks like."""
    arm = machine.lower() in ("arm64", "aarch64")
    tags = {
        "win32": "win_arm64" if arm else "win_amd64",
        "darwin": rf"macosx_\w+_{'arm64' if arm else 'x86_64'}",
    }
    tag = tags.get(system, rf"manylinux\w+_{'aarch64' if arm else 'x86_64'}")
    return rf"uv-{re.escape(VERSION)}-py3-none-{tag}[\w.]*\.whl"


def index_of(environment: Mapping[str, str]) -> str:
    """The package index, which an organisation may have replaced with its mirror."""
    return environment.get("UV_DEFAULT_INDEX") or environment.get("PIP_INDEX_URL") or INDEX


def open_url(url: str, environment: Mapping[str, str], timeout: float = TIMEOUT) -> HTTPResponse:
    """Open an http(s) address through the environment's proxy."""
    named = {
        k.lower().removesuffix("_proxy"): v
        for k, v in environment.items()
        if k.lower().endswith("_proxy")
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(named or None))
    response: HTTPResponse = opener.open(url, timeout=timeout)
    return response


def get_uv(folder: Path, environment: Mapping[str, str], wheels: Path | None) -> Path:
    """The program, unpacked into `folder` unless it is there already."""
    name = "uv.exe" if sys.platform == "win32" else "uv"
    program = folder / f"uv-{VERSION}" / name
    if not program.exists():
        pattern = wheel_pattern(sys.platform, platform.machine())
        wheel = _from_folder(wheels, pattern) if wheels else _from_index(pattern, environment)
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            content = archive.read(f"uv-{VERSION}.data/scripts/{name}")
        program.parent.mkdir(exist_ok=True)
        draft = program.with_suffix(".part")
        draft.write_bytes(content)
        draft.chmod(0o755)
        draft.replace(program)
    return program


def _from_folder(wheels: Path, pattern: str) -> bytes:
    for path in wheels.glob("uv-*.whl"):
        if re.fullmatch(pattern, path.name):
            return path.read_bytes()
    raise InstallError(
        f"{wheels} has no wheel of uv {VERSION} for this computer. See the manual's page"
        " on installing."
    )


def _from_index(pattern: str, environment: Mapping[str, str]) -> bytes:
    page = index_of(environment).rstrip("/") + "/uv/"
    try:
        with open_url(page, environment) as response:
            link = re.search(rf'href="([^"]*{pattern})#sha256=(\w+)"', response.read().decode())
        if link is None:
            raise InstallError(f"The package index has no uv {VERSION} for this computer.")
        with open_url(urljoin(page, html.unescape(link[1])), environment) as response:
            wheel = response.read()
    except (OSError, HTTPException) as error:
        raise InstallError(
            f"The package index cannot be reached ({error}). Check the connection and the proxy in"
            " Settings > Options > Network, or install from a folder of wheels."
        ) from error
    if hashlib.sha256(wheel).hexdigest() != link[2]:
        raise InstallError("The download of uv was damaged. Run the installation again.")
    return wheel
