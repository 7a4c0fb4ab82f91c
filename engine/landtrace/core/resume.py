"""The folder in which a job keeps what it has done, so that it can go on after being stopped."""

import hashlib
import shutil
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

import landtrace
from landtrace.core.files import file_stamp
from landtrace.errors import InputError

WORK_SUFFIX = ".landtrace-work"
REMOVERS = 8


def fingerprint(files: Iterable[str], *settings: object) -> str:
    """The same only for jobs with unchanged `files` and equal `settings`, in this release."""

    def stamp(file: str) -> object:
        try:
            return file_stamp(file)
        except OSError:  # a URL, which may have changed without a trace
            return uuid.uuid4()

    # QGIS writes statistics to .aux.xml whenever it has shown a raster.
    stamps = [stamp(file) for file in files if not file.endswith(".aux.xml")]
    described = (landtrace.__version__, stamps, settings)
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


@contextmanager
def work_folder(output: Path, job: str) -> Iterator[Path]:
    """The folder of the job with this fingerprint, beside its output, for one run at a time.

    It outlives a run that is stopped or fails, unless the input was at fault or nothing was done.
    """
    output = output.resolve()
    root = output.with_name(output.name + WORK_SUFFIX)
    folder, lock, keep = root / job, FileLock(root / "lock", timeout=0), False
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing {output}. Wait for it, or choose another name."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror}. Choose another folder."
        ) from error
    try:
        for other in root.iterdir():
            if other.is_dir() and other != folder:
                _remove(other)
        folder.mkdir(exist_ok=True)
        resumed = any(folder.iterdir())
        try:
            yield folder
        except BaseException as error:
            keep = any(folder.iterdir()) and (resumed or not isinstance(error, InputError))
            raise
    finally:
        if not keep:
            _remove(folder)
        lock.release()
        if not keep:
            with suppress(OSError):
                (root / "lock").unlink(missing_ok=True)
                root.rmdir()


def _remove(folder: Path) -> None:
    """Deleting a file that has reached the disk can wait for it, so several threads do."""

    def unlink(paths: list[Path]) -> None:
        for path in paths:
            with suppress(OSError):
                path.unlink()

    with suppress(OSError), ThreadPoolExecutor(REMOVERS) as pool:
        paths = [] if folder.is_symlink() else list(folder.iterdir())
        pool.map(unlink, (paths[first::REMOVERS] for first in range(REMOVERS)))
    shutil.rmtree(folder, ignore_errors=True)
