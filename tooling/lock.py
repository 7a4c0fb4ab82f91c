"""Writing constraints.txt and lock.txt."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from qgis_plugin.installer import uv
from qgis_plugin.installer.builds import OLD_CUDA, pins_for
from qgis_plugin.installer.lock import LOCK, read_lock
from qgis_plugin.installer.systems import OLDEST_MACOS, PYTHON, TARGETS
from tooling.project import ROOT, resolve

TOOLS = f"editables\nhatchling\nuv=={uv.VERSION}\n"
"""What installs and builds the engine."""
CONSTRAINTS = "constraints.txt"
HEADER = "# The tested version of every package. `python3 tasks.py lock` writes this file.\n"


def write_locks(arguments: Sequence[str]) -> None:
    """Resolve for every system at once, keeping today's versions unless `arguments` upgrade them.

    pip takes no hashes in a constraints file, so there are two.
    """
    universal = ["--all-extras", "--universal", "--no-annotate", "--python-version", PYTHON]
    universal += ["--fork-strategy", "fewest"]  # one version for every system: the tested one
    resolve(*universal, "--output-file", CONSTRAINTS, *arguments, requirements=TOOLS)
    pins = (ROOT / CONSTRAINTS).read_text("utf-8")
    (ROOT / CONSTRAINTS).write_text(HEADER + pins, "utf-8", newline="\n")
    hashed = resolve(*universal, "--generate-hashes", "-c", CONSTRAINTS, requirements=TOOLS)
    (ROOT / LOCK).write_text(HEADER + hashed, "utf-8", newline="\n")
    os.environ["MACOSX_DEPLOYMENT_TARGET"] = f"{OLDEST_MACOS}.0"
    lock = read_lock(ROOT)
    # PyPI has the same release of torch as the build for older cards, with the same needs.
    for_older_cards = [pin.removesuffix(f"+{OLD_CUDA}") for pin in pins_for(OLD_CUDA, lock)]
    for (_, machine), target in TARGETS.items():
        _require_wheels(target, lock)
        if machine == "x86_64":
            _require_wheels(target, for_older_cards)
        print(f"Every package has a wheel for {target} and Python {PYTHON}.")


def _require_wheels(target: str, pins: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        constraints = Path(scratch, "pins.txt")
        constraints.write_text("\n".join(pins), "utf-8")
        resolve(
            *("--all-extras", "--only-binary", ":all:", "-c", constraints.as_uri()),
            *("--python-platform", target, "--python-version", PYTHON),
            requirements=TOOLS,
        )
