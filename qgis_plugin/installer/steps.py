"""Running the installer's programs, with their output in the log."""

import queue
import re
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..client import POLL_SECONDS, Listener
from ..processes import Child

_BYTES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


class InstallError(Exception):
    """The installation failed or was cancelled. The message says what to do."""


def run_step(
    command: Sequence[str | Path], environment: Mapping[str, str], listener: Listener
) -> None:
    """Run uv to its end, and turn what it says of downloads into progress."""
    try:
        child = Child(command, environment)
    except OSError as error:
        raise InstallError(f"{command[0]} cannot be started: {error.strerror}.") from error
    said: deque[str] = deque(maxlen=8)
    sizes: dict[str, float] = {}
    done = 0.0
    try:
        while not listener.cancelled():
            try:
                line = child.lines.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if line is None:
                if child.process.returncode:
                    raise InstallError(
                        "\n".join(
                            ["The installation failed; running it again goes on from here.", *said]
                        )
                    )
                return
            text = line[1]
            said.append(text)
            if started := re.fullmatch(r"Downloading (\S+) \(([\d.]+)([KMG]iB)\)", text):
                sizes[started[1]] = float(started[2]) * _BYTES[started[3]]
            elif (ended := re.fullmatch(r" Download(?:ed|ing) (\S+)", text)) and ended[1] in sizes:
                done += sizes[ended[1]]
                listener.progress("Downloading", done / sum(sizes.values()))
                text = f"{ended[1]}: {done / 1e6:,.0f} of {sum(sizes.values()) / 1e6:,.0f} MB done"
            if not text.startswith((" + ", " - ")):
                listener.log(text, False)
        raise InstallError("Cancelled. Running the installation again goes on from here.")
    finally:
        child.kill()
