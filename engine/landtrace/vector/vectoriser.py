"""From traced blocks to polygon files, in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from landtrace.core.staging import Staging
from landtrace.core.threads import helpers
from landtrace.legend import NODATA, LandClass
from landtrace.options import ShapeOptions
from landtrace.raster.grid import Box, Grid
from landtrace.style import polygon_style
from landtrace.vector.io.layers import VectorOutput, WrittenLayer
from landtrace.vector.io.spool import Spool
from landtrace.vector.io.write import Layer, VectorFile, wkb_column
from landtrace.vector.outlines import Geometries
from landtrace.vector.polygonise.block import TracedBlock
from landtrace.vector.polygonise.join import Joiner
from landtrace.vector.polygonise.trace import Bytes
from landtrace.vector.regularise.evidence import NO_EVIDENCE, Evidence
from landtrace.vector.regularise.features import Features, Shape
from landtrace.vector.regularise.regulariser import Regulariser

SCHEMA = pa.schema(
    {
        "class": pa.string(),
        "area_m2": pa.float64(),
        "confidence": pa.float64(),
        "shape": pa.string(),
        "geom": pa.large_binary(),
    }
)


class Vectoriser:
    """Takes each of `blocks` once. Code n stands for `classes[n - 1]`.

    `Regulariser` explains `model_pixel_size`, `evidence` and `parcels`.

    Features wait in a scratch file a class, since most formats are written fastest in one go.
    A class is written in the order of its regions' first pixels.
    """

    def __init__(
        self,
        outputs: dict[VectorOutput, list[LandClass]],
        grid: Grid,
        blocks: Sequence[Box],
        options: ShapeOptions,
        staging: Staging,
        model_pixel_size: float | None,
        evidence: Evidence = NO_EVIDENCE,
        parcels: Geometries | None = None,
    ) -> None:
        self._outputs = outputs
        self._grid = grid
        self._min_area = options.min_area
        self.classes = sorted(
            {c for chosen in outputs.values() for c in chosen}, key=lambda c: c.id
        )
        paths = dict.fromkeys(output.path.resolve() for output in outputs)
        self._files = {
            path: VectorFile(path, [o.layer for o in self._in(path)], grid.crs, staging)
            for path in paths
        }
        buildings = [code for code, c in enumerate(self.classes, 1) if c.is_a("building")]
        self._joiner = Joiner(blocks)
        self._open = ExitStack()
        self._regulariser = self._open.enter_context(
            closing(
                Regulariser(
                    grid, options, buildings, model_pixel_size, helpers(), evidence, parcels
                )
            )
        )
        self._coverage: list[shapely.Geometry] = []
        scratch = staging.scratch(next(iter(paths)))
        self._spools = {
            c: self._open.enter_context(closing(Spool(scratch / f"{c.id}.arrow", SCHEMA)))
            for c in self.classes
        }

    def codebook(self) -> Bytes:
        """The tracer's code for each value of Landtrace's own class rasters."""
        codebook = np.zeros(256, np.uint8)
        codebook[NODATA] = NODATA
        codebook[[c.id for c in self.classes]] = range(1, len(self.classes) + 1)
        return codebook

    def add_arrays(self, block: Box, arrays: dict[str, NDArray[Any]]) -> None:
        self.add(block, TracedBlock.from_arrays(arrays))

    def add(self, block: Box, tracing: TracedBlock) -> None:
        self._coverage.append(tracing.coverage)
        if drawn := self._regulariser.add(*self._joiner.add(block, tracing.pieces), self._joiner):
            features = Features.joined(drawn)
            for code in np.unique(features.codes).tolist():
                self._keep(self.classes[code - 1], features[features.codes == code])

    def finish(self, origin: dict[str, str] | None = None) -> None:
        """Draft the files; the staging publishes them. `origin` is recorded with each layer."""
        self._open.close()
        covered = shapely.transform(
            shapely.union_all(self._coverage).simplify(0), self._grid.to_map
        )
        styles = {o: polygon_style(chosen, "class") for o, chosen in self._outputs.items()}
        for path, file in self._files.items():
            layers = [
                Layer(o.layer, SCHEMA, partial(self._read, o), styles[o], origin=origin)
                for o in self._in(path)
            ]
            file.write(layers, covered, self._min_area)

    def written(self) -> list[WrittenLayer]:
        return [
            WrittenLayer(o.path, o.layer, chosen, sum(self._spools[c].count for c in chosen))
            for o, chosen in self._outputs.items()
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # they are still open only if the job has failed
            self._open.close()

    def _in(self, path: Path) -> list[VectorOutput]:
        return [output for output in self._outputs if output.path.resolve() == path]

    def _keep(self, entry: LandClass, features: Features) -> None:
        outlines = features.outlines
        count = len(features)
        areas = features.pixel_areas * outlines.measures()[0]
        columns = [
            pa.repeat(entry.name, count),
            pa.array(areas, mask=np.isnan(areas)),
            pa.array(features.confidence.round(3), mask=features.confidence == 0),
            pa.array([shape.name.lower() for shape in Shape]).take(features.shapes),
            wkb_column(replace(outlines, points=self._grid.to_map(outlines.points))),
        ]
        self._spools[entry].add(columns, features.keys)

    def _read(self, output: VectorOutput) -> Iterator[pa.RecordBatch]:
        for entry in self._outputs[output]:
            yield from self._spools[entry].sorted()
