"""The peers' loops, each run as a process of its own: `python peers.py NAME ARGUMENT...`.

Each imports what it needs, so that it pays for nothing of Landtrace's.
"""

import ast
import importlib
import logging
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

GEOAI_FUNCTIONS = ("semantic_inference_on_geotiff", "_pad_window", "raster_to_vector")
GEOAI_IMPORTS = """
import math, os, time
from typing import *
import geopandas as gpd, numpy as np, rasterio, torch
from rasterio import features
from rasterio.windows import Window
from shapely.geometry import Polygon, shape
from tqdm import tqdm
"""


def onnx_loop(model: str, source: str, target: str) -> None:
    """ONNX Runtime at Deepness's settings: float32, batch 1, 15% overlap, argmax a tile."""
    import onnxruntime
    import rasterio

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    tile = session.get_inputs()[0].shape[-1]
    margin = round(0.15 * tile / 2)
    with rasterio.open(source) as scene:
        profile = scene.profile | {"count": 1, "compress": "deflate", "photometric": "minisblack"}
        pixels = np.pad(scene.read(), ((0, 0), (margin, tile), (margin, tile)))
    height, width, stride = profile["height"], profile["width"], tile - 2 * margin
    classes = np.zeros((height + tile, width + tile), np.uint8)
    for top in range(0, height, stride):
        for left in range(0, width, stride):
            batch = pixels[None, :, top : top + tile, left : left + tile].astype(np.float32) / 255
            scores = session.run(None, {"pixels": batch})[0][0, :, margin:-margin, margin:-margin]
            classes[top : top + stride, left : left + stride] = scores.argmax(0)
    with rasterio.open(target, "w", **profile) as output:
        output.write(classes[:height, :width], 1)


def geoai_loop(model: str, source: str, target: str, packages: str) -> None:
    """geoai-py's windowed inference and its polygons, on the same network in float32.

    Prints the seconds of the two calls.
    """
    import torch

    from landtrace.inference.plan import default_overlap
    from landtrace.jobs.export import Standalone
    from landtrace.models.file import load_model

    geoai = _geoai_functions(Path(packages, "geoai"))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loaded = load_model(model)
    tile = loaded.card.tile_size
    network = Standalone(loaded, softmax=False).to(device)
    if device.type == "cuda":
        with torch.no_grad():
            network(torch.zeros(4, 3, tile, tile, device=device)).sum().item()  # warms it
    started = time.perf_counter()
    geoai["semantic_inference_on_geotiff"](
        network,
        source,
        target,
        window_size=tile,
        overlap=default_overlap(loaded.card, tile),
        batch_size=4,
        num_classes=3,
        device=device,
        quiet=True,
    )
    geoai["raster_to_vector"](target, f"{target}.gpkg", output_format="gpkg")
    print(time.perf_counter() - started)


def _geoai_functions(package: Path) -> dict[str, Any]:
    """geoai-py's own functions, from its source. Importing it would need some 280 packages."""
    module = ast.parse(GEOAI_IMPORTS)
    for path in (package / "train.py", *sorted(package.glob("utils/*.py"))):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef) and node.name in GEOAI_FUNCTIONS:
                module.body.append(node)
    names: dict[str, Any] = {"logger": logging.getLogger("geoai")}
    exec(compile(module, package, "exec"), names)
    return names


def regulariser(path: str) -> None:
    """buildingregulariser at its defaults on one core, in place. Prints its seconds."""
    peer, geopandas = map(importlib.import_module, ("buildingregulariser", "geopandas"))
    traced, started = geopandas.read_file(path), time.perf_counter()
    regular = peer.regularize_geodataframe(traced, num_cores=1)
    seconds = time.perf_counter() - started
    regular.to_file(path)
    print(seconds)


if __name__ == "__main__":
    loops: dict[str, Any] = {"onnx": onnx_loop, "geoai": geoai_loop, "regulariser": regulariser}
    loops[sys.argv[1]](*sys.argv[2:])
