"""The process that the QGIS plugin talks to: JSON lines over stdio, one job at a time.

A request is `{"verb": ..., "arguments": {...}}`, naming one of the package's verbs. It is answered
by any number of `log` and `progress` events, then one `result` or `error`. The end of input stops
the running job and ends the process, so the worker cannot outlive QGIS.
"""

import json
import logging
import os
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, TextIO

import landtrace
from landtrace.cli.running import (
    GRACE,
    TRAINING_GRACE,
    explain,
    leave,
    logging_to,
    run_until,
    to_json,
)
from landtrace.core.process import prepare_process
from landtrace.errors import Cancelled, LandtraceError

IDLE_SECONDS = 90
"""After so long without a job, the models are dropped, which frees the GPU's memory."""


class Channel(logging.Handler):
    """The way to the plugin."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream, self._sending = stream, threading.Lock()

    def send(self, event: str, **content: Any) -> None:
        with self._sending:
            print(json.dumps({"event": event, **content}), file=self._stream, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", text=record.getMessage(), warning=record.levelno >= logging.WARNING)

    def progress(self, stage: str, fraction: float) -> None:
        self.send("progress", stage=stage, fraction=fraction)


def main() -> None:
    prepare_process()
    incoming, outgoing = _take_stdio()
    inbox: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: leave(143))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the plugin decides what Ctrl-C means

    def listen() -> None:
        for line in incoming:
            inbox.put(line)
        stop.set()
        inbox.put(None)

    threading.Thread(target=listen, daemon=True).start()
    Channel(outgoing).send("ready", version=landtrace.__version__)
    while not stop.is_set():
        try:
            request = inbox.get(timeout=IDLE_SECONDS)
        except queue.Empty:
            if "torch" in sys.modules:
                from landtrace.runtime.loading import release_runtimes

                release_runtimes()
            request = inbox.get()
        if request:
            _answer(json.loads(request), Channel(outgoing), stop)
    leave(0)


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Private copies of stdin and stdout.

    Libraries that print then cannot corrupt the conversation, and on Windows those that probe
    stdin as they load cannot hang behind the thread that reads it.
    """
    incoming = os.fdopen(os.dup(0), encoding="utf-8")
    outgoing = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _answer(request: dict[str, Any], channel: Channel, stop: threading.Event) -> None:
    def job(**progress: Any) -> Any:
        return getattr(landtrace, request["verb"])(**_decoded(request["arguments"]), **progress)

    grace = TRAINING_GRACE if request["verb"] == "train" else GRACE
    try:
        with logging_to(channel):
            result = run_until(stop, job, channel.progress, grace)
    except (Cancelled, BrokenPipeError):
        leave(130)
    except Exception as error:
        expected = isinstance(error, LandtraceError | OSError | MemoryError)
        text = explain(error) if expected else f"The engine failed: {error!r}"
        details = "" if expected else traceback.format_exc()
        channel.send("error", text=text, kind=type(error).__name__, details=details)
    else:
        channel.send("result", result=json.loads(to_json(result)), summary=result.summary())


def _decoded(arguments: dict[str, Any]) -> dict[str, Any]:
    """JSON's lists and objects as the engine's types."""
    if isinstance(arguments.get("aoi"), list):
        import shapely

        from landtrace.vector.io.read import Polygons, repaired

        arguments["aoi"] = [
            Polygons(area["name"], repaired(shapely.from_wkb(area["wkb"])), area["crs"])
            if isinstance(area, dict)
            else area
            for area in arguments["aoi"]
        ]
    for name in ("vectors", "output"):
        if isinstance(arguments.get(name), list):
            from landtrace.vector.io.layers import VectorOutput

            arguments[name] = [
                VectorOutput(Path(o["path"]), o["layer"], tuple(o["classes"]))
                for o in arguments[name]
            ]
    return arguments


if __name__ == "__main__":
    main()
