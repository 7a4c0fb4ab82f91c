"""Telling whether a file has changed, and replacing one atomically."""

import hashlib
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

LONGEST_PLAIN_FOLDER = 150
"""Windows's limit of 260 characters, less room for what a job puts in its folder."""


class FileStamp(NamedTuple):
    """What differs once a file has been written to or replaced, even with its dates kept."""

    path: Path
    size: int
    modified: int
    changed: int
    inode: int


def file_stamp(path: str | Path) -> FileStamp:
    """A file's stamp. Raises OSError if there is no such file."""
    status = Path(path).stat()
    return FileStamp(
        Path(path).resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    )


def same_file(one: Path, other: Path) -> bool:
    """Whether two existing paths lead to one file. WebDAV gives every file the inode 0."""
    status = one.stat()
    if status.st_ino:
        return os.path.samestat(status, other.stat())
    return one.resolve() == other.resolve()


def with_room(folder: Path) -> Path:
    """An absolute folder, named so that paths inside it may pass Windows's limit on length."""
    if sys.platform != "win32" or len(str(folder)) <= LONGEST_PLAIN_FOLDER:
        return folder
    return Path(extended_length(str(folder)))


def extended_length(path: str) -> str:
    """An absolute Windows path in the form that has no limit on its length."""
    if path.startswith("\\\\?\\"):
        return path
    return "\\\\?\\UNC" + path[1:] if path.startswith("\\\\") else "\\\\?\\" + path


def has_content(path: Path) -> bool:
    """False also for the empty file that some programs create to reserve a name."""
    return path.is_file() and path.stat().st_size > 0


def checksum(path: Path) -> str:
    """A file's SHA-256, worked out again only if the file has changed."""
    return _checksum(file_stamp(path))


@lru_cache(maxsize=8)
def _checksum(stamp: FileStamp) -> str:
    with stamp.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary name to write to. On success the file reaches the disk and becomes `path`.

    Several processes may write the same `path` at once.
    """
    draft = path.with_name(f"{uuid.uuid4().hex}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
