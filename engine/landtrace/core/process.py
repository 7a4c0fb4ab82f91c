"""Settings for a whole process, which only the command line and the worker make."""

import ctypes
import gc
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from landtrace.core.threads import cores

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8
TRIM_SECONDS = 20
"""After each trim, a network must fault its working memory in again."""
COLLECT_AFTER = 10_000

_glibc: ctypes.CDLL | None = None
"""Set once this process's allocator has been tuned."""
_trimming = threading.Lock()


def prepare_process(*, networks: bool = True) -> None:
    """Call this before GDAL or torch is imported, and say whether `networks` may run."""
    global _glibc
    # Imports and polygons make millions of objects and next to no cycles. With torch loaded, a full
    # collection stops every thread for a fifth of a second.
    gc.set_threshold(COLLECT_AFTER)
    # QGIS's shell and PostGIS point these at their own data, which the wheels' PROJ cannot read.
    rasterio = find_spec("rasterio")
    if rasterio and rasterio.origin and (Path(rasterio.origin).parent / "proj_data").is_dir():
        for name in ("PROJ_DATA", "PROJ_LIB", "GDAL_DATA", "GDAL_DRIVER_PATH"):
            os.environ.pop(name, None)
    # A training step of MFPI-Net uses more kernels than oneDNN's default cache of 1,024 holds.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "8192")
    # glibc would otherwise map and zero fresh pages for the output of every layer of a network.
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        _glibc = ctypes.CDLL(None)
        mallopt = _glibc.mallopt
        # Layers' outputs stay below this; blocks' arrays are larger, and go back to the system.
        if not mallopt(M_MMAP_THRESHOLD, 40 * 2**20):
            mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that an older glibc takes
        # Threads that share an arena wait for each other, but a network would fill every arena.
        mallopt(M_ARENA_MAX, 1 if networks else cores() + 4)
        _keep_freed(everything=False)
        threading.Thread(target=_trim, args=[_glibc], daemon=True).start()


@contextmanager
def keeping_memory() -> Iterator[None]:
    """Give no memory back meanwhile, if the process was prepared.

    Each step of training frees gigabytes that the next one needs again.
    """
    with _trimming if _glibc else nullcontext():
        _keep_freed(everything=True)
        try:
            yield
        finally:
            _keep_freed(everything=False)


def _keep_freed(*, everything: bool) -> None:
    if _glibc:
        _glibc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1 if everything else 2**28)
        _glibc.mallopt(M_MMAP_MAX, 0 if everything else 2**16)


def _trim(libc: ctypes.CDLL) -> None:
    """Give back the holes in the heap now and then, or a long job's memory would creep up."""
    while True:
        time.sleep(TRIM_SECONDS)
        with _trimming:
            libc.malloc_trim(0)
