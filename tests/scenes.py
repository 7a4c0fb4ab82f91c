"""Rasters, vectors and models for tests, all made by code."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pyogrio
import rasterio
import shapely
from onnx import TensorProto, helper, numpy_helper

from landtrace.synthetic import CRS, TRANSFORM

COMMAND = [sys.executable, "-m", "landtrace"]
COLOURS = np.array([(70, 150, 70), (190, 70, 60), (50, 70, 170)], np.uint8)


def painted(classes):
    """The image that the colour model maps to `classes`."""
    return np.ascontiguousarray(COLOURS[classes].transpose(2, 0, 1))


def blobs(shape, seed=0, size=24):
    """Square patches of random classes."""
    cells = np.random.default_rng(seed).choice(
        3, [-(-s // size) for s in shape], p=[0.6, 0.25, 0.15]
    )
    return cells.repeat(size, 0).repeat(size, 1)[: shape[0], : shape[1]].astype(np.uint8)


def write(path, values, transform=TRANSFORM, crs=CRS, *, colours=None, mask=None, **profile):
    values = values[None] if values.ndim == 2 else values
    count, height, width = values.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    profile = {
        "driver": "GTiff",
        "dtype": values.dtype,
        "transform": transform,
        "crs": crs,
    } | profile
    with rasterio.open(path, "w", count=count, height=height, width=width, **profile) as raster:
        if colours:
            raster.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours]
        raster.write(values)
        if mask is not None:
            raster.write_mask(mask)
    return path


def read(path, band=1):
    with rasterio.open(path) as raster:
        return raster.read(band)


def on_map(shape, transform=TRANSFORM):
    """A shape in pixel coordinates, in the map's."""
    return shapely.transform(shape, lambda xy: np.stack(transform * xy.T, axis=1))


def write_polygons(path, shapes, crs=CRS, layer=None, **columns):
    pyogrio.raw.write(
        path,
        shapely.to_wkb(np.array(shapes, object)),
        [
            np.array(values, object if isinstance(values[0], str) else None)
            for values in columns.values()
        ],
        list(columns),
        layer=layer,
        geometry_type="Unknown" if Path(path).suffix == ".gpkg" else "Polygon",
        crs=crs,
    )
    return path


def features(path, layer=None):
    """A layer's geometries and its columns by name."""
    meta, _, wkb, values = pyogrio.raw.read(path, layer)
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], values, strict=True))


def iou(one, other, value):
    return ((one == value) & (other == value)).sum() / ((one == value) | (other == value)).sum()


def colour_model(
    path, *, weights=None, tail="Softmax", batch=1, tile=128, extra_output=False, **metadata
):
    """An ONNX model in Deepness's style that looks at each pixel alone."""
    weights = np.array(
        [[0, 20, 0], [20, 0, 0], [0, 0, 20]] if weights is None else weights, np.float32
    )
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["logits"]),
        helper.make_node(tail, ["logits"], ["y"], **({"axis": 1} if tail == "Softmax" else {})),
        helper.make_node("GlobalAveragePool", ["logits"], ["summary"]),
    ]

    def tensor(name, channels, side):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, channels, side, side])

    outputs = [tensor("summary", len(weights), 1)] * extra_output + [
        tensor("y", len(weights), tile)
    ]
    kernel = numpy_helper.from_array(weights[..., None, None], "w")
    graph = helper.make_graph(
        nodes, "colours", [tensor("x", weights.shape[1], tile)], outputs, [kernel]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    names = {0: "background", 1: "building", 2: "water"}
    metadata = {"model_type": "Segmentor", "class_names": names, "resolution": 50} | metadata
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def landtrace_cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def wait_until(condition, seconds=180):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())
