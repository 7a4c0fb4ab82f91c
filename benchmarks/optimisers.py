"""Landtrace's Muon beside the libraries' optimisers."""

import statistics
import time
from collections.abc import Callable

import torch
from timm.optim.muon import Muon as TimmMuon

from benchmarks.measure import Bench, report
from landtrace.networks import build_network
from landtrace_training.architectures import ARCHITECTURES
from landtrace_training.muon import Muon

Make = Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer]
OPTIMISERS: dict[str, Make] = {
    "Landtrace's Muon": lambda weights: Muon([{"params": weights}], 1e-3, capturable=False),
    "timm's Muon": lambda weights: TimmMuon(weights, 1e-3),
    "AdamW": lambda weights: torch.optim.AdamW(weights, 1e-3, fused=True),
}


def optimisers(bench: Bench) -> None:
    """The CPU seconds of one update of each starter, without its passes: the median of three."""
    for name in ("msnet", "mfpinet"):
        arch = ARCHITECTURES[name]
        network = build_network(arch.network, 3, 3, arch.settings)
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        for label, make in OPTIMISERS.items():
            optimiser = make(weights)
            seconds = []
            for _ in range(3):
                for weight in weights:
                    weight.grad = torch.randn_like(weight)
                started = time.process_time()
                optimiser.step()
                seconds.append(time.process_time() - started)
            report(f"{name}, {label}", f"{statistics.median(seconds):.2f} s")
