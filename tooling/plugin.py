"""The plugin's zip."""

import configparser
import zipfile
from pathlib import Path

from qgis_plugin.installer.lock import LOCK
from tooling.manual import manual_files
from tooling.project import ROOT

PLUGIN_FOLDER = "landtrace_qgis"
PLUGIN_FILES = ("metadata.txt", "LICENSE", "README.md", "pyproject.toml", LOCK)


def version() -> str:
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "metadata.txt", "utf-8")
    return metadata["general"]["version"]


def write_plugin(folder: Path) -> Path:
    """Zip the plugin with its manual, and with the engine's sources, which its setup installs."""
    files = {name: ROOT / name for name in PLUGIN_FILES}
    for top, base in (("qgis_plugin", ROOT / "qgis_plugin"), ("engine", ROOT), ("training", ROOT)):
        for path in sorted((ROOT / top).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                files[path.relative_to(base).as_posix()] = path
    manual = manual_files()
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"landtrace-{version()}.zip"
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, f"{PLUGIN_FOLDER}/{name}")
        for name, content in manual.items():
            entry = zipfile.ZipInfo.from_file(
                ROOT / "README.md", f"{PLUGIN_FOLDER}/manual/{name}", strict_timestamps=False
            )
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return target
