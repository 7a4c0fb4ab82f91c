"""A miniature project, and the wheels to install it from."""

import hashlib
import sys
import zipfile
from pathlib import Path

import pytest

from qgis_plugin.installer import uv
from qgis_plugin.installer.systems import supported_system

BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/landtrace-1-py3-none-any.whl", "w") as wheel:
        wheel.write("miniature.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\\nName: landtrace\\nVersion: 1\\n"
            "Requires-Dist: pebble\\n",
            "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"landtrace-1.dist-info/{name}", text)
    return "landtrace-1-py3-none-any.whl"
"""


class Log:
    def __init__(self, stop=False):
        self.lines, self.stop = [], stop

    def log(self, text, warning):
        self.lines.append(text)

    def progress(self, stage, fraction):
        pass

    def cancelled(self):
        return self.stop


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def write_uv_wheel(folder):
    """A wheel of the uv that made this environment."""
    program = uv.program_in(Path(sys.prefix))
    if not program.exists():
        pytest.skip("needs an environment that tasks.py has made")
    system = supported_system()
    tags = {"win32": "win_amd64", "darwin": "macosx_11_0_arm64"}
    tag = tags.get(system.name, f"manylinux2014_{system.machine.replace('arm64', 'aarch64')}")
    path = folder / f"uv-{uv.VERSION}-py3-none-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.write(program, f"uv-{uv.VERSION}.data/scripts/{program.name}")
    return path


def write_pebble(folder, version):
    """A wheel of the miniature project's one dependency."""
    path = folder / f"pebble-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("pebble.py", f"print({version})")
        for name, text in {
            "METADATA": f"Metadata-Version: 2.1\nName: pebble\nVersion: {version}\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"pebble-{version}.dist-info/{name}", text)
    return path


def write_project(folder, wheels):
    """Its lock has the older of the two pebbles."""
    folder.mkdir()
    (folder / "backend.py").write_text(BACKEND)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "lock.txt").write_text(
        f"pebble==1 \\\n    --hash=sha256:{sha256(next(wheels.glob('pebble-1-*')))}\n"
        f"uv=={uv.VERSION} \\\n    --hash=sha256:{sha256(next(wheels.glob('uv-*')))}\n"
    )
    return folder
