"""Every feature by every way in, and imagery in every form."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

import landtrace
from benchmarks import scenes
from benchmarks.formats import forms
from benchmarks.measure import LANDTRACE, Bench, SkippedError, best_of, report, run
from benchmarks.qgis_process import fresh_qgis
from landtrace.inference import executors
from landtrace.models.open import read_card
from landtrace.options import TrainOptions
from landtrace.runtime.batching import Runtime
from landtrace.runtime.device import Device
from landtrace_training.data.classes import choose_classes
from landtrace_training.data.reader import Reader
from landtrace_training.data.sources import find_images

CLASSES = "1=building,2=water"
SMALL = (1024, 1024)


@dataclass(frozen=True)
class Job:
    """A verb's `inputs` by their names in QGIS, where it is the `algorithm`, if it has one."""

    label: str
    verb: str
    algorithm: str | None
    inputs: dict[str, Path | str]
    output: str | None = None
    classes: str | None = None


def wide(bench: Bench) -> None:
    """Imagery in many forms; then each verb as a command, in a warm Python and in qgis_process."""
    shape = scenes.square(bench.megapixels or 100)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        inputs(bench, shape, Path(folder))
        verbs(bench, shape, Path(folder))


def inputs(bench: Bench, shape: tuple[int, int], folder: Path) -> None:
    """Seconds, and seconds of CPU, with a network that costs nothing."""
    labels = scenes.classes(bench, shape)
    _map_freely(scenes.photo(bench, SMALL), folder)
    for name, path in forms(bench, shape):
        report(
            f"{math.prod(shape) / 1e6:.0f} Mpx, {name}",
            f"segment {_timed(partial(_map_freely, path, folder))}",
            f"reading for train {_timed(partial(_read_to_train, path, labels, folder))}",
        )


def verbs(bench: Bench, shape: tuple[int, int], folder: Path) -> None:
    """Seconds, with the MSNet starter."""
    with ExitStack() as stack:
        qgis = None
        with suppress(SkippedError):
            qgis = stack.enter_context(fresh_qgis(bench))
        for job in _jobs(bench, shape, folder):
            outputs = [folder / job.output] if job.output else []
            named = {"classes": job.classes} if job.classes else {}
            given = list(job.inputs.values())
            flags = [*(f"--output={o}" for o in outputs), *(f"--{k}={v}" for k, v in named.items())]
            call = partial(getattr(landtrace, job.verb), *given, *outputs, **named)
            times = {"Python": min(_afresh(call, outputs) for _ in range(2))}
            times["command"] = _afresh(partial(run, *LANDTRACE, job.verb, *given, *flags), outputs)
            if qgis and job.algorithm:
                parameters = job.inputs | {k.upper(): v for k, v in named.items()}
                parameters["OUTPUT"] = folder / (job.output or "report.html")
                call = partial(qgis.run, job.algorithm, None, **parameters)
                times["qgis_process"] = _afresh(call, outputs)
            report(job.label, *(f"{way} {seconds:.2f} s" for way, seconds in times.items()))


def _jobs(bench: Bench, large: tuple[int, int], folder: Path) -> Iterator[Job]:
    for shape in (SMALL, (4096, 4096)):
        label = f"segment, {math.prod(shape) / 1e6:.0f} Mpx"
        yield Job(label, "segment", "msnet", {"INPUT": scenes.photo(bench, shape)}, "map.tif")
    for shape in ((2048, 2048), large):
        size, raster = f"{math.prod(shape) / 1e6:.0f} Mpx", scenes.classes(bench, shape)
        polygons = folder / "polygons.gpkg"
        given: dict[str, Path | str] = {"INPUT": raster}
        yield Job(f"vectorise, {size}", "vectorise", "vectorise", given, polygons.name, CLASSES)
        for kind, reference in (("a raster", raster), ("polygons", polygons)):
            given = {"PREDICTION": raster, "REFERENCE": reference}
            yield Job(f"assess, {size} against {kind}", "assess", "assess", given, None, CLASSES)
    for count in (1000, 100_000) if bench.data else ():
        found, register = scenes.registers(bench, count)
        given = {"FOUND": found, "REGISTER": register}
        yield Job(f"compare, {count:,} buildings", "compare", "compare", given, "changes.gpkg")
    for model in ("msnet", "mfpinet"):
        yield Job(f"export, {model}", "export", None, {"MODEL": model}, "model.onnx")


def _afresh(function: Callable[[], object], outputs: list[Path]) -> float:
    for output in outputs:
        output.unlink(missing_ok=True)
    return best_of(1, function)


def _timed(function: Callable[[], object]) -> str:
    started = time.process_time()
    return f"{best_of(1, function):5.2f} s ({time.process_time() - started:5.2f})"


def _map_freely(imagery: Path, folder: Path) -> None:
    def background(batch: Tensor) -> Tensor:
        certain = torch.eye(4, device=batch.device)[0, :, None, None]
        return certain.expand(len(batch), -1, *batch.shape[2:])

    def runtime(model: Path, device: Device) -> Runtime:
        return Runtime(read_card(model), background, device)

    with mock.patch.object(executors, "runtime_for", runtime):
        landtrace.segment(imagery, folder / "free.tif", model="msnet")


def _read_to_train(imagery: Path, labels: Path, folder: Path) -> None:
    card = read_card("msnet")
    images = find_images([imagery], [labels], TrainOptions(classes=CLASSES), None)  # type: ignore[arg-type]
    classes = choose_classes([image.labels for image in images if image.labels], card.classes, ())
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        reader = Reader(card, card.pixel_size, classes, Path(scratch))
        for image in images:
            reader.scenes(image, None)
