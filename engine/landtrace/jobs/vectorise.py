"""`vectorise`: polygons from any class raster."""

import logging
import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.core.threads import helpers, read_ahead, wait_for
from landtrace.errors import InputError
from landtrace.jobs.verb import verb
from landtrace.legend import BACKGROUND, NODATA, LandClass, legend
from landtrace.options import VectoriseOptions
from landtrace.raster.backdrop import Backdrop
from landtrace.raster.classes import MAX_CLASSES, ClassRaster
from landtrace.raster.classmap import MODEL_PIXEL_SIZE, origin_of
from landtrace.raster.grid import Box
from landtrace.raster.source import Source, gdal_settings
from landtrace.vector.io.area import endangered_files
from landtrace.vector.io.layers import Destination, WrittenLayer, plan_outputs
from landtrace.vector.io.parcels import read_parcels
from landtrace.vector.polygonise.block import TracedBlock
from landtrace.vector.regularise.evidence import Evidence
from landtrace.vector.vectoriser import Vectoriser

log = logging.getLogger(__name__)

BLOCK_PIXELS = 2**22
STRIP_HEIGHT = 256


@dataclass(frozen=True)
class Vectorisation:
    """What `vectorise` wrote."""

    layers: list[WrittenLayer]
    seconds: float

    def summary(self) -> str:
        return "\n".join([*map(str, self.layers), f"Done in {self.seconds:.1f} s."])


@verb(VectoriseOptions)
def vectorise(
    raster: str | Path,
    output: Destination,
    *,
    imagery: str | Path | None = None,
    split_by: str | Path | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Vectorisation:
    """Turn a class raster's regions into polygons.

    Args:
        raster: Any raster with one band of whole numbers.
        output: The polygons to write: `.gpkg`, `.fgb`, `.geojson` or `.shp`.
        imagery: The photo, whose edges give each building its direction.
        split_by: Parcels as `FILE[:LAYER]`, along whose boundaries buildings are divided.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The layers that were written, with their numbers of features.

    Raises:
        InputError: The raster or an option cannot be used, or the output would replace your work.
        LandtraceError: The job failed, for instance on a full disk.

    Example:
        >>> import landtrace
        >>> truth = landtrace.demo("town").truth
        >>> result = landtrace.vectorise(truth, "houses.gpkg", classes={1: "building"})
        >>> result.layers[0].features > 100
        True
    """
    started = time.monotonic()
    settings = VectoriseOptions(**options)
    with gdal_settings(), Source(raster) as source, ExitStack() as stack:
        classmap = ClassRaster(source, settings.classes)
        grid = source.grid(settings.crs, settings.pixel_size)
        layers = plan_outputs(output, _classes(classmap, settings))
        if math.isnan(grid.ground_size[0]):
            log.warning(
                "The raster has no usable CRS, so areas are unknown and nothing is dropped."
            )
        inputs = [*source.files(), *endangered_files(split_by, [out.layer for out in layers])]
        evidence = Evidence()
        if imagery:
            photo = stack.enter_context(Source(imagery))
            inputs += photo.files()
            evidence = Evidence(photo=Backdrop(photo, grid).read)
        staging = stack.enter_context(Staging(inputs, settings.overwrite))
        blocks = source.scan(BLOCK_PIXELS, STRIP_HEIGHT)
        model_pixel_size = float(source.dataset.tags().get(MODEL_PIXEL_SIZE) or 0)
        parcels = read_parcels(split_by, grid)
        with Vectoriser(
            layers, grid, blocks, settings, staging, model_pixel_size, evidence, parcels
        ) as vectoriser:
            codes = {entry.id: code for code, entry in enumerate(vectoriser.classes, 1)}
            as_stored = source.dataset.dtypes[0] == "uint8" and not classmap.masked
            codebook = np.arange(256, dtype=np.uint8)
            if as_stored:  # the tracer translates bytes on its way
                codebook[:] = [
                    NODATA if v == classmap.nodata else codes.get(v, 0) for v in range(256)
                ]

            def trace(box: Box) -> tuple[Box, TracedBlock]:
                values = source.read([1], box)[0] if as_stored else classmap.coded(box, codes, 0)
                return box, TracedBlock.of(values, codebook, box)

            seen = np.zeros(256, bool)
            with read_ahead(trace, blocks, helpers()) as traced:
                for done, (box, tracing) in enumerate(traced, 1):
                    vectoriser.add(box, tracing)
                    seen[tracing.pieces.codes] = True
                    progress("Tracing", done / len(blocks))
            if settings.classes:
                absent = [value for value, code in codes.items() if not seen[code]]
                _check_absent(classmap, absent, settings.classes)
            origin = origin_of(source.dataset.tags())
            wait_for([partial(vectoriser.finish, origin)], "Writing", progress)
    return Vectorisation(vectoriser.written(), round(time.monotonic() - started, 3))


def _check_absent(raster: ClassRaster, absent: list[int], names: dict[int, str]) -> None:
    """A sheet may lack a class. But if it has values that were not named, the names are wrong."""
    if raster.classes:
        held = [entry.id for entry in raster.classes]
        absent = [value for value in absent if value not in held]
    elif absent:
        held = raster.values()
    if absent and (raster.classes or set(held) - {0, *names}):
        raise InputError(
            f"--classes names {absent[0]}={names[absent[0]]}, but {raster.source.name} holds only"
            f" {', '.join(map(str, held[:12]))}{', ...' if len(held) > 12 else ''}. Name the values"
            " that it has."
        )


def _classes(raster: ClassRaster, options: VectoriseOptions) -> list[LandClass]:
    """The classes that were asked for, else the raster's own, else every value but 0."""
    if options.classes is None:
        if raster.classes:
            return [entry for entry in raster.classes if entry.key != BACKGROUND]
        log.info("The raster names no classes: taking every value but 0. Name them with --classes.")
        return list(legend({value: f"class_{value}" for value in raster.values() if value}))
    if len(options.classes) > MAX_CLASSES:
        raise InputError(
            f"--classes names {len(options.classes)} classes; the limit is {MAX_CLASSES}."
        )
    if raster.nodata in options.classes:
        raise InputError(
            f"--classes names {raster.nodata:g}, which is the nodata value of {raster.source.name}."
        )
    colours = {entry.id: entry.colour for entry in raster.classes or ()}
    return [replace(c, colour=colours.get(c.id, c.colour)) for c in legend(options.classes)]
