"""Writing constraints.txt and lock.txt."""

import os
from collections.abc import Sequence

from qgis_plugin.installer import pythons, uv
from qgis_plugin.installer.lock import LOCK
from qgis_plugin.installer.systems import TARGETS
from tooling.project import ROOT, resolve

TOOLS = f"editables\nhatchling\nuv=={uv.VERSION}\n"
"""What installs and builds the engine."""
CONSTRAINTS = "constraints.txt"
HEADER = "# The tested version of every package. `python3 tasks.py lock` writes this file.\n"


def write_locks(arguments: Sequence[str]) -> None:
    """Resolve for every system at once, keeping today's versions unless `arguments` upgrade them.

    pip takes no hashes in a constraints file, so there are two.
    """
    versions = [f"3.{minor}" for minor in range(pythons.OLDEST[1], pythons.NEWEST[1] + 1)]
    universal = ["--all-extras", "--universal", "--no-annotate", "--python-version", versions[0]]
    universal += ["--fork-strategy", "fewest"]  # one version for every Python: the tested one
    resolve(*universal, "--output-file", CONSTRAINTS, *arguments, requirements=TOOLS)
    pins = (ROOT / CONSTRAINTS).read_text("utf-8")
    (ROOT / CONSTRAINTS).write_text(HEADER + pins, "utf-8", newline="\n")
    hashed = resolve(*universal, "--generate-hashes", "-c", CONSTRAINTS, requirements=TOOLS)
    (ROOT / LOCK).write_text(HEADER + hashed, "utf-8", newline="\n")
    os.environ["MACOSX_DEPLOYMENT_TARGET"] = "14.0"
    for target in TARGETS.values():
        for version in versions:
            resolve(
                *("--all-extras", "--only-binary", ":all:", "-c", CONSTRAINTS),
                *("--python-platform", target, "--python-version", version),
                requirements=TOOLS,
            )
            print(f"Every package has a wheel for {target} and Python {version}.")
