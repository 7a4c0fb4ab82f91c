"""lock.txt: the version of every package, and the hashes of its files on PyPI."""

import re
from pathlib import Path

LOCK = "lock.txt"


def read_lock(source: Path) -> list[str]:
    """A project's requirements, one a line: `name==version ; marker --hash=sha256:...`."""
    lines = (source / LOCK).read_text("utf-8").replace("\\\n", "").splitlines()
    return [" ".join(line.split()) for line in lines if line and not line.startswith("#")]


def name_of(requirement: str) -> str:
    return requirement.partition("==")[0]


def version_in(lock: list[str], package: str) -> str:
    return next(line for line in lock if name_of(line) == package).split()[0].partition("==")[2]


def hashes_in(lock: list[str], package: str) -> list[str]:
    """The SHA-256 of each of a package's files."""
    lines = [line for line in lock if name_of(line) == package]
    return re.findall(r"--hash=sha256:(\w+)", " ".join(lines))
