"""From file to raster and polygons, beside the peers, on the same weights and scene."""

import sys
from pathlib import Path

import rasterio
import torch

import landtrace
from benchmarks import peers, scenes
from benchmarks.environments import environment_with
from benchmarks.measure import LANDTRACE, Bench, best_of, report, run
from landtrace.inference.plan import default_overlap
from landtrace.models.card import STARTERS, model_path
from landtrace.models.file import load_model
from landtrace.networks import Network
from landtrace.options import DeviceOptions
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import choose_devices
from landtrace.runtime.loading import runtime_for
from landtrace.runtime.orientation import Orientation
from tasks import ROOT


def end_to_end(bench: Bench) -> None:
    """Whole commands with the MSNet starter; agreement is with Landtrace in float32."""
    scene = scenes.photo(bench, scenes.square(bench.megapixels or 50))
    maps = {name: bench.folder / f"{name}.tif" for name in ("fp32", "fast", "onnx", "geoai")}
    exported = landtrace.export("msnet", bench.folder / "msnet.onnx").output
    outputs = ("--vectors", bench.folder / "polygons.gpkg", "-o")
    segment = (*LANDTRACE, "segment", scene, "--model", "msnet", *outputs)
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
        overlap = default_overlap(landtrace.info("msnet"), peers.TILE)
        command = (python, peers.__file__, "geoai", "msnet", scene, maps["geoai"], overlap)
        commands["geoai"] = ("geoai at the same overlap, with polygons", command)
    for name, (label, arguments) in commands.items():
        measured = run(*arguments, env={"PYTHONPATH": str(ROOT / "engine")})
        report(label, measured, f"agrees on {agreement(maps[name], maps['fp32']):.3%}")


def agreement(one: Path, other: Path) -> float:
    """The share of two class rasters' pixels that are equal."""
    with rasterio.open(one) as first, rasterio.open(other) as second:
        return float((first.read(1) == second.read(1)).mean())


def networks(bench: Bench) -> None:
    """The starters alone, in tile Mpx/s: a plain batched float32 pass, and the fast path."""
    (device,) = choose_devices(DeviceOptions())
    for name in STARTERS:
        model = load_model(name)
        tile, batch = model.card.tile_size, 8 if device.where.type == "cuda" else 2
        plain = plain_rate(model.network.to(device.where), tile, batch)
        fast = fast_rate(runtime_for(model_path(name), device), tile)
        rates = f"plain {plain:.2f}", f"fast {fast:.2f}", f"{fast / plain:.1f} times"
        report(f"{name} on {device}", *rates)


@torch.inference_mode()
def plain_rate(network: Network, tile: int, batch: int) -> float:
    """Mpx/s of a network as it was trained, at torch's defaults."""
    tiles = torch.randn(batch, 3, tile, tile, device=network.head.weight.device)
    return batch * tile**2 / 1e6 / best_of(5, lambda: network(tiles).sum().item())


@torch.inference_mode()
def fast_rate(runtime: Runtime, tile: int) -> float:
    """Mpx/s from bytes on the device to probabilities."""
    where = runtime.device.where
    pixels = torch.randint(256, (3, tile, tile), dtype=torch.uint8, device=where)
    tiles = [(pixels, None)] * (160 if where.type == "cuda" else 8)
    seconds = best_of(3, lambda: list(runtime.predict(tiles, [Orientation()]))[-1].sum().item())
    return len(tiles) * tile**2 / 1e6 / seconds
