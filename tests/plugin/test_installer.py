"""The installer on a miniature project, and on faked layouts of other systems."""

import hashlib
import http.server
import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from qgis_plugin import client
from qgis_plugin.installer import uv
from qgis_plugin.installer.install import MARKER, Installer, default_folder, python_in
from qgis_plugin.installer.pythons import candidates, works
from qgis_plugin.installer.steps import InstallError
from qgis_plugin.processes import clean_environment
from tests.plugin.conftest import PROGRAMS, Qgis
from tests.scenes import iou, read

BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/landtrace-1-py3-none-any.whl", "w") as wheel:
        wheel.write("miniature.py")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\\nName: landtrace\\nVersion: 1\\n",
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


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """A folder with a wheel of the uv that made this environment."""
    program = next(Path(sys.prefix).glob(f"uv-{uv.VERSION}/uv*"), None)
    if program is None or sys.platform != "linux":
        pytest.skip("needs Linux, and an environment that tasks.py has made")
    folder = tmp_path_factory.mktemp("wheels")
    with zipfile.ZipFile(
        folder / f"uv-{uv.VERSION}-py3-none-manylinux2014_{os.uname().machine}.whl", "w"
    ) as wheel:
        wheel.write(program, f"uv-{uv.VERSION}.data/scripts/uv")
    return folder


@pytest.fixture
def install(wheels, tmp_path):
    source = tmp_path / "plugin ž"
    source.mkdir()
    (source / "backend.py").write_text(BACKEND)
    (source / "constraints.txt").write_text("")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )

    def run(folder, release=1, listener=None):
        (source / "miniature.py").write_text(f"print({release})")
        python = Installer(folder, clean_environment(), listener or Log(), wheels=wheels).install(
            source, []
        )
        return subprocess.check_output([python, "-IB", "-m", "miniature"], text=True).strip()

    return run


def test_installing_survives_upgrades_moves_and_half_made_folders(install, tmp_path):
    folder = tmp_path / "Données de José" / "engine"
    assert install(folder) == "1"
    assert install(folder, release=2) == "2"
    moved = folder.rename(tmp_path / "moved")
    assert install(moved, release=3) == "3"
    python_in(moved).unlink()
    assert install(moved, release=4) == "4"
    with pytest.raises(InstallError, match="Cancelled"):
        install(moved, listener=Log(stop=True))
    shutil.rmtree(moved / "lib")
    assert install(moved, release=5) == "5"


def test_a_folder_that_is_not_the_installers_is_left_alone(install, tmp_path):
    (tmp_path / "mine" / "lib").mkdir(parents=True)
    with pytest.raises(InstallError, match="holds other files"):
        install(tmp_path / "mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["lib"]


def test_a_folder_that_cannot_be_written_is_explained(install, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InstallError, match=r"Cannot write to .*Choose another folder"):
        install(tmp_path / "file" / "engine")


@pytest.mark.parametrize("damaged", [False, True])
def test_uv_is_fetched_through_a_proxy_and_checked(damaged, wheels, tmp_path):
    (wheel,) = wheels.iterdir()
    content, asked = wheel.read_bytes(), []
    page = f'<a href="../../files/{wheel.name}#sha256={hashlib.sha256(content).hexdigest()}">uv</a>'

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page.encode() if self.path.endswith("/") else content[damaged:])

    with (
        http.server.HTTPServer(("127.0.0.1", 0), Proxy) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("urllib.request.proxy_bypass", lambda host: False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HTTP_PROXY": f"http://127.0.0.1:{server.server_port}",
            "PIP_INDEX_URL": "http://127.0.0.1:1/simple",
        }
        if damaged:
            with pytest.raises(InstallError, match="damaged"):
                uv.get_uv(tmp_path, environment, None)
        else:
            assert uv.VERSION in subprocess.check_output(
                [uv.get_uv(tmp_path, environment, None), "-V"], text=True
            )
        server.shutdown()
    assert asked == ["http://127.0.0.1:1/simple/uv/", f"http://127.0.0.1:1/files/{wheel.name}"]


def layout(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return [root / file for file in files]


def test_on_windows_qgiss_python_comes_first_and_the_stores_stub_never(tmp_path):
    expected = layout(
        tmp_path,
        "QGIS 3.44/apps/Python312/python.exe",
        "Local/Programs/Python/Python313/python.exe",
        "tools/python.exe",
    )
    layout(tmp_path, "QGIS 3.44/bin/qgis-bin.exe", "Local/Microsoft/WindowsApps/python.exe")
    environment = {
        "OSGEO4W_ROOT": str(tmp_path / "QGIS 3.44"),
        "LOCALAPPDATA": str(tmp_path / "Local"),
        "PATH": os.pathsep.join(
            str(tmp_path / p) for p in ("Local/Microsoft/WindowsApps", "tools")
        ),
    }
    assert list(candidates("win32", expected[0].parent, environment)) == expected
    assert (
        python_in(default_folder("win32", environment), "win32")
        == tmp_path / "Local/Landtrace/Scripts/python.exe"
    )


@pytest.mark.parametrize(
    ("python", "prefix"), [("MacOS/bin/python3", "MacOS"), ("MacOS/python3.12", "Frameworks")]
)
def test_on_macos_the_bundles_python_comes_first(python, prefix, tmp_path):
    contents = tmp_path / "QGIS.app/Contents"
    expected, _ = layout(contents, python, "MacOS/QGIS")
    found = list(candidates("darwin", contents / prefix, {"PATH": "/usr/bin"}))
    assert found[0] == expected and not [path for path in found if path.parent == Path("/usr/bin")]


def test_only_a_working_python_is_used(tmp_path):
    assert works(Path(sys.executable), os.environ)
    assert not works(layout(tmp_path, "python3")[0], os.environ)


@pytest.mark.parametrize(
    ("system", "machine", "tag"),
    [
        ("win32", "AMD64", "win_amd64"),
        ("darwin", "arm64", "macosx_11_0_arm64"),
        ("linux", "x86_64", "manylinux2014_x86_64.manylinux_2_17_x86_64"),
    ],
)
def test_each_system_gets_its_own_uv(system, machine, tag):
    tags = [
        "win32",
        "win_arm64",
        "macosx_10_12_x86_64",
        "musllinux_1_1_x86_64",
        "manylinux_2_28_aarch64",
        tag,
    ]
    assert [
        t
        for t in tags
        if re.fullmatch(uv.wheel_pattern(system, machine), f"uv-{uv.VERSION}-py3-none-{t}.whl")
    ] == [tag]


def test_the_engines_environment_keeps_the_users_settings_and_drops_qgiss():
    users = {
        "HTTPS_PROXY": "p",
        "SSL_CERT_FILE": "c",
        "HF_HOME": "h",
        "CUDA_VISIBLE_DEVICES": "1",
        "GDAL_HTTP_PROXY": "p",
    }
    qgiss = dict.fromkeys(
        ["PYTHONHOME", "PYTHONEXECUTABLE", "PROJ_DATA", "GDAL_DATA", "LD_LIBRARY_PATH"], "x"
    )
    paths = {"OSGEO4W_ROOT": "/q", "PATH": os.pathsep.join(["/q/bin", "/usr/bin"])}
    assert clean_environment(users | qgiss | paths) == users | paths | {"PATH": "/usr/bin"}


def test_an_engine_of_another_version_is_noticed():
    with pytest.raises(client.EngineError, match=r"is version \d.*and the plugin 99\.0") as caught:
        client.run_job(
            Path(sys.executable), clean_environment(), "99.0", "info", {"model": "msnet"}, Log()
        )
    assert caught.value.kind == "Unusable"


def test_setup_adopts_and_checks_an_existing_python(qgis, plugins, tmp_path):
    fresh = Qgis(qgis.program, tmp_path, plugins)
    assert (
        fresh.run("setup", {"LANDTRACE_PYTHON": ""}, PYTHON=sys.executable)["ENGINE"]
        == sys.executable
    )
    said = fresh.call(*fresh.arguments("setup", MODE="check"), env={"LANDTRACE_PYTHON": ""}).stdout
    assert "torch" in said and "Networks run on" in said and "self-test" in said


@pytest.mark.slow
def test_from_the_zip_and_an_empty_profile_to_a_map(qgis, plugins, town, tmp_path):
    if qgis.program != PROGRAMS[0]:
        pytest.skip("one installation is enough")
    fresh, folder = Qgis(qgis.program, tmp_path, plugins), tmp_path / "Données de José"
    fresh.env |= {"LANDTRACE_PYTHON": "", "HF_HUB_CACHE": str(tmp_path / "hub")}
    assert fresh.run("setup", FOLDER=folder, TORCH="pypi")["ENGINE"] == str(python_in(folder))
    assert (folder / MARKER).read_text("utf-8")
    fresh.run(
        "mfpinet",
        {"HF_HUB_OFFLINE": "1"},
        INPUT=town[0],
        OUTPUT=tmp_path / "m.tif",
        BUILDINGS=tmp_path / "b.gpkg",
    )
    assert iou(read(tmp_path / "m.tif"), read(town[1]), 1) >= 0.7
    shutil.rmtree(folder)
