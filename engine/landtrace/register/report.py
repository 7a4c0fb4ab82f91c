"""The report of a comparison: counts, and pictures of the leading changes before and after."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.vrt import WarpedVRT

from landtrace.accuracy.report import picture, write_report
from landtrace.errors import InputError
from landtrace.raster.grid import Grid
from landtrace.raster.source import Source
from landtrace.register.changes import STATUSES, Changes
from landtrace.register.ranking import Ranking
from landtrace.vector.io.read import Polygons

LEADING = 12
"""So many changes of each status are shown."""
SIDE = 260
LEAST_METRES = 45
COLOURS = {"On record": "#00e5ff", "Proposed": "#ffe600", "Other buildings on record": "#ffffff"}
PLAIN_GREY = 96
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


def write_change_report(
    path: Path,
    changes: Changes,
    ranking: Ranking,
    register: Polygons,
    ids: list[Any],
    imagery: str | Path | None,
    facts: Mapping[str, str],
) -> None:
    """`register` is in ground metres, and lies where the photo shows it."""
    tree = shapely.STRtree(register.geometries)
    order = ranking.order
    leading: dict[str, list[dict[str, Any]]] = {}
    photographed = []
    with Source(imagery) if imagery else nullcontext() as source:
        for status in ("new", "missing", "changed"):
            for row in order[ranking.status[order] == status][:LEADING]:
                own = changes.register[row]
                old = register.geometries[own] if own >= 0 else shapely.Polygon()
                proposed = changes.proposed[row]
                grid, ground = _frame(shapely.union(old, proposed), register.crs)
                photo = _photo(source, grid) if source else None
                photographed.append(photo is not None)
                others = register.geometries[np.setdiff1d(tree.query(ground), [own])]
                leading.setdefault(status, []).append(
                    {
                        "score": ranking.score[row],
                        "reason": ranking.reason[row],
                        "id": ids[own] if own >= 0 else None,
                        "before": _drawn(photo, grid, others, old, COLOURS["On record"]),
                        "after": _drawn(photo, grid, others, proposed, COLOURS["Proposed"]),
                    }
                )
    if imagery and photographed and not any(photographed):
        raise InputError(
            f"--imagery {imagery} shows none of the changes. Give the photo that was mapped, and"
            " check its CRS."
        )
    totals = {
        status: {
            "count": int(np.count_nonzero(rows := ranking.status == status)),
            "likely": int(np.count_nonzero(ranking.score[rows] >= 0.5)),
            "gained": round(ranking.gained[rows].sum()),
            "lost": round(ranking.lost[rows].sum()),
        }
        for status in STATUSES
    }
    write_report(
        path,
        "changes.html",
        "landtrace.register",
        title="Changes against the register",
        facts=facts,
        totals=totals,
        leading=leading,
        status_colours=STATUSES,
        colours=COLOURS,
    )


def _frame(shape: shapely.Geometry, crs: str | None) -> tuple[Grid, shapely.Geometry]:
    """A square picture's grid round a shape, and the ground that it shows."""
    west, south, east, north = shape.bounds
    half = max(LEAST_METRES, 1.4 * (east - west), 1.4 * (north - south)) / 2
    x = (west + east) / 2
    y = (south + north) / 2
    size = 2 * half / SIDE
    transform = Affine(size, 0, x - half, 0, -size, y + half)
    grid = Grid(SIDE, SIDE, transform, CRS.from_user_input(crs) if crs else None)
    return grid, shapely.box(x - half, y - half, x + half, y + half)


def _photo(source: Source, grid: Grid) -> NDArray[np.uint8] | None:
    """The photo on a grid as RGB (H, W, 3), or None if it has nothing there."""
    dataset = source.dataset
    kinds = list(dataset.colorinterp)
    bands = [1, 2, 3] if dataset.count >= 3 else [1, 1, 1]
    if set(_RGB) <= set(kinds):
        bands = [kinds.index(kind) + 1 for kind in _RGB]
    crs = grid.crs or dataset.crs or CRS.from_epsg(3857)  # any will do if neither has one
    place = {"crs": crs, "transform": grid.transform, "width": SIDE, "height": SIDE}
    with WarpedVRT(
        dataset, src_crs=dataset.crs or crs, resampling=Resampling.cubic, **place
    ) as warped:
        pixels = np.nan_to_num(warped.read(bands, masked=True).filled(0)).transpose(1, 2, 0)
    if not pixels.any():
        return None
    if pixels.dtype != np.uint8:
        pixels = np.interp(pixels, np.percentile(pixels[pixels != 0], (1, 99)), (0, 255))
    photo: NDArray[np.uint8] = np.ascontiguousarray(pixels, np.uint8)
    return photo


def _drawn(
    photo: NDArray[np.uint8] | None,
    grid: Grid,
    others: NDArray[Any],
    shape: shapely.Geometry,
    colour: str,
) -> str:
    plain = np.full((SIDE, SIDE, 3), PLAIN_GREY, np.uint8)
    image = Image.fromarray(plain if photo is None else photo)
    pen = ImageDraw.Draw(image)
    for shapes, ink, width in ((others, "#ffffff", 1), (shape, colour, 2)):
        for ring in shapely.get_rings(shapely.get_parts(shapes)):
            pen.line(grid.to_pixels(shapely.get_coordinates(ring)).ravel().tolist(), ink, width)
    return picture(np.asarray(image))
