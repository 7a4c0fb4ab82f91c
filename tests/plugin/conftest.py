"""Real QGIS, with the plugin unpacked from its zip into an empty profile."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import tasks

PROGRAMS = [Path(p) for p in os.environ.get("LANDTRACE_QGIS", "").split(os.pathsep) if p]

# qgis_process runs a Processing script, which is the one way into QGIS's Python that all builds
# have.
SCRIPT = """
import json, pathlib, traceback
from qgis.core import Qgis, QgsProcessingAlgorithm

def body():
    names = {{}}
    exec("import json, processing\\nfrom qgis.core import *\\ndef run():\\n" + {body!r}, names)
    return names["run"]()

class Script(QgsProcessingAlgorithm):
    def name(self): return "script"
    def displayName(self): return "script"
    def createInstance(self): return Script()
    def flags(self): return Qgis.ProcessingAlgorithmFlag.NoThreading
    def initAlgorithm(self, config=None): pass
    def processAlgorithm(self, parameters, context, feedback):
        try:
            answer = {{"value": body()}}
        except BaseException:
            answer = {{"error": traceback.format_exc()}}
        pathlib.Path({answer!r}).write_text(json.dumps(answer))
        return {{}}
"""


class Qgis:
    def __init__(self, program, home, plugins):
        self.program, self.home = program, home
        self.env = os.environ | {
            "QT_QPA_PLATFORM": "offscreen",
            "QGIS_CUSTOM_CONFIG_PATH": str(home / "profile"),
            "QGIS_PLUGINPATH": str(plugins),
            "LANDTRACE_PYTHON": sys.executable,
        }
        prefix = program.parent.parent
        if (
            prefix / "conda-meta"
        ).is_dir():  # as activating it would; all of it is poison to the engine
            self.env |= {
                "CONDA_PREFIX": str(prefix),
                "QGIS_PREFIX_PATH": str(prefix),
                "PATH": os.pathsep.join([str(program.parent), os.environ["PATH"]]),
                "PROJ_DATA": str(prefix / "share/proj"),
                "PROJ_NETWORK": "OFF",
                "GDAL_DATA": str(prefix / "share/gdal"),
                "GDAL_DRIVER_PATH": str(prefix / "lib/gdalplugins"),
                "PYTHONPATH": os.pathsep.join(
                    map(
                        str,
                        [
                            prefix / "share/qgis/python",
                            prefix / "share/qgis/python/plugins",
                            *prefix.glob("lib/python3.??/site-packages"),
                        ],
                    )
                ),
            }
        enabled = self.call("plugins", "enable", tasks.PLUGIN_FOLDER)
        assert enabled.returncode == 0, enabled.stderr

    def start(self, *arguments, env=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(
            [self.program, *map(str, arguments)], env=self.env | (env or {}), **pipes
        )

    def call(self, *arguments, env=None):
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=900)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def arguments(self, algorithm, **parameters):
        return ["run", f"landtrace:{algorithm}", "--", *(f"{k}={v}" for k, v in parameters.items())]

    def run(self, algorithm, env=None, **parameters):
        """An algorithm's results."""
        done = self.call("--json", *self.arguments(algorithm, **parameters), env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["results"]

    def refusal(self, algorithm, env=None, **parameters):
        """What an algorithm that must fail says."""
        done = self.call(*self.arguments(algorithm, **parameters), env=env)
        assert done.returncode not in (0, -6, -11), done.stdout + done.stderr
        return done.stdout + done.stderr

    def python(self, code, **names):
        """What `code` returns inside QGIS, with `names` set to strings."""
        body = "".join(
            f"{name} = {str(value)!r}\n" for name, value in names.items()
        ) + textwrap.dedent(code)
        answer = self.home / "answer.json"
        answer.unlink(missing_ok=True)
        (self.home / "script.py").write_text(
            SCRIPT.format(body=textwrap.indent(body, "    "), answer=str(answer)), "utf-8"
        )
        done = self.call("run", self.home / "script.py")
        assert answer.exists(), done.stdout + done.stderr
        outcome = json.loads(answer.read_text())
        assert "error" not in outcome, outcome["error"] + done.stderr
        return outcome["value"]


@pytest.fixture(scope="session")
def plugin_zip(tmp_path_factory):
    return tasks.write_plugin(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
def plugins(plugin_zip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    with zipfile.ZipFile(plugin_zip) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(
    scope="session", params=PROGRAMS or [None], ids=lambda p: p and p.parent.parent.name
)
def qgis(request, plugins, tmp_path_factory):
    if request.param is None:
        pytest.skip(
            "needs QGIS: run `python3 tasks.py test`, or set LANDTRACE_QGIS to qgis_process"
        )
    return Qgis(request.param, tmp_path_factory.mktemp("qgis"), plugins)
