"""Making the engine's environment, and bringing it up to date."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from ..client import Listener
from .pythons import candidates, works
from .steps import InstallError, run_step
from .uv import get_uv, index_of, open_url

MARKER = "landtrace-engine.txt"
"""Marks a folder as the installer's own. Once the installation is whole, it holds its path."""
FETCHED_PYTHON = "3.12"
TORCH_INDEX = "https://download.pytorch.org/whl/cpu/"


def default_folder(
    platform: str = sys.platform, environment: Mapping[str, str] = os.environ
) -> Path:
    """Outside the plugin's folder, which an upgrade replaces; short, for Windows's path limit."""
    if platform == "win32":
        return Path(environment["LOCALAPPDATA"], "Landtrace")
    if platform == "darwin":
        return Path.home() / "Library" / "Application Support" / "Landtrace"
    return Path(environment.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "landtrace")


def python_in(folder: Path, platform: str = sys.platform) -> Path:
    return folder / "Scripts" / "python.exe" if platform == "win32" else folder / "bin" / "python"


def folder_of(python: Path) -> Path | None:
    """The installer's folder that this Python is in, if it is in one."""
    return (
        python.parent.parent
        if python.is_absolute() and (python.parent.parent / MARKER).exists()
        else None
    )


@dataclass(frozen=True)
class Installer:
    """Installs into `folder`.

    `torch` is auto, cpu or pypi; with `wheels`, nothing is downloaded.
    """

    folder: Path
    environment: Mapping[str, str]
    listener: Listener
    torch: str = "auto"
    wheels: Path | None = None

    def install(
        self, source: Path, extras: Sequence[str], *, afresh: bool = False, editable: bool = False
    ) -> Path:
        """Install the project in `source`, at its tested versions, and return the Python."""
        python, marker = python_in(self.folder), self.folder / MARKER
        try:
            self._claim(afresh)
            self.listener.log(f"Installing the engine into {self.folder}.", False)
            uv = get_uv(self.folder, self.environment, self.wheels)
            if not python.exists():
                self._run(
                    uv, "venv", "--allow-existing", "--python", self._base_python(), self.folder
                )
            constraints = source / "constraints.txt"
            self._run(
                *(uv, "pip", "install", "--python", python, *self._sources()),
                *("--constraints", constraints.as_uri(), "--reinstall-package", "landtrace"),
                *["--editable"] * editable,
                f"landtrace[{','.join(extras)}] @ {source.as_uri()}",
            )
            marker.write_text(self._stamp, "utf-8")
        except OSError as error:
            raise InstallError(
                f"Cannot write to {self.folder}: {error.strerror}. Choose another folder."
            ) from error
        return python

    @property
    def _stamp(self) -> str:
        return f"{self.folder}\n{self.torch}\n"

    def _claim(self, afresh: bool) -> None:
        """Empty the folder if what it holds is half-made, moved or broken; never if it is not
        ours.
        """
        marker = self.folder / MARKER
        self.folder.mkdir(parents=True, exist_ok=True)
        if not marker.exists() and any(self.folder.iterdir()):
            raise InstallError(
                f"{self.folder} holds other files. Choose an empty folder, or remove it."
            )
        whole = marker.exists() and marker.read_text("utf-8") == self._stamp
        marker.write_text("", "utf-8")
        if afresh or not (whole and works(python_in(self.folder), self.environment)):
            for name in ("bin", "Scripts", "lib", "Lib", "lib64", "include", "share", "pyvenv.cfg"):
                path = self.folder / name
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)

    def _base_python(self) -> str | Path:
        for python in candidates(
            sys.platform, Path(sys.base_prefix), {**os.environ, "PATH": self.environment["PATH"]}
        ):
            if works(python, self.environment):
                return python
        self.listener.log(f"No usable Python was found; fetching Python {FETCHED_PYTHON}.", False)
        return FETCHED_PYTHON

    def _sources(self) -> list[str]:
        if self.wheels:
            return ["--no-index", "--find-links", self.wheels.absolute().as_uri()]
        if self.torch == "pypi":
            return []
        try:
            open_url(TORCH_INDEX, self.environment, timeout=10).close()
        except (OSError, HTTPException):
            self.listener.log(
                "PyTorch's own index cannot be reached, so torch comes from the package index. On"
                " Windows that build cannot use a GPU.",
                True,
            )
            return []
        return ["--torch-backend", self.torch]

    def _run(self, *command: object) -> None:
        settings = {
            "UV_DEFAULT_INDEX": index_of(self.environment),
            "UV_SYSTEM_CERTS": "1",
            "UV_HTTP_TIMEOUT": "300",
        }
        run_step(
            [*map(str, command)],
            {**settings, **self.environment, "NO_COLOR": "1", "UV_NO_CONFIG": "1"},
            self.listener,
        )
