"""The waits that a person notices: starting, a small second run, and cancelling."""

import shutil
import sys
import time
from pathlib import Path
from typing import Any

import torch

import landtrace
import tasks
from benchmarks import scenes
from benchmarks.measure import LANDTRACE, Bench, best_of, report, run
from benchmarks.qgis_process import fresh_qgis
from landtrace.models.card import model_path
from landtrace.options import DeviceOptions
from landtrace.runtime.device import choose_devices
from landtrace.runtime.loading import runtime_for
from landtrace.runtime.orientation import Orientation
from qgis_plugin import client
from qgis_plugin.processes import clean_environment

START = """
import time, qgis.utils
qgis.utils.updateAvailablePlugins()
started = time.perf_counter()
assert qgis.utils.loadPlugin(plugin) and qgis.utils.startProcessingPlugin(plugin)
assert QgsApplication.processingRegistry().algorithmById("landtrace:msnet")
return time.perf_counter() - started
"""


class Listener:
    """Cancels once the job is `until` done."""

    def __init__(self, until: float = 2) -> None:
        self.until, self.cancelled_at = until, 0.0

    def log(self, text: str, warning: bool) -> None:
        pass

    def progress(self, stage: str, fraction: float) -> None:
        if fraction > self.until and not self.cancelled_at:
            self.cancelled_at = time.perf_counter()

    def cancelled(self) -> bool:
        return bool(self.cancelled_at)


def waits(bench: Bench) -> None:
    """Through the plugin's client and the worker, with the MSNet starter and polygons."""
    report("landtrace --help", f"{best_of(5, lambda: run(*LANDTRACE, '--help')):.2f} s")

    def job(scene: Path, listener: Listener) -> None:
        arguments: dict[str, Any] = {
            "inputs": scene,
            "model": "msnet",
            "output": bench.folder / "small.tif",
            "vectors": bench.folder / "small.fgb",
        }
        client.run_job(
            Path(sys.executable),
            clean_environment(),
            landtrace.__version__,
            "segment",
            arguments,
            listener,
        )

    small = scenes.photo(bench, (1024, 1024))
    first, second = (best_of(count, lambda: job(small, Listener())) for count in (1, 3))
    (device,) = choose_devices(DeviceOptions())
    runtime, tiles = (
        runtime_for(model_path("msnet"), device),
        [(torch.zeros(3, 512, 512, device=device.where), None)] * 9,
    )
    with torch.inference_mode():
        network = best_of(3, lambda: list(runtime.predict(tiles, [Orientation()])))
    report("1024 px: first run", f"{first:.2f} s")
    report(
        "1024 px: second run", f"{second:.2f} s", f"outside the network {second - network:.2f} s"
    )
    listener = Listener(0.1)
    try:
        job(scenes.photo(bench, scenes.square(50)), listener)
    except client.EngineError:
        report(
            "from cancelling to the worker's end",
            f"{time.perf_counter() - listener.cancelled_at:.2f} s",
        )
    _added_to_qgis(bench)


def _added_to_qgis(bench: Bench) -> None:
    """QGIS's own calls that load and start a plugin, in a process that has not seen it yet."""
    with fresh_qgis(bench) as qgis:
        for path in list(qgis.home.rglob("__pycache__")):
            shutil.rmtree(path)
        qgis.call("plugins", "disable", tasks.PLUGIN_FOLDER)
        first, *later = (qgis.python(START, plugin=tasks.PLUGIN_FOLDER) for _ in range(4))
    report("added to QGIS's start", f"{min(later):.3f} s", f"{first:.3f} s the first time")
