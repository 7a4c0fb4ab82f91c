"""Running the installer's programs, with their output in the log."""

import queue
import re
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..client import POLL_SECONDS
from ..processes import Child
from .errors import InstallCancelled, InstallError
from .log import SetupLog
from .systems import PYTHON

ANSWER_SECONDS = 20
_BYTES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_REMEDIES = {
    "certificate": (
        "A server's certificate is not trusted. If your office inspects TLS, have its certificate"
        " added to the system's store, or name a file that holds it in SSL_CERT_FILE."
    ),
    r"no space left|not enough space": "The disk is full. Free space, or choose another folder.",
    r"hash mismatch|invalid package format": (
        "A package is not the file that Landtrace was tested with. Download it again; if that does"
        " not help, tell whoever runs your mirror."
    ),
    r"download\W+\S+/cpython-": (
        f"Python could not be downloaded from astral.sh or github.com. Install Python {PYTHON} from"
        " python.org, which needs no administrator, or install from an offline bundle."
    ),
    r"\b40[137]\b(?!\.)": "The package index or the proxy refused access. Check the login.",
    r"being used by another process|access is denied": (
        "A file is in use. Close other QGIS windows, and run the installation again."
    ),
    r"--no-index|provided package locations": (
        "The folder of wheels lacks a package for this computer, Python or release. Make it anew."
    ),
    r"no solution found": "The package index lacks a package. Tell whoever runs your mirror.",
}


def remedy_for(said: str) -> str:
    """What to do about an error of uv's or urllib's."""
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, said, re.IGNORECASE):
            return remedy
    return (
        "Check the connection, and the proxy in Settings > Options > Network, or install from an"
        " offline bundle. Running the installation again goes on from here."
    )


def answer_of(command: Sequence[str | Path], environment: Mapping[str, str]) -> str | None:
    """What a brief program prints, or None if it fails or hangs."""
    try:
        child = Child(command, environment)
    except OSError:
        return None
    lines = []
    try:
        while line := child.lines.get(timeout=ANSWER_SECONDS):
            is_stderr, text = line
            if not is_stderr:
                lines.append(text)
    except queue.Empty:
        return None
    finally:
        child.kill()
    return None if child.process.returncode else "\n".join(lines)


def run_step(command: Sequence[str | Path], environment: Mapping[str, str], log: SetupLog) -> None:
    """Run uv to its end, and turn what it says of downloads into progress."""
    log.note(" ".join(map(str, command)))
    try:
        child = Child(command, environment)
    except OSError as error:
        raise InstallError(
            f"{command[0]} cannot be started: {error.strerror}. If programs may not run from that"
            " folder, choose another."
        ) from error
    said: deque[str] = deque(maxlen=12)
    sizes: dict[str, float] = {}
    done = 0.0
    try:
        while not log.cancelled():
            try:
                line = child.lines.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if line is None:
                if child.process.returncode:
                    ending = "\n".join(said)
                    raise InstallError(f"{remedy_for(ending)}\n{ending}")
                return
            text = line[1]
            if started := re.fullmatch(r"Downloading (\S+) \(([\d.]+)([KMG]iB)\)", text):
                sizes[started[1]] = float(started[2]) * _BYTES[started[3]]
            elif (ended := re.fullmatch(r" Download(?:ed|ing) (\S+)", text)) and ended[1] in sizes:
                done += sizes[ended[1]]
                log.progress("Downloading", done / sum(sizes.values()))
                text = f"{ended[1]}: {done / 1e6:,.0f} of {sum(sizes.values()) / 1e6:,.0f} MB done"
            else:
                said.append(text)
            if text.startswith((" + ", " - ")):
                log.note(text)
            else:
                log.log(text, False)
        raise InstallCancelled("Cancelled. Running the installation again goes on from here.")
    finally:
        child.kill()
