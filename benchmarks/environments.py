"""An environment of its own for each peer, whose packages would slow Landtrace's start."""

import subprocess
import sys
from pathlib import Path

from benchmarks.measure import Bench, report
from qgis_plugin.installer import uv
from qgis_plugin.installer.install import python_in


def environment_with(bench: Bench, package: str) -> Path | None:
    """A Python 3.12 with a peer in it, or None with the reason reported."""
    folder = bench.folder / package
    python = python_in(folder)
    if (folder / "ready").exists():
        return python
    program = uv.program_in(Path(sys.prefix))
    steps = (
        [program, "venv", "--system-certs", "--allow-existing", "--python", ">=3.12,<3.14", folder],
        [program, "pip", "install", "--system-certs", "--python", python, package],
    )
    for step in steps:
        done = subprocess.run([*map(str, step)], capture_output=True, text=True, check=False)
        if done.returncode:
            report(package, f"unmeasured: {done.stderr.strip().splitlines()[-1]}")
            return None
    (folder / "ready").touch()
    return python
