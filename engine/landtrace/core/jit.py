"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile at first use, keep the machine code on disk, and release the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """A kernel's helper in an inner loop, where a call would count references to its arrays."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def brief(function: Function) -> Function:
    """A kernel that keeps the GIL, since it ends sooner than the GIL would come back."""
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
