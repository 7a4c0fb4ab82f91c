"""The full-size networks on a GPU: alone, on a gigapixel, and beside geoai."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

import landtrace
from benchmarks import peers, scenes
from benchmarks.environments import environment_with
from benchmarks.mapping import agreement, fast_rate, plain_rate
from benchmarks.measure import LANDTRACE, Bench, SkippedError, report, run
from landtrace.inference.plan import default_overlap
from landtrace.models.file import load_model
from landtrace.options import DeviceOptions
from landtrace.runtime.device import choose_devices
from landtrace.runtime.loading import release_runtimes, runtime_for
from tasks import ROOT

ARCHITECTURES = ("msnet-full", "mfpinet-b")
BRIEF = ["model.pretrained=false", "model.pixel_size=0.5", "validation.times=1"]
MEGAPIXELS = 100


def full_size(bench: Bench) -> None:
    """From file to raster and polygons. Agreement is with float32, without TensorFloat-32."""
    if not torch.cuda.is_available():
        raise SkippedError("needs a CUDA GPU")
    for arch in ARCHITECTURES:
        _measure(bench, arch, briefly_trained(bench, arch))
        release_runtimes()


def briefly_trained(bench: Bench, arch: str) -> Path:
    """Random weights would give meaningless polygons."""
    path = bench.folder / f"{arch}.safetensors"
    if not path.exists():
        options: dict[str, Any] = {"arch": arch, "steps": 700, "classes": "1=building,2=water"}
        landtrace.train(bench.real("train"), path, changes=BRIEF, **options)
    return path


def _measure(bench: Bench, arch: str, model: Path) -> None:
    town, land = (
        scenes.photo(bench, scenes.square(size)) for size in (MEGAPIXELS, bench.megapixels or 1000)
    )
    output, exact, polygons = (bench.folder / name for name in ("map.tif", "fp32.tif", "map.gpkg"))
    mapped = partial(landtrace.segment, output=output, vectors=polygons, model=model)
    (device,), tile = choose_devices(DeviceOptions()), landtrace.info(model).tile_size
    plain = plain_rate(load_model(model).network.to(device.where), tile, 8)
    report(f"{arch} alone, plain float32", f"{plain:.1f} Mpx/s")
    with _without_tf32():
        landtrace.segment(town, exact, model=model, precision="fp32", compile="never")
    release_runtimes()
    cold = run(*LANDTRACE, "segment", town, "-o", output, "--vectors", polygons, "--model", model)
    report(f"{MEGAPIXELS} Mpx, a cold command", cold)
    peer = _geoai(bench, model, town, default_overlap(landtrace.info(model), tile), exact)
    for compiling in ("never", "always"):
        first, warm = (mapped(town, compile=compiling).seconds for _ in range(2))
        report(
            f"{MEGAPIXELS} Mpx, --compile {compiling}",
            f"first {first:.2f} s, warm {warm:.2f} s",
            f"{peer / warm:.1f} times geoai" if peer else "",
            f"agrees on {agreement(output, exact):.3%}",
        )
        fast = fast_rate(runtime_for(model, device), tile)
        report("  the network alone", f"{fast:.1f} Mpx/s", f"{fast / plain:.2f} times plain")
        polygons.unlink()
        whole = mapped(land, compile=compiling)
        megapixels = whole.width * whole.height / 1e6
        report(
            f"  {megapixels:,.0f} Mpx, warm",
            f"{whole.seconds:.2f} s, {megapixels / whole.seconds:.0f} Mpx/s",
            f"{sum(layer.features for layer in whole.layers):,} polygons",
            f"{whole.assembly_seconds:.2f} s after the last block",
        )
        polygons.unlink()


def _geoai(bench: Bench, model: Path, scene: Path, overlap: int, exact: Path) -> float | None:
    """Its seconds, without its imports and the loading of the model."""
    python, output = environment_with(bench, "geoai-py"), bench.folder / "geoai.tif"
    if python is None:
        return None
    command = (python, peers.__file__, "geoai", model, scene, output, overlap)
    whole = run(*command, env={"PYTHONPATH": os.fspath(ROOT / "engine")})
    seconds = float(whole.output.split()[-1])
    agreed = f"agrees on {agreement(output, exact):.3%}"
    report(f"{MEGAPIXELS} Mpx, geoai", f"warm {seconds:.2f} s", f"cold {whole}", agreed)
    return seconds


@contextmanager
def _without_tf32() -> Iterator[None]:
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = True
