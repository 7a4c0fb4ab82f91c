"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import cast

import numba
from numpy import float32
from numpy.typing import NDArray

Floats = NDArray[float32]


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile at first use, keep the machine code on disk, and release the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """A kernel's helper in an inner loop, where a call would count references to its arrays."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def brief[Function: Callable[..., object]](function: Function) -> Function:
    """A kernel that keeps the GIL, since it ends sooner than the GIL would come back."""
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
