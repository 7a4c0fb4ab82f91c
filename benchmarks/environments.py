"""A folder of its own for each peer, whose packages would slow Landtrace's start."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import Bench, report

_GEOPANDAS = ("geopandas", "pandas", "python-dateutil", "six")
PEERS = {
    "geoai": ("geoai-py", *_GEOPANDAS),
    "buildingregulariser": ("buildingregulariser", *_GEOPANDAS),
}
"""What each needs beside Landtrace's own packages."""


def peer_packages(bench: Bench, peer: str) -> Path | None:
    """The folder to add to Python's path for a peer, or None with the reason reported."""
    folder = bench.folder / peer
    if not (folder / "ready").exists():
        try:
            install(folder, ["--no-deps", *PEERS[peer]])
        except subprocess.CalledProcessError as error:
            report(peer, f"unmeasured: {error.stderr.strip().splitlines()[-1]}")
            return None
        (folder / "ready").touch()
    return folder


def install(folder: Path, arguments: Sequence[str | Path]) -> None:
    """Unpack packages into a plain folder."""
    from qgis_plugin.installer import uv  # a packed folder has its peers, and no installer

    command = (uv.program_in(Path(sys.prefix)), "pip", "install", "--python", sys.executable)
    subprocess.run(
        [*command, "--target", folder, *arguments],
        env=uv.uv_environment(os.environ),
        capture_output=True,
        text=True,
        check=True,
    )
