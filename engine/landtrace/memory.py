"""Tuning the C allocator of a process that exists to run networks."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Make glibc reuse large buffers, which it would otherwise map and zero again for each layer.

    This holds for the whole process, so only the command line and the worker call it.
    """
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**29)
        mallopt(M_ARENA_MAX, 1)
