"""The folder in which a job keeps what it has done, so that it can go on after being stopped."""

import hashlib
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

import landtrace
from landtrace.core.files import file_stamp, with_room
from landtrace.core.staging import ProtectedOutputError
from landtrace.errors import InputError

WORK_SUFFIX = ".landtrace-work"
REMOVERS = 8
SAMPLES = 4
SAMPLE_BYTES = 4096


def fingerprint(files: Iterable[str], *settings: object) -> str:
    """The same only for jobs with unchanged `files` and equal `settings`, in this release."""

    def stamp(file: str) -> object:
        try:
            return file_stamp(file), _content_stamp(file)
        except OSError:  # a URL, which may have changed without a trace
            return uuid.uuid4()

    stamps = [stamp(file) for file in _without_statistics(files)]
    described = (landtrace.__version__, stamps, settings)
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


@contextmanager
def unchanged(files: Iterable[str]) -> Iterator[None]:
    """Refuse the result of a job whose input was written to while it was being read."""
    local = [file for file in _without_statistics(files) if Path(file).is_file()]
    before = [_content_stamp(file) for file in local]
    yield
    for file, stamp in zip(local, before, strict=True):
        if Path(file).is_file() and _content_stamp(file) != stamp:
            raise InputError(
                f"{file} changed while it was being mapped, so the map would mix two images. Run"
                " again once it is complete."
            )


def _without_statistics(files: Iterable[str]) -> list[str]:
    """QGIS writes statistics to .aux.xml whenever it has shown a raster."""
    return [file for file in files if not file.endswith(".aux.xml")]


def _content_stamp(file: str) -> tuple[int, int, int]:
    """Size, date and a checksum of some bytes: on Windows, a copy over a file can keep the rest."""
    status = Path(file).stat()
    checksum = 0
    with Path(file).open("rb", buffering=0) as content:
        for number in range(SAMPLES):
            content.seek(status.st_size * number // SAMPLES)
            checksum = zlib.crc32(content.read(SAMPLE_BYTES), checksum)
    return status.st_size, status.st_mtime_ns, checksum


@contextmanager
def work_folder(output: Path, job: str) -> Iterator[Path]:
    """The folder of the job with this fingerprint, beside its output, for one run at a time.

    It outlives a run that is stopped or fails, unless the input was at fault or nothing was done.
    The folders of other jobs on this output stay until one of them succeeds.
    """
    output = output.resolve()
    root = with_room(output.with_name(output.name + WORK_SUFFIX))
    folder = root / job
    lock = FileLock(root / "lock", timeout=0)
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
        folder.mkdir(exist_ok=True)
        resumed = any(folder.iterdir())
        try:
            yield folder
        except BaseException as error:
            bad_input = isinstance(error, InputError) and not isinstance(
                error, ProtectedOutputError
            )
            if not any(folder.iterdir()) or (bad_input and not resumed):
                _remove(folder)
            raise
        for finished in _jobs_in(root):
            _remove(finished)
    finally:
        lock.release()
        with suppress(OSError):
            if not _jobs_in(root):
                (root / "lock").unlink(missing_ok=True)
                root.rmdir()


def _jobs_in(root: Path) -> list[Path]:
    return [path for path in root.iterdir() if path.is_dir()]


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
