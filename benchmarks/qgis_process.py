"""Real QGIS with the plugin enabled in an empty profile, for benchmarks and tests."""

import json
import os
import subprocess
import sys
import textwrap
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tasks
from benchmarks.measure import Bench, SkippedError

Environment = Mapping[str, str] | None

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
    """`home` takes the profile, and `plugins` holds the unpacked plugin."""

    def __init__(self, program: Path, home: Path, plugins: Path) -> None:
        self.program, self.home = program, home
        self.env = os.environ | {
            "QT_QPA_PLATFORM": "offscreen",
            "QGIS_CUSTOM_CONFIG_PATH": str(home / "profile"),
            "QGIS_PLUGINPATH": str(plugins),
            "LANDTRACE_PYTHON": sys.executable,
        }
        prefix = program.parent.parent
        if (prefix / "conda-meta").is_dir():
            # As activating it would; all of it is poison to the engine.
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

    def start(self, *arguments: object, env: Environment = None) -> subprocess.Popen[str]:
        pipes: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
        }
        return subprocess.Popen(
            [self.program, *map(str, arguments)], env=self.env | dict(env or {}), **pipes
        )

    def call(self, *arguments: object, env: Environment = None) -> subprocess.CompletedProcess[str]:
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(timeout=900)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def arguments(self, algorithm: str, **parameters: object) -> list[str]:
        return ["run", f"landtrace:{algorithm}", "--", *(f"{k}={v}" for k, v in parameters.items())]

    def run(self, algorithm: str, env: Environment = None, **parameters: object) -> Any:
        """An algorithm's results."""
        done = self.call("--json", *self.arguments(algorithm, **parameters), env=env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)["results"]

    def python(self, code: str, **names: object) -> Any:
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


@contextmanager
def fresh_qgis(bench: Bench) -> Iterator[Qgis]:
    """QGIS with the plugin as its zip has it now."""
    if not (bench.qgis and bench.qgis.exists()):
        raise SkippedError("needs QGIS: set LANDTRACE_QGIS to qgis_process")
    with TemporaryDirectory(dir=bench.folder) as home:
        with zipfile.ZipFile(tasks.write_plugin(Path(home))) as archive:
            archive.extractall(Path(home, "plugins"))
        yield Qgis(bench.qgis, Path(home), Path(home, "plugins"))
