"""Outputs appear whole and together, or not at all."""

import os
import platform
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from landtrace.errors import InputError, LandtraceError

WORK_PREFIX = ".landtrace-"


class Staging:
    """Hands out drafts beside each output, and moves them into place if the job succeeds.

    `protected` are the job's inputs, which no output may replace.
    """

    def __init__(self, protected: Iterable[str | Path] = ()) -> None:
        self._protected = [Path(path) for path in protected if os.path.exists(path)]  # noqa: PTH110
        self._folders: list[Path] = []
        self._publishers: dict[Path, Callable[[], None]] = {}

    def draft(
        self,
        final: str | Path,
        sidecars: Iterable[str] = (),
        publish: Callable[[Path, Path], None] | None = None,
    ) -> Path:
        """Where to write what will become `final`, with any files that belong to it.

        `sidecars` name the files beside `final` that describe the earlier output and must go.
        `publish(draft, final)` replaces the default move.
        """
        final = Path(final).resolve()
        if re.search("[\ud800-\udfff]", str(final)):
            raise InputError(f"The name {str(final)!a} is not UTF-8. Choose another.")
        if final.is_dir():
            raise InputError(f"The output {final} is a folder. Give a file name.")
        if final.exists() and any(final.samefile(path) for path in self._protected):
            raise InputError(f"The output {final} is also an input. Choose another name.")
        if final.exists() and not os.access(final, os.W_OK):
            raise InputError(f"The output {final} is read-only. Choose another name.")
        if final.exists() and publish is None:
            try:
                final.rename(final)  # fails on Windows if a program has the file open
            except OSError as error:
                raise InputError(
                    f"The output {final} is open in another program, or loaded in QGIS. Close it,"
                    " or choose another name."
                ) from error
        if final in self._publishers:
            raise InputError(f"{final} is named for two outputs. Give each its own file.")
        draft = self.scratch(final) / final.name
        stale = [final.with_name(name) for name in sidecars]
        self._publishers[final] = lambda: (
            publish(draft, final) if publish else move_into_place(draft, final, stale)
        )
        return draft

    def scratch(self, beside: Path) -> Path:
        """A new folder on the disk of `beside`, removed when the job ends."""
        try:
            beside.parent.mkdir(parents=True, exist_ok=True)
            _sweep(beside.parent)
            folder = tempfile.mkdtemp(prefix=f"{_owner_prefix()}{os.getpid()}-", dir=beside.parent)
        except OSError as error:
            raise InputError(
                f"Cannot write {beside}: {error.strerror}. Choose another folder."
            ) from error
        self._folders.append(Path(folder))
        return Path(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if kind is None:
                self._publish()
        finally:
            for folder in self._folders:
                shutil.rmtree(folder, ignore_errors=True)

    def _publish(self) -> None:
        # Updating a shared file is what can fail, so it comes before anything is replaced.
        for final, publish in reversed(self._publishers.items()):
            try:
                publish()
            except OSError as error:
                raise LandtraceError(
                    f"Cannot replace {final}: {error.strerror or error}. If another program has it"
                    " open, close that and run again."
                ) from error


def move_into_place(draft: Path, final: Path, stale: Iterable[Path] = ()) -> None:
    """Move `draft` and the files beside it to the folder of `final`, and remove `stale` ones."""
    companions = [path for path in draft.parent.iterdir() if path != draft]
    draft.replace(final)
    for path in stale:
        path.unlink(missing_ok=True)
    for path in companions:
        path.replace(final.with_name(path.name))


def _owner_prefix() -> str:
    # On a shared disk, another machine's process ids say nothing here.
    return f"{WORK_PREFIX}{zlib.crc32(platform.node().encode()):x}-"


def _sweep(folder: Path) -> None:
    """Remove the work folders of runs that were killed."""
    for path in folder.glob(f"{_owner_prefix()}*"):
        with suppress(ValueError):
            if not psutil.pid_exists(int(path.name.split("-")[2])):
                shutil.rmtree(path, ignore_errors=True)
