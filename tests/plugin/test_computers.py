"""What the installer and the plugin make of other systems, cards and QGISes, which are faked."""

import os
import platform
import re
import sys
import tomllib
from collections import namedtuple
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import qgis_plugin
from qgis_plugin.formats import raster_formats
from qgis_plugin.installer import builds, pythons, systems, uv
from qgis_plugin.installer.errors import InstallError
from qgis_plugin.installer.install import default_folder, python_in
from qgis_plugin.installer.lock import name_of, read_lock
from qgis_plugin.installer.pythons import candidates, works
from qgis_plugin.installer.systems import System
from qgis_plugin.processes import clean_environment
from tasks import ROOT
from tests.plugin.installing import Log


def build_for(system, cards, folder, log, wanted="auto"):
    """The build for a computer whose nvidia-smi prints `cards`."""
    if cards is not None and sys.platform == "win32":
        (folder / "nvidia-smi.bat").write_text("".join(f"@echo {card}\n" for card in cards))
    elif cards is not None:
        (folder / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo {c}\n" for c in cards))
        (folder / "nvidia-smi").chmod(0o755)
    environment = {**os.environ, "PATH": str(folder)}
    return builds.choose_build(wanted, System(system, "x86_64"), environment, log)


@pytest.mark.parametrize(
    ("system", "cards", "build", "warns"),
    [
        pytest.param("win32", None, "pypi", False, id="Intel graphics: PyPI's is for the CPU"),
        pytest.param("linux", None, "cpu", False, id="no CUDA for a laptop without a card"),
        pytest.param("win32", ["6.1, 581.57"], "cu126", False, id="GTX 1060"),
        pytest.param("linux", ["7.0, 580.95.05"], "cu126", False, id="V100"),
        pytest.param("win32", ["7.5, 581.57"], "cu132", False, id="GTX 1650"),
        pytest.param("linux", ["8.9, 580.95.05"], "pypi", False, id="RTX 4060: PyPI's has CUDA"),
        pytest.param("win32", ["8.6, 552.22"], "cu126", False, id="RTX 3060, older driver"),
        pytest.param("win32", ["6.1, 581.57", "12.0, 581.57"], "cu132", False, id="two cards"),
        pytest.param("win32", ["12.0, 576.02"], "pypi", True, id="RTX 5070, older driver"),
        pytest.param("linux", ["3.5, 470.256.02"], "cpu", True, id="Kepler"),
        pytest.param("linux", ["No devices were found"], "cpu", True, id="a driver alone"),
    ],
)
def test_torch_suits_the_card(system, cards, build, warns, tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "open_url", mock.Mock())
    log = Log()
    assert build_for(system, cards, tmp_path, log) == build
    assert any("update the NVIDIA driver" in line for line in log.lines) == warns


def test_without_pytorchs_index_torch_comes_from_pypi_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "open_url", mock.Mock(side_effect=OSError("refused")))
    log = Log()
    assert build_for("win32", ["8.6, 581.57"], tmp_path, log) == "pypi"
    assert "cannot use a GPU" in log.lines[0]


def test_another_build_of_torch_changes_only_its_own_pins(tmp_path):
    lock = read_lock(ROOT)
    (tmp_path / "torch-2.14.1+cu126-cp314-cp314-win_amd64.whl").touch()
    pins = builds.pins_for(builds.build_in(tmp_path), lock)
    assert set(pins) - set(lock) == {"torch==2.14.1+cu126", "torchvision==0.29.1+cu126"}
    dropped = {name_of(line).split("-")[0] for line in set(lock) - set(pins)}
    assert dropped == {"torch", "torchvision", "triton", "nvidia", "cuda"}


@pytest.mark.parametrize(
    ("name", "machine", "release", "kernel", "refusal"),
    [
        ("win32", "AMD64", "11", "", None),
        ("darwin", "x86_64", "24.0.0", "RELEASE_ARM64_T6000", None),
        ("linux", "aarch64", "2.28", "", None),
        ("win32", "ARM64", "11", "", "Windows on arm64"),
        ("darwin", "x86_64", "24.0.0", "RELEASE_X86_64", "macOS 14.7 on x86_64"),
        ("darwin", "arm64", "23.6.0", "RELEASE_ARM64_T6000", "macOS 14.7 on arm64"),
        ("linux", "x86_64", "2.17", "", "Linux with glibc 2.17 on x86_64"),
    ],
)
def test_a_system_without_wheels_is_named(name, machine, release, kernel, refusal, monkeypatch):
    faked = SimpleNamespace(
        system=lambda: "Windows",
        machine=lambda: machine,
        release=lambda: release,
        version=lambda: kernel,
        mac_ver=lambda: ["14.7"],
        libc_ver=lambda: ("glibc", release),
    )
    monkeypatch.setattr(systems, "platform", faked)
    monkeypatch.setattr(systems, "sys", SimpleNamespace(platform=name))
    with pytest.raises(InstallError, match=refusal) if refusal else nullcontext():
        assert systems.supported_system().machine == ("x86_64" if name == "win32" else "arm64")


def test_a_missing_visual_cpp_runtime_is_named_with_its_link(monkeypatch):
    monkeypatch.setattr(pythons, "supported_system", lambda: System("win32", "x86_64"))
    monkeypatch.setattr(pythons, "VISUAL_CPP", ["vcruntime999.dll"])
    with pytest.raises(InstallError, match=r"lacks vcruntime999\.dll\. Install https://aka\.ms"):
        pythons.require_visual_cpp(Path(sys.executable), os.environ)


@pytest.mark.parametrize(
    ("variable", "root", "bundle"),
    [
        ("OSGEO4W_ROOT", "/QGIS 3.44", "/QGIS 3.44/bin/curl-ca-bundle.crt"),
        ("QGIS_PREFIX_PATH", "/QGIS.app/Contents/MacOS", "/QGIS.app/Contents/Resources/ca.crt"),
    ],
)
def test_qgiss_certificates_are_dropped_and_the_offices_kept(variable, root, bundle):
    kept = {variable: root, "PATH": "", "REQUESTS_CA_BUNDLE": "/office/ca.pem"}
    assert clean_environment(kept | {"SSL_CERT_FILE": bundle, "CURL_CA_BUNDLE": bundle}) == kept


def test_a_qgis_with_python_3_9_is_told_so(monkeypatch):
    monkeypatch.setattr(platform, "python_version_tuple", lambda: ("3", "9", "5"))
    with pytest.raises(RuntimeError, match=r"needs 3\.10 or later\. Install a newer QGIS"):
        qgis_plugin.classFactory(None)


def test_each_qgis_4_gets_the_raster_formats_in_its_own_type():
    expected = [("GTiff", "tif"), ("GTiff", "tiff")]
    assert raster_formats(SimpleNamespace()) == expected
    pair = namedtuple("Pair", "format extension")
    later = raster_formats(SimpleNamespace(QgsProcessingFormatExtensionPair=pair))
    assert [(found.format, found.extension) for found in later] == expected


def test_the_provider_answers_both_questions_about_raster_formats(qgis):
    assert qgis.python("""
        provider = QgsApplication.processingRegistry().providerById("landtrace")
        return [
            provider.supportedOutputRasterLayerExtensions(),
            provider.supportedOutputRasterLayerFormatAndExtensions(),
        ]
    """) == [["tif", "tiff"], [["GTiff", "tif"], ["GTiff", "tiff"]]]


def layout(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return [root / file for file in files]


def test_on_windows_qgiss_python_comes_first_and_the_stores_stub_never(tmp_path):
    expected = layout(
        tmp_path,
        "QGIS/apps/Python314/python.exe",
        "Local/Programs/Python/Python314/python.exe",
        "Local/Python/pythoncore-3.14-64/python.exe",
        "tools/python.exe",
    )
    layout(tmp_path, "QGIS/bin/qgis-bin.exe", "Local/Microsoft/WindowsApps/python.exe")
    environment = {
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
    ("python", "prefix"), [("MacOS/bin/python3.14", "MacOS"), ("MacOS/python3.14", "Frameworks")]
)
def test_on_macos_the_bundles_python_comes_first(python, prefix, tmp_path):
    contents = tmp_path / "QGIS.app/Contents"
    expected, _ = layout(contents, python, "MacOS/QGIS")
    found = list(candidates("darwin", contents / prefix, {"PATH": "/usr/bin"}))
    assert found[0] == expected and not [path for path in found if path.parent == Path("/usr/bin")]


def test_a_python_that_pyenv_has_not_chosen_is_found(tmp_path):
    _, expected = layout(
        tmp_path, "versions/3.15.1/bin/python3.15", "versions/3.14.8/bin/python3.14"
    )
    found = candidates("linux", tmp_path / "versions/3.15.1", {"PYENV_ROOT": str(tmp_path)})
    assert list(found) == [expected]


def test_the_installers_python_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["requires-python"] == f">={systems.PYTHON}"
    assert (ROOT / ".python-version").read_text("utf-8").strip() == systems.PYTHON


def test_only_a_working_python_is_used(tmp_path):
    assert works(Path(sys.executable), os.environ)
    assert not works(layout(tmp_path, "python3")[0], os.environ)


@pytest.mark.parametrize(
    ("system", "machine", "tag"),
    [
        ("win32", "x86_64", "win_amd64"),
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
        if re.fullmatch(
            uv.wheel_pattern(System(system, machine)), f"uv-{uv.VERSION}-py3-none-{t}.whl"
        )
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
