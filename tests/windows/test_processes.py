"""Stopping the worker on Windows, where there are no signals and python.exe is a launcher."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import landtrace
from qgis_plugin import client
from qgis_plugin.processes import Child, clean_environment
from tests.plugin.installing import Log
from tests.scenes import blobs, names_in, painted, read, wait_until, write

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs `tasks.py test --windows`")
CLASSES = np.tile(blobs((256, 256)), (12, 12))
QGIS = """
import os, sys, landtrace
from pathlib import Path
from unittest import mock
from qgis_plugin import client, processes
print(os.getpid(), flush=True)
job = dict(inputs=sys.argv[1], output=sys.argv[2], model=sys.argv[3], block_size=256)
client.run_job(Path(sys.executable), processes.clean_environment(), landtrace.__version__,
               "segment", job, mock.Mock(cancelled=lambda: False))
"""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "ortho été.tif"
    write(path, painted(CLASSES))
    return path


def blocks_in(folder):
    return list(folder.glob("*-work/*/*.block"))


def segment(image, output, model, listener):
    job = {"inputs": image, "output": output, "model": model, "block_size": 256}
    python = Path(sys.executable)
    try:
        client.run_job(python, clean_environment(), landtrace.__version__, "segment", job, listener)
    finally:
        client.close_workers()


def test_killing_a_program_ends_the_python_behind_its_launcher():
    script = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    child = Child([sys.executable, "-c", script], clean_environment())
    pid = int(child.lines.get(timeout=180)[1])
    assert psutil.pid_exists(pid)
    child.kill()
    wait_until(lambda: not psutil.pid_exists(pid))


def test_a_job_is_cancelled_then_killed_then_resumed(image, paint, tmp_path):
    output = tmp_path / "carte é.tif"
    cancelling = Log()
    cancelling.cancelled = lambda: bool(blocks_in(tmp_path))
    with pytest.raises(client.EngineError, match="Cancelled"):
        segment(image, output, paint, cancelling)
    assert not output.exists()

    def kill_after_a_block():
        if len(blocks_in(tmp_path)) > kept:
            for process in reversed(psutil.Process().children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    kept = len(blocks_in(tmp_path))
    killing = Log()
    killing.cancelled = kill_after_a_block
    with pytest.raises(client.EngineError, match="crashed"):
        segment(image, output, paint, killing)
    assert not output.exists()

    log = Log()
    segment(image, output, paint, log)
    assert any("Resuming" in line for line in log.lines)
    assert np.array_equal(read(output), CLASSES)
    assert names_in(tmp_path) == ["carte é.tif", "carte é.tif.aux.xml"]


def test_the_worker_ends_with_its_parent(image, paint, tmp_path):
    output = tmp_path / "map.tif"
    command = [sys.executable, "-c", QGIS, image, output, paint]
    launcher = subprocess.Popen(command, stdout=subprocess.PIPE)
    qgis = psutil.Process(int(launcher.stdout.readline()))
    wait_until(lambda: launcher.poll() is not None or blocks_in(tmp_path))
    worker = qgis.children(recursive=True)
    assert worker
    qgis.kill()
    wait_until(lambda: not any(psutil.pid_exists(process.pid) for process in worker))
    launcher.communicate()
    assert not output.exists()
