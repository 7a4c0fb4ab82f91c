"""The installer on a miniature project."""

import base64
import http.server
import os
import re
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from qgis_plugin import client
from qgis_plugin.installer import install as installing
from qgis_plugin.installer import uv
from qgis_plugin.installer.errors import InstallError
from qgis_plugin.installer.install import MARKER, Installer, python_in
from qgis_plugin.installer.log import SetupLog
from qgis_plugin.installer.steps import remedy_for
from qgis_plugin.processes import clean_environment
from tests.plugin.conftest import PROGRAMS, Qgis
from tests.plugin.installing import Log, sha256, write_pebble, write_project, write_uv_wheel
from tests.scenes import iou, names_in, read, wait_until
from tooling.bundle import download

PASSWORD = "s3cr%2Fet"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    write_uv_wheel(folder)
    write_pebble(folder, 1)
    write_pebble(folder, 2)
    return folder


@pytest.fixture
def install(wheels, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = write_project(tmp_path / "plugin ž", wheels)

    def run(folder, release=1, listener=None, wheels=wheels, **variables):
        (source / "miniature.py").write_text(f"print({release})")
        environment = clean_environment() | variables
        with SetupLog(listener or Log(), environment) as log:
            python = Installer(folder, environment, log, "pypi", wheels).install(source, [])
        return printed_by(python, "miniature")

    return run


@pytest.fixture
def mirror(wheels):
    """An index of `wheels` that wants a login. It serves as its own proxy too."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            login = base64.b64encode(b"ana:s3cr/et").decode()
            name = self.path.rstrip("/").rpartition("/")[2]
            if self.path.endswith("/"):
                links = [f'<a href="../../files/{w.name}">w</a>' for w in wheels.glob(f"{name}-*")]
                content = "".join(links).encode()
            elif (wheels / name).exists():
                content = (wheels / name).read_bytes()[server.damaged :]
            else:
                content = b""
            allowed = self.headers["Authorization"] == f"Basic {login}"
            self.send_response(200 if allowed else 403)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        def do_HEAD(self):
            self.do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.damaged = False
        server.host = f"127.0.0.1:{server.server_port}"
        server.index = f"http://ana:{PASSWORD}@{server.host}/simple"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def printed_by(python, module):
    return subprocess.check_output([python, "-IB", "-m", module], text=True).strip()


def is_held(program):
    try:
        program.open("r+b").close()
    except PermissionError:
        return True
    return False


def log_of(failure):
    return Path(re.search(r"attach (.*\.log)", str(failure.value))[1]).read_text("utf-8")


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
    if "WINEPREFIX" in os.environ:  # Wine 8's taskkill has no /T, so uv's own Python runs on
        wait_until(lambda: not is_held(python_in(moved)))
    shutil.rmtree(moved / ("Lib" if sys.platform == "win32" else "lib"))
    assert install(moved, release=5) == "5"


def test_an_engine_on_an_older_python_is_replaced_and_leaves_nothing(install, tmp_path):
    folder = tmp_path / "engine"
    install(folder)
    fresh = set(folder.rglob("*"))
    packages = next(folder.glob("[Ll]ib/**/site-packages"))
    (packages / "old.pth").write_text(
        "import sysconfig as s; s.get_python_version = lambda: '3.12'"
    )
    for name in ("python/python312.dll", "pythons/cpython-3.12.9/python", "uv-0.9.0/uv"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()
    assert install(folder, release=2) == "2"
    assert set(folder.rglob("*")) == fresh


def test_a_python_that_cannot_be_fetched_is_explained(install, mirror, tmp_path, monkeypatch):
    monkeypatch.setattr(installing, "candidates", lambda *where: [])
    sources = {
        "UV_DEFAULT_INDEX": mirror.index,
        "UV_PYTHON_INSTALL_MIRROR": f"http://{mirror.host}",
    }
    with pytest.raises(InstallError, match=r'"Setting up Python".*Install Python 3\.14 from'):
        install(tmp_path / "engine", wheels=None, **sources)
    assert re.search(r"/cpython-3\.14\.\d+", mirror.asked[-1])


def test_a_folder_that_is_not_the_installers_is_left_alone(install, tmp_path):
    (tmp_path / "mine" / "lib").mkdir(parents=True)
    with pytest.raises(InstallError, match="holds other files"):
        install(tmp_path / "mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["lib"]


def test_a_folder_that_cannot_be_written_is_explained(install, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InstallError, match=r"Cannot write to .*Choose another folder"):
        install(tmp_path / "file" / "engine")


def test_a_mirror_with_a_login_gives_the_locked_version_and_no_cache_stays(
    install, mirror, tmp_path
):
    folder = tmp_path / "engine"
    log = Log()
    install(folder, listener=log, wheels=None, UV_DEFAULT_INDEX=mirror.index)
    assert printed_by(python_in(folder), "pebble") == "1"
    assert "cache" not in names_in(folder)
    assert "s3cr" not in "".join(log.lines)


@pytest.mark.parametrize(
    ("password", "remedy"),
    [("wr0ng%2Fword", "Check the login"), ("wr0ng/word", "write these as %2F")],
)
def test_a_failure_names_its_step_and_leaves_a_log_without_the_password(
    password, remedy, install, mirror, tmp_path
):
    index = mirror.index.replace(PASSWORD, password)
    with pytest.raises(InstallError, match=f'step "Getting uv".*{remedy}') as failure:
        install(tmp_path / "engine", wheels=None, UV_DEFAULT_INDEX=index)
    assert "Checking the computer" in log_of(failure)
    assert "wr0ng" not in str(failure.value) + log_of(failure)


def test_whatever_a_program_prints_the_secrets_stay_out(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    shown = Log()
    environment = {"HTTPS_PROXY": "jo:one%21one@proxy:80", "HF_TOKEN": "hf_two"}
    said = "one!one one%21one hf_two https://u:three@host/a https://host/b?sig=four failed"
    with pytest.raises(InstallError) as failure, SetupLog(shown, environment) as log:
        log.log(said, False)
        raise client.EngineError(said, "Crashed", said)
    for text in (shown.lines[0], str(failure.value), log_of(failure)):
        assert "*** *** *** https://***@host/a https://host/b?*** failed" in text
        assert "three" not in text


@pytest.mark.parametrize(
    ("said", "kind", "remedy"),
    [
        ('[WinError 1114] Error loading "c10.dll"', "OSError", "vc_redist.x64.exe"),
        ("The engine crashed (exit code 3).", "Crashed", "the mode repair"),
    ],
)
def test_an_engine_that_fails_its_test_gets_a_remedy(said, kind, remedy, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(InstallError, match=remedy), SetupLog(Log(), {}):
        raise client.EngineError(said, kind)


def test_a_wheel_that_is_not_the_locked_one_is_refused(install, wheels, tmp_path):
    changed = shutil.copytree(wheels, tmp_path / "changed")
    with zipfile.ZipFile(next(changed.glob("pebble-1-*")), "a") as wheel:
        wheel.writestr("added.py", "")
    with pytest.raises(InstallError, match=r'"Installing the packages.*not the file that'):
        install(tmp_path / "engine", wheels=changed)


def test_a_package_without_a_wheel_is_not_built(install, wheels, tmp_path):
    sources = shutil.copytree(wheels, tmp_path / "sources", ignore=shutil.ignore_patterns("peb*"))
    tarfile.open(sources / "pebble-1.tar.gz", "w:gz").close()
    with pytest.raises(InstallError, match=r"no usable\s+wheels"):
        install(tmp_path / "engine", wheels=sources)


def test_offline_with_no_python_nothing_is_fetched(install, tmp_path, monkeypatch):
    monkeypatch.setattr(installing, "candidates", lambda *where: [])
    with pytest.raises(InstallError, match=r'"Setting up Python".*offline bundle, which has one'):
        install(tmp_path / "engine")


def test_an_inspected_connection_is_explained():
    assert "inspects TLS" in remedy_for("Caused by: invalid peer certificate: UnknownIssuer")
    assert "Check the connection" in remedy_for("Failed to fetch tool-1.403.0.whl: dns error")


@pytest.mark.parametrize("damaged", [False, True])
def test_uv_is_fetched_through_a_proxy_and_checked(damaged, mirror, wheels, tmp_path, monkeypatch):
    (wheel,) = wheels.glob("uv-*")
    mirror.damaged = damaged
    monkeypatch.setattr("urllib.request.proxy_bypass", lambda host: False)
    environment = {
        "HTTP_PROXY": f"http://{mirror.host}",
        "PIP_INDEX_URL": mirror.index.replace(mirror.host, "127.0.0.1:1"),
    }
    if damaged:
        with pytest.raises(InstallError, match="damaged"):
            uv.get_uv(tmp_path, environment, None, [sha256(wheel)])
    else:
        program = uv.get_uv(tmp_path, environment, None, [sha256(wheel)])
        assert uv.VERSION in subprocess.check_output([program, "-V"], text=True)
    assert mirror.asked == [
        "http://127.0.0.1:1/simple/uv/",
        f"http://127.0.0.1:1/files/{wheel.name}",
    ]


def test_a_bundles_wheel_is_checked_and_fetched_once(mirror, wheels, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "UV_DEFAULT_INDEX", mirror.index)
    (path,) = wheels.glob("pebble-1-*")
    wheel = {"url": f"http://{mirror.host}/files/{path.name}", "hashes": {"sha256": sha256(path)}}
    mirror.damaged = True
    with pytest.raises(InstallError, match="damaged"):
        download(tmp_path, wheel)
    assert not names_in(tmp_path)
    mirror.damaged = False
    for _ in range(2):
        assert download(tmp_path, wheel).read_bytes() == path.read_bytes()
    assert len(mirror.asked) == 2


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
    fresh.env["UV_CACHE_DIR"] = subprocess.check_output(
        [uv.program_in(Path(sys.prefix)), "cache", "dir"], text=True
    ).strip()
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
