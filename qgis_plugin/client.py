"""Talking to the engine's worker. This module needs only the standard library."""

import json
import queue
import signal
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from .processes import Child

POLL_SECONDS = 0.05
STOP_SECONDS = {"train": 35.0}
"""How long a cancelled job may take to end by itself; training saves its best model first."""
DEFAULT_STOP_SECONDS = 0.7


class EngineError(Exception):
    """A job failed. `kind` is the engine's error class, or Unusable, Crashed or Cancelled."""

    def __init__(self, text: str, kind: str, details: str = "") -> None:
        super().__init__(text)
        self.kind, self.details = kind, details


class Listener(Protocol):
    def log(self, text: str, warning: bool) -> None: ...
    def progress(self, stage: str, fraction: float) -> None: ...
    def cancelled(self) -> bool: ...


class _Worker:
    def __init__(self, python: Path, environment: Mapping[str, str], version: str) -> None:
        self.key = (python, dict(environment))
        self._version = version
        self._ready = False
        self._errors: deque[str] = deque(maxlen=80)
        command = [python, "-P", "-Xutf8", "-Xfaulthandler", "-m", "landtrace.cli.worker"]
        try:
            self.child = Child(command, environment)  # type: ignore[arg-type]
        except OSError as error:
            raise EngineError(
                f"{python} cannot be started: {error.strerror}.", "Unusable"
            ) from error

    def run(self, verb: str, arguments: dict[str, Any], listener: Listener) -> dict[str, Any]:
        """The job's last event: a result or an error."""
        request = json.dumps({"verb": verb, "arguments": arguments}, default=str)
        self._errors.clear()
        if self._ready:
            self.child.send(request)
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if deadline is None and listener.cancelled():
                self.child.close_input()
                deadline = time.monotonic() + STOP_SECONDS.get(verb, DEFAULT_STOP_SECONDS)
            try:
                line = self.child.lines.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if line is None:
                if deadline is None:
                    raise self._died()
                break
            if line[0] or not line[1].startswith('{"event"'):
                self._errors.append(line[1])
                continue
            event: dict[str, Any] = json.loads(line[1])
            kind = event["event"]
            if kind == "ready" and deadline is None:
                self._greet(event["version"])
                self.child.send(request)
            elif kind == "log":
                listener.log(event["text"], event["warning"])
            elif kind == "progress":
                listener.progress(event["stage"], event["fraction"])
            elif kind != "ready":
                if deadline is not None:  # it finished just before it was told to stop
                    self.child.kill()
                return event
        raise EngineError("Cancelled.", "Cancelled")

    def _greet(self, version: str) -> None:
        if version != self._version:
            raise EngineError(
                f"The engine in {self.key[0]} is version {version}, and the plugin"
                f" {self._version}.",
                "Unusable",
            )
        self._ready = True

    def _died(self) -> EngineError:
        code = self.child.process.returncode
        said = "\n".join(self._errors)
        if not self._ready:
            last = self._errors[-1] if self._errors else f"exit code {code}"
            return EngineError(
                f"The engine in {self.key[0]} did not start ({last}).", "Unusable", said
            )
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        hint = " The computer may have run out of memory." if code == -9 else ""
        return EngineError(f"The engine crashed ({cause}).{hint}", "Crashed", said)


_idle: list[_Worker] = []
_lock = threading.Lock()


def run_job(
    python: Path,
    environment: Mapping[str, str],
    version: str,
    verb: str,
    arguments: dict[str, Any],
    listener: Listener,
) -> dict[str, Any]:
    """Run one of the engine's verbs in the warm worker, or in a new one if that is busy or gone."""
    with _lock:
        worker = _idle.pop() if _idle else None
    if worker and (worker.key != (python, environment) or worker.child.process.poll() is not None):
        worker.child.kill()
        worker = None
    worker = worker or _Worker(python, environment, version)
    try:
        event = worker.run(verb, arguments, listener)
    except BaseException:
        worker.child.kill()
        raise
    # After a fault that the engine did not foresee, CUDA may be unusable in that process.
    # Training leaves it with gigabytes of caches, which only its end gives back.
    close_workers()
    if event.get("details") or verb == "train":
        worker.child.kill()
    else:
        with _lock:
            _idle.append(worker)
    if event["event"] == "error":
        raise EngineError(event["text"], event["kind"], event["details"])
    listener.log(event["summary"], False)
    result: dict[str, Any] = event["result"]
    return result


def close_workers() -> None:
    """End the idle workers. Busy ones end with their job, or with QGIS."""
    with _lock:
        while _idle:
            _idle.pop().child.kill()
