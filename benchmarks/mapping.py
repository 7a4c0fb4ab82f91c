"""From file to raster and polygons, beside the peers, on the same weights and scene."""

import sys
from pathlib import Path

import rasterio
import torch

import landtrace
from benchmarks import peers, scenes
from benchmarks.environments import peer_packages
from benchmarks.measure import LANDTRACE, Bench, best_of, report, run
from landtrace.models.card import model_path
from landtrace.models.file import load_model
from landtrace.networks import Network
from landtrace.options import DeviceOptions
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import choose_devices
from landtrace.runtime.loading import runtime_for
from landtrace.runtime.orientation import Orientation


def end_to_end(bench: Bench) -> None:
    """Whole commands with each starter. The peers' maps are compared with Landtrace's."""
    geoai = peer_packages(bench, "geoai")
    peer = (sys.executable, peers.__file__)
    ours, theirs = bench.folder / "map.tif", bench.folder / "peer.tif"
    outputs = ("-o", ours, "--vectors", bench.folder / "polygons.gpkg", "--overwrite")
    for model in bench.models:
        scene = scenes.photo(bench, scenes.square(bench.megapixels or 50))
        whole = run(*LANDTRACE, "segment", scene, "--model", model, *outputs)
        report(f"{model}: Landtrace, to raster and polygons", whole)
        exported = landtrace.export(model, bench.folder / "model.onnx").output
        rivals: dict[str, tuple[str | Path, ...]] = {
            "an ONNX Runtime loop, raster only": (*peer, "onnx", exported, scene, theirs)
        }
        if geoai and model == "msnet":
            rivals["geoai, to raster and polygons"] = (*peer, "geoai", model, scene, theirs, geoai)
        for label, command in rivals.items():
            rival = run(*command, env={"PYTHONPATH": str(geoai or "")})
            ratio = f"{rival.seconds / whole.seconds:.2f} times as long"
            report(f"  {label}", rival, ratio, f"agrees on {agreement(theirs, ours):.3%}")


def agreement(one: Path, other: Path) -> float:
    """The share of two class rasters' pixels that are equal."""
    with rasterio.open(one) as first, rasterio.open(other) as second:
        return float((first.read(1) == second.read(1)).mean())


def networks(bench: Bench) -> None:
    """The starters alone, in tile Mpx/s: a plain batched float32 pass, and the fast path."""
    (device,) = choose_devices(DeviceOptions())
    for name in bench.models:
        model = load_model(name)
        tile = model.card.tile_size
        plain = plain_rate(model.network.to(device.where), tile)
        fast = fast_rate(runtime_for(model_path(name), device), tile)
        rates = f"plain {plain:.2f}", f"fast {fast:.2f}", f"{fast / plain:.1f} times"
        report(f"{name} on {device}", *rates)


@torch.inference_mode()
def plain_rate(network: Network, tile: int) -> float:
    """Mpx/s of a network as it was trained, at torch's defaults."""
    batch = 8 if network.head.weight.is_cuda else 2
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
