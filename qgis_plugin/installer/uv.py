"""Getting uv, the installer. It is one program inside a wheel, so it needs no Python or pip."""

import hashlib
import html
import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urljoin

from .errors import InstallError
from .index import index_of, open_url, without_login
from .steps import remedy_for
from .systems import System, supported_system

VERSION = "0.14.1"


def wheel_pattern(system: System) -> str:
    """What the name of uv's wheel for a system looks like."""
    machine = "aarch64" if system.machine == "arm64" else system.machine
    tags = {"win32": "win_amd64", "darwin": r"macosx_\w+_arm64"}
    tag = tags.get(system.name, rf"manylinux\w+_{machine}")
    return rf"uv-{re.escape(VERSION)}-py3-none-{tag}[\w.]*\.whl"


def program_in(folder: Path) -> Path:
    return folder / f"uv-{VERSION}" / ("uv.exe" if supported_system().name == "win32" else "uv")


def uv_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment in which uv uses the right index, and the system's certificates."""
    defaults = {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "300"}
    fixed = {"UV_DEFAULT_INDEX": index_of(environment), "UV_NO_CONFIG": "1", "NO_COLOR": "1"}
    return {**defaults, **environment, **fixed}


def get_uv(
    folder: Path, environment: Mapping[str, str], wheels: Path | None, hashes: Sequence[str]
) -> Path:
    """The program, unpacked into `folder` unless it is there. Its wheel has one of `hashes`."""
    program = program_in(folder)
    if not program.exists():
        pattern = wheel_pattern(supported_system())
        wheel = _from_folder(wheels, pattern) if wheels else _from_index(pattern, environment)
        if hashlib.sha256(wheel).hexdigest() not in hashes:
            raise InstallError("The wheel of uv is damaged. Download it again.")
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            content = archive.read(f"uv-{VERSION}.data/scripts/{program.name}")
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
    page = without_login(index_of(environment)).rstrip("/") + "/uv/"
    try:
        with open_url(page, environment) as response:
            link = re.search(rf'href="([^"]*{pattern}[^"#]*)', response.read().decode())
        if link is None:
            raise InstallError(
                f"{page} has no uv {VERSION} for this computer. Tell whoever runs your mirror."
            )
        with open_url(urljoin(page, html.unescape(link[1])), environment) as response:
            return response.read()
    except (OSError, HTTPException) as error:
        raise InstallError(f"{page} cannot be read ({error}). {remedy_for(str(error))}") from error
