"""Compiling a network for a GPU: with a cache that lasts, and a check of the result."""

import logging
import os
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path

import torch
from torch import Tensor

log = logging.getLogger(__name__)

Forward = Callable[[Tensor], Tensor]

TOLERANCE = 0.1
"""Half precision moves log-probabilities by a far smaller share than this."""
EXACT_TOLERANCE = 0.01
"""The same for float32 on the CPU, where only the order of sums differs."""


def require_agreement(found: Tensor, wanted: Tensor, tolerance: float = TOLERANCE) -> None:
    """Raise RuntimeError if a faster way gives other probabilities (N, classes, H, W).

    Their logarithms are compared, which tells them apart even where one class is all but certain.
    A smooth map is close to a shifted copy of itself, so it must also fit best where it is.
    """
    found, wanted = (values.float().clamp(min=1e-30).log() for values in (found, wanted))
    if not wanted.isfinite().all():
        return

    def error(down: int, across: int) -> Tensor:
        shifted = wanted.roll((down, across), (-2, -1))
        return (found - shifted)[..., 1:-1, 1:-1].abs().mean()

    close = (found - wanted).abs().mean() < -tolerance * wanted.mean()
    best_shifted = min(error(*shift) for shift in product((-1, 0, 1), repeat=2) if any(shift))
    if not close or best_shifted < 0.9 * error(0, 0):
        raise RuntimeError("the faster kernels give other results on this computer")


def compiled(forward: Forward, batch: Tensor) -> Forward | None:
    """The compiled function, tried on `batch`, or None if that fails."""
    log.info("Compiling the network for this GPU. The first time, that takes a few minutes.")
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    caches = Path(os.environ.get(variable) or Path.home() / ".cache")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(caches / "landtrace" / "compiled")
    try:
        fast = torch.compile(forward, dynamic=False, fullgraph=True)
        require_agreement(fast(batch), forward(batch))
    except Exception as error:  # the compiler's errors share no narrower base
        log.warning("Going on uncompiled: %s", str(error).strip().split("\n")[0])
        return None
    return fast
