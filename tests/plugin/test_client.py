"""The plugin's side of the conversation with the worker, which needs no QGIS."""

import os
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

import landtrace
from qgis_plugin import client


@pytest.mark.slow
def test_the_worker_stays_warm_after_a_job_but_not_after_training(tmp_path):
    def workers_after(verb, **arguments):
        listener = mock.Mock(cancelled=lambda: False)
        with pytest.raises(client.EngineError) as failure:
            client.run_job(
                Path(sys.executable), os.environ, landtrace.__version__, verb, arguments, listener
            )
        assert failure.value.kind == "InputError"
        return set(psutil.Process().children()) - before

    before = set(psutil.Process().children())
    try:
        assert len(workers_after("info", model="missing.safetensors")) == 1
        assert not workers_after("train", output=tmp_path / "m.safetensors", steps=-1)
    finally:
        client.close_workers()
