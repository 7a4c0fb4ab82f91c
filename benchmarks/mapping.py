"""From file to raster and polygons, beside the peers, on the same weights and scene."""

import sys

import rasterio
import torch
from torch import nn

import landtrace
from benchmarks import peers, scenes
from benchmarks.environments import environment_with
from benchmarks.measure import LANDTRACE, Bench, best_of, report, run
from landtrace.inference.device import choose_devices
from landtrace.inference.predictor import TorchPredictor
from landtrace.networks import build_network
from landtrace.options import DeviceOptions
from landtrace_training.architectures import ARCHITECTURES
from tasks import ROOT


def end_to_end(bench: Bench) -> None:
    """Whole commands with the MSNet starter; agreement is with Landtrace in float32."""
    scene = scenes.photo(bench, scenes.square(bench.megapixels or 50))
    maps = {name: bench.folder / f"{name}.tif" for name in ("fp32", "fast", "onnx", "geoai")}
    exported = landtrace.export("msnet", bench.folder / "msnet.onnx").output
    segment = (*LANDTRACE, "segment", scene, "--vectors", bench.folder / "polygons.gpkg", "-o")
    commands: dict[str, tuple[str, tuple[object, ...]]] = {
        "fp32": (
            "Landtrace, float32, with polygons",
            (*segment, maps["fp32"], "--precision", "fp32"),
        ),
        "fast": ("Landtrace, default, with polygons", (*segment, maps["fast"])),
        "onnx": (
            "ONNX Runtime loop, no polygons",
            (sys.executable, peers.__file__, "onnx", exported, scene, maps["onnx"]),
        ),
    }
    if python := environment_with(bench, "geoai-py"):
        command = (python, peers.__file__, "geoai", "msnet", scene, maps["geoai"], 64)
        commands["geoai"] = ("geoai at the same overlap, with polygons", command)
    for name, (label, arguments) in commands.items():
        measured = run(*arguments, env={"PYTHONPATH": str(ROOT / "engine")})
        with rasterio.open(maps[name]) as one, rasterio.open(maps["fp32"]) as other:
            report(label, measured, f"agrees on {(one.read(1) == other.read(1)).mean():.3%}")


@torch.inference_mode()
def networks(bench: Bench) -> None:
    """The network alone, in tile Mpx/s: a plain batched float32 pass, and the fast path."""
    (device,) = choose_devices(DeviceOptions())
    gpu = device.where.type == "cuda"
    for name in ("msnet", "mfpinet", "msnet-full", *["mfpinet-b"] * gpu):
        arch = ARCHITECTURES[name]
        network = build_network(arch.network, 3, 3, arch.settings).eval().to(device.where)
        tiles = torch.randn(8 if gpu else 2, 3, arch.tile_size, arch.tile_size, device=device.where)
        plain = _megapixels_a_second(network, tiles)
        tiles = tiles[: 8 if gpu else 1].contiguous(memory_format=torch.channels_last)
        fast = _megapixels_a_second(TorchPredictor(network.cpu(), device), tiles)
        report(
            f"{name} on {device}",
            f"plain {plain:.2f}",
            f"fast {fast:.2f}",
            f"{fast / plain:.1f} times",
        )


def _megapixels_a_second(network: nn.Module | TorchPredictor, tiles: torch.Tensor) -> float:
    return tiles[:, 0].numel() / 1e6 / best_of(5, lambda: network(tiles).sum().item())
