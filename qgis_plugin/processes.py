"""Starting and ending programs from inside QGIS. This module needs only the standard library."""

import os
import queue
import signal
import subprocess  # nosec B404
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

_DROPPED = (
    "PYTHON",
    "__PYVENV",
    "VIRTUAL_ENV",
    "CONDA_",
    "PROJ_",
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
    "GDAL_FILENAME_IS_UTF8",
    "GDAL_PAM_",
    "GDAL_SKIP",
    "OGR_",
    "GEOTIFF_CSV",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "DYLD_",
    "QT_",
)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")


def clean_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment less QGIS's Python, GDAL and PROJ, which would break the engine's own."""
    kept = {k: v for k, v in environment.items() if not k.upper().startswith(_DROPPED)}
    roots = [environment.get(name) for name in ("OSGEO4W_ROOT", "CONDA_PREFIX", "QGIS_PREFIX_PATH")]
    qgis = [Path(root) for root in roots if root and root.rstrip("/") not in ("/usr", "/usr/local")]
    qgis += [folder for root in qgis for folder in root.parents if folder.suffix == ".app"]
    # QGIS's own certificates would overrule the system's, among which an office has put its own.
    for name in kept.keys() & _CERTIFICATES:
        if any(map(Path(kept[name]).is_relative_to, qgis)):
            del kept[name]
    entries = environment.get("PATH", "").split(os.pathsep)
    kept["PATH"] = os.pathsep.join(e for e in entries if not any(map(Path(e).is_relative_to, qgis)))
    return kept


class Child:
    """A program with no window. Its lines arrive in `lines` as (is_stderr, text), then None."""

    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        self.process = subprocess.Popen(  # nosec B603
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            encoding="utf-8",
            errors="replace",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            start_new_session=True,
        )
        self.lines: queue.SimpleQueue[tuple[bool, str] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, line: str) -> None:
        with suppress(OSError):  # if it has died, `lines` says so
            print(line, file=self.process.stdin, flush=True)

    def close_input(self) -> None:
        with suppress(OSError):
            if self.process.stdin:
                self.process.stdin.close()

    def kill(self) -> None:
        """End the program and all that it started."""
        self.close_input()
        if self.process.poll() is not None:
            return
        if sys.platform == "win32":  # an environment's python.exe only launches the real one
            taskkill = Path(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
            command = [str(taskkill), "/T", "/F", "/PID", str(self.process.pid)]
            with suppress(OSError):  # an office may forbid it
                Child(command, os.environ).process.wait()
            self.process.kill()  # the launcher takes its Python with it, but nothing further down
        else:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _listen(self) -> None:
        errors = threading.Thread(
            target=self._pass_on, args=(self.process.stderr, True), daemon=True
        )
        errors.start()
        self._pass_on(self.process.stdout, False)
        errors.join(1)
        self.process.wait()
        self.lines.put(None)

    def _pass_on(self, stream: IO[str] | None, is_stderr: bool) -> None:
        assert stream is not None
        with stream:
            for line in stream:
                self.lines.put((is_stderr, line.rstrip()))
