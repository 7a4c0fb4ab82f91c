"""Making the engine's environment, and bringing it up to date."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .builds import PYPI, build_in, choose_build, pins_for
from .errors import InstallError
from .lock import hashes_in, read_lock
from .log import SetupLog
from .pythons import candidates, require_visual_cpp, works
from .steps import run_step
from .systems import PYTHON, supported_system
from .uv import get_uv, program_in, uv_environment

MARKER = "landtrace-engine.txt"
"""Marks a folder as the installer's own. Once the installation is whole, it holds its path."""
BUNDLED_PYTHON = "python"
BUNDLED_WEIGHTS = "hub"
"""These two folders of an offline bundle are copied, under the same names."""
CACHE = "cache"
COPIED_SOURCE = "source"
FETCHED_PYTHON = "pythons"
_ENVIRONMENT = ("bin", "Scripts", "lib", "Lib", "lib64", "include", "share", "pyvenv.cfg")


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


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Installer:
    """Installs into `folder`.

    `torch` is auto, cpu or pypi. With `wheels`, a folder of them or an offline bundle, nothing is
    downloaded. Downloads stay in `folder` until the installation is whole, and are then deleted,
    unless `keep_downloads` puts them in uv's own cache.
    """

    folder: Path
    environment: Mapping[str, str]
    log: SetupLog
    torch: str = "auto"
    wheels: Path | None = None
    keep_downloads: bool = False

    def install(
        self, source: Path, extras: Sequence[str], *, afresh: bool = False, editable: bool = False
    ) -> Path:
        """Install the project in `source`, at its locked versions, and return the Python."""
        python = python_in(self.folder)
        lock = read_lock(source)
        self.log.step("Checking the computer")
        build = self._build()
        try:
            self.log.step(f"Preparing {self.folder}")
            self._claim(afresh)
            self.log.step("Getting uv")
            get_uv(self.folder, self.environment, self.wheels, hashes_in(lock, "uv"))
            self.log.step("Setting up Python")
            if not python.exists():
                self._uv("venv", "--allow-existing", *self._base_python(), self.folder)
            require_visual_cpp(python, self.environment)
            self.log.step(f"Installing the packages, with the {build} build of torch")
            local = source if editable else self._off_the_network(source)
            project = f"landtrace[{','.join(extras)}] @ {local.as_uri()}"
            requirement = ["--editable", project] if editable else [project]
            self._install_packages(requirement, pins_for(build, lock), build)
            if self._bundles(BUNDLED_WEIGHTS):
                self.log.step("Copying the base weights")
                self._copy_bundled(BUNDLED_WEIGHTS)
            (self.folder / MARKER).write_text(self._stamp, "utf-8")
        except OSError as error:
            raise InstallError(
                f"Cannot write to {self.folder}: {error.strerror or error}. Choose another folder,"
                " or close other QGIS windows if they are using this one."
            ) from error
        for name in (CACHE, COPIED_SOURCE):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        return python

    @property
    def _stamp(self) -> str:
        """A bundle's wheels are for its own Python, so an environment of another is replaced."""
        kind = "bundle" if self._bundles(BUNDLED_PYTHON) else self.torch
        return f"{self.folder}\n{kind}\n"

    def _build(self) -> str:
        system = supported_system()
        if self.wheels:
            return build_in(self.wheels)
        return choose_build(self.torch, system, self.environment, self.log)

    def _claim(self, afresh: bool) -> None:
        """Empty the folder if it is half-made, moved or broken; never if it is not ours."""
        marker = self.folder / MARKER
        self.folder.mkdir(parents=True, exist_ok=True)
        if not marker.exists() and any(self.folder.iterdir()):
            raise InstallError(
                f"{self.folder} holds other files. Choose an empty folder, or remove it."
            )
        whole = marker.exists() and marker.read_text("utf-8") == self._stamp
        marker.write_text("", "utf-8")
        if afresh or not (whole and works(python_in(self.folder), self.environment)):
            for name in (*_ENVIRONMENT, FETCHED_PYTHON):
                _remove(self.folder / name)
        for older in set(self.folder.glob("uv-*")) - {program_in(self.folder).parent}:
            _remove(older)

    def _base_python(self) -> list[str | Path]:
        """The arguments that tell uv which Python to make the environment of."""
        bundled = self.folder / BUNDLED_PYTHON / "python.exe"
        if self._bundles(BUNDLED_PYTHON) or not works(bundled, self.environment):
            _remove(bundled.parent)
        if self._bundles(BUNDLED_PYTHON):
            self._copy_bundled(BUNDLED_PYTHON)
        found = candidates(
            sys.platform, Path(sys.base_prefix), {**os.environ, "PATH": self.environment["PATH"]}
        )
        for python in filter(Path.exists, [bundled, *found]):
            if works(python, self.environment):
                return ["--python", python]
            self.log.note(f"{python} is not usable.")
        if self.wheels:
            raise InstallError(
                f"Neither this computer nor {self.wheels} has a usable Python. Install Python"
                f" {PYTHON}, or use an offline bundle, which has one."
            )
        self.log.log(f"This computer has no usable Python {PYTHON}, so it is fetched.", False)
        return ["--managed-python", "--python", PYTHON]

    def _bundles(self, name: str) -> bool:
        return self.wheels is not None and (self.wheels / name).is_dir()

    def _copy_bundled(self, name: str) -> None:
        """The engine must outlive the stick or share that the bundle is on."""
        target = self.folder / name
        source = Path(self.wheels or "", name)
        shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)

    def _off_the_network(self, source: Path) -> Path:
        """A copy of a project that is on a share, from whose URL uv would drop the server."""
        if not source.drive.startswith("\\\\"):
            return source
        copy = self.folder / COPIED_SOURCE
        _remove(copy)
        shutil.copytree(source, copy, copy_function=shutil.copyfile)
        return copy

    def _install_packages(self, requirement: list[str], pins: list[str], build: str) -> None:
        constraints = self.folder / "pins.txt"
        constraints.write_text("\n".join(pins), "utf-8")
        sources = [] if build == PYPI else ["--torch-backend", build]
        if self.wheels:
            sources = ["--no-index", "--find-links", self.wheels.absolute().as_uri()]
        self._uv(
            *("pip", "install", "--python", str(python_in(self.folder)), *sources),
            *("--constraints", constraints.as_uri(), "--build-constraints", constraints.as_uri()),
            *("--only-binary", ":all:", "--no-binary", "landtrace"),
            *("--reinstall-package", "landtrace", *requirement),
        )

    def _uv(self, *arguments: str | Path) -> None:
        settings = {"UV_PYTHON_INSTALL_DIR": str(self.folder / FETCHED_PYTHON)}
        if not self.keep_downloads:
            settings["UV_CACHE_DIR"] = str(self.folder / CACHE)
        if self.wheels:
            settings["UV_OFFLINE"] = "1"
        environment = settings | uv_environment(self.environment)
        run_step([program_in(self.folder), *arguments], environment, self.log)
