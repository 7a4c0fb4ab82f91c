"""Outputs appear whole and together, or not at all."""

import os
import platform
import re
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from landtrace.core.files import has_content, same_file
from landtrace.core.ownership import is_own
from landtrace.errors import InputError, LandtraceError

WORK_PREFIX = ".landtrace-"


class ProtectedOutputError(InputError):
    """An output that would replace the user's work, or a file that is in use."""


def foreign(what: object) -> ProtectedOutputError:
    """The refusal to replace a file that is not one of Landtrace's untouched outputs."""
    return ProtectedOutputError(
        f"{what} exists, and Landtrace did not write it or it has been changed since. Choose"
        " another name, or give --overwrite to replace it."
    )


@dataclass(frozen=True)
class _Output:
    final: Path
    draft: Path
    sidecars: list[Path]
    check: Callable[[], None]
    update: Callable[[], bool] | None


class Staging:
    """Hands out drafts beside each output, and moves them into place if the job succeeds.

    `protected` are the job's inputs, which no output may replace. Without `overwrite`, an output
    replaces only an empty file or one that Landtrace wrote.
    """

    def __init__(self, protected: Iterable[str | Path] = (), overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._protected = [Path(path) for path in protected if os.path.exists(path)]  # noqa: PTH110
        self._folders: list[Path] = []
        self._outputs: dict[Path, _Output] = {}

    def draft(
        self,
        final: str | Path,
        sidecars: Iterable[str] = (),
        *,
        check: Callable[[], None] | None = None,
        update: Callable[[], bool] | None = None,
    ) -> Path:
        """Where to write what will become `final`, with any files that belong to it.

        Args:
            final: The output.
            sidecars: The names of the files beside `final` that go with the earlier output.
            check: Raises if `final` may not be replaced; it stands in for the test of ownership.
                It is called now, and again before anything is published.
            update: For a file that others may have open. It changes `final` in place and returns
                True, or returns False to have the draft moved there.
        """
        final = Path(final).resolve()
        if re.search("[\ud800-\udfff]", str(final)):
            raise InputError(f"The name {str(final)!a} is not UTF-8. Choose another.")
        if final.is_dir():
            raise InputError(f"The output {final} is a folder. Give a file name.")
        if final in self._outputs:
            raise InputError(f"{final} is named for two outputs. Give each its own file.")
        output = _Output(
            final,
            self.scratch(final) / final.name,
            [final.with_name(name) for name in sidecars],
            check or partial(self._check_owner, final),
            update,
        )
        self._check_files(output)
        output.check()
        self._outputs[final] = output
        return output.draft

    def scratch(self, beside: Path) -> Path:
        """A new folder on the disk of `beside`, removed when the job ends."""
        folder = beside.parent / f"{_owner_prefix()}{os.getpid()}-{secrets.token_hex(4)}"
        try:
            _sweep(beside.parent)
            # Not mkdtemp: on Windows, files would keep its owner-only access list when moved out.
            folder.mkdir(parents=True)
        except OSError as error:
            raise InputError(
                f"Cannot write {beside}: {error.strerror}. Choose another folder."
            ) from error
        self._folders.append(folder)
        return folder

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

    def _check_owner(self, final: Path) -> None:
        if has_content(final) and not self.overwrite and not is_own(final):
            raise foreign(final)

    def _check_files(self, output: _Output) -> None:
        for path in filter(Path.exists, [output.final, *output.sidecars]):
            if any(same_file(path, other) for other in self._protected if other.exists()):
                raise InputError(f"The output {path} is also an input. Choose another name.")
            if not os.access(path, os.W_OK) and path == output.final:
                raise ProtectedOutputError(f"The output {path} is read-only. Choose another name.")
            if output.update is None:
                try:
                    path.rename(path)  # fails on Windows if a program has the file open
                except OSError as error:
                    raise ProtectedOutputError(
                        f"The output {path} is open in another program, or loaded in QGIS. Close"
                        " it, or choose another name."
                    ) from error

    def _publish(self) -> None:
        outputs = list(self._outputs.values())
        for output in outputs:  # the user has had the whole job's time to change them
            self._check_files(output)
            output.check()
        # An update cannot be undone, and is the likeliest to fail, so updates come first.
        moved = [output for output in outputs if not (output.update and output.update())]
        with ExitStack() as undo:
            for output in moved:
                try:
                    _move_into_place(output, undo)
                except OSError as error:
                    raise LandtraceError(
                        f"Cannot replace {output.final}: {error.strerror or error}. If another"
                        " program has it open, close that and run again."
                    ) from error
            undo.pop_all()


def _move_into_place(output: _Output, undo: ExitStack) -> None:
    """Swap the earlier files for the draft and the files beside it, noting how to swap back."""

    def move(source: Path, target: Path) -> None:
        source.replace(target)
        undo.callback(target.replace, source)

    folder = output.draft.parent
    drafts = list(folder.iterdir())
    targets = [output.final.with_name(draft.name) for draft in drafts]
    for number, earlier in enumerate([*targets, *output.sidecars]):
        if earlier.is_file():
            move(earlier, folder / f"{number}.earlier")
    for draft, target in zip(drafts, targets, strict=True):
        move(draft, target)


def _owner_prefix() -> str:
    # On a shared disk, another machine's process ids say nothing here.
    return f"{WORK_PREFIX}{zlib.crc32(platform.node().encode()):x}-"


def _sweep(folder: Path) -> None:
    """Remove the work folders of runs that were killed."""
    for path in folder.glob(f"{_owner_prefix()}*"):
        with suppress(ValueError):
            if not psutil.pid_exists(int(path.name.split("-")[2])):
                shutil.rmtree(path, ignore_errors=True)
