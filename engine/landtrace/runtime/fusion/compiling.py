"""Compiling a network for a GPU: whether it repays the wait, and a cache that lasts."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)

Forward = Callable[[Tensor], Tensor]

SAVED_SHARE = 0.25
"""The share of a network's time that compiling is expected to save."""
COLD_SECONDS, CACHED_SECONDS = 0.2, 0.04
"""How long compiling is expected to take, for each layer."""
LEAST_SECONDS = 5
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


class Compiler:
    """For one network on one GPU."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._layers = sum(parameter.ndim > 1 for parameter in network.parameters())
        shapes = [parameter.shape for parameter in network.parameters()]
        self._identity = shapes, torch.__version__, torch.cuda.get_device_name(device)
        self.available = bool(find_spec("triton"))

    def break_even(self, batch: Tensor) -> float:
        """The seconds of uncompiled work from which a job ends sooner compiled."""
        each = CACHED_SECONDS if self._cache_marker(batch).exists() else COLD_SECONDS
        return (LEAST_SECONDS + each * self._layers) / SAVED_SHARE

    def compiled(self, forward: Forward, batch: Tensor) -> Forward | None:
        """The compiled function, tried on `batch`, or None if that fails."""
        log.info("Compiling the network for this GPU. The first time, that takes a few minutes.")
        try:
            marker = self._cache_marker(batch)
            marker.parent.mkdir(parents=True, exist_ok=True)
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(marker.parent)
            fast = torch.compile(forward, dynamic=False, fullgraph=True)
            require_agreement(fast(batch), forward(batch))
            marker.touch()
        except Exception as error:  # the compiler's errors share no narrower base
            log.warning("Going on uncompiled: %s", str(error).strip().split("\n")[0])
            self.available = False
            return None
        return fast

    def _cache_marker(self, batch: Tensor) -> Path:
        """A file that tells that the cache holds this network's kernels."""
        digest = hashlib.sha256(repr((self._identity, batch.shape, batch.dtype)).encode())
        variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
        caches = Path(os.environ.get(variable) or Path.home() / ".cache")
        return caches / "landtrace" / "compiled" / digest.hexdigest()[:32]
