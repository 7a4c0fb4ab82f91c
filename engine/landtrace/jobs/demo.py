"""`demo`: map a synthetic town and draw a preview."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rasterio
import shapely
from PIL import Image, ImageDraw, PngImagePlugin

from landtrace.core.ownership import DRAWN
from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.jobs.demo_register import write_register
from landtrace.jobs.segment import Segmentation, segment
from landtrace.jobs.vectorise import vectorise
from landtrace.jobs.verb import verb
from landtrace.options import OutputOptions
from landtrace.raster.source import Source
from landtrace.synthetic import BUILDING, WATER, write_town
from landtrace.vector.io.layers import VectorOutput, WrittenLayer
from landtrace.vector.io.read import read_polygons

CAPTION = f"Synthetic town, {DRAWN}: not real imagery"


@dataclass(frozen=True)
class Demo:
    """What `demo` wrote. `outlines` are the `truth` as polygons; the `register` is out of date."""

    image: Path
    truth: Path
    preview: Path
    map: Segmentation
    outlines: WrittenLayer
    register: WrittenLayer

    def summary(self) -> str:
        return (
            f"{self.image}: a synthetic town\n"
            f"{self.outlines.path}: its true outlines\n"
            f"{self.register.path}: its out-of-date building register\n"
            f"{self.preview}: a preview\n"
            f"{self.map.summary()}"
        )


@verb(OutputOptions)
def demo(
    folder: str | Path = "landtrace-demo",
    *,
    model: str | Path = "msnet",
    progress: Progress = silent,
    **options: Any,
) -> Demo:
    """Draw a synthetic town, map it, and draw a preview of the polygons.

    Args:
        folder: Where to leave the photo, its truth, a building register, the map and the preview.
        model: A starter's name, or a `.safetensors` or `.onnx` file.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The files that were written, and the result of `segment`.

    Raises:
        InputError: The model cannot be used, or a file in the folder is your own work.

    Example:
        >>> import landtrace
        >>> landtrace.demo("town").preview.name
        'preview.png'
    """
    overwrite = OutputOptions(**options).overwrite
    folder = Path(folder)
    image = folder / "synthetic_town.tif"
    truth = folder / "synthetic_truth.tif"
    preview = folder / "preview.png"
    with Staging(overwrite=overwrite) as last:
        preview_draft = last.draft(preview)
        with Staging(overwrite=overwrite) as first:
            drafts = [first.draft(path, [f"{path.name}.aux.xml"]) for path in (image, truth)]
            write_town(drafts[0], drafts[1])
            with rasterio.open(drafts[1], "r+") as classes:
                classes.update_tags(TIFFTAG_IMAGEDESCRIPTION=f"The truth of a town {DRAWN}")
        outlines, register = _write_records(image, truth, overwrite)
        result = segment(
            image,
            folder / "classes.tif",
            vectors=folder / "polygons.gpkg",
            model=model,
            progress=progress,
            overwrite=overwrite,
        )
        text = PngImagePlugin.PngInfo()
        text.add_text("Description", CAPTION)
        _preview(image, result).save(preview_draft, pnginfo=text)
    return Demo(image, truth, preview, result, outlines, register)


def _write_records(image: Path, truth: Path, overwrite: bool) -> tuple[WrittenLayer, WrittenLayer]:
    """The truth as polygons, and a register that differs from it."""
    (outlines,) = vectorise(
        truth,
        [VectorOutput(truth.with_suffix(".gpkg"), "truth")],
        imagery=image,
        classes={BUILDING: "building", WATER: "water"},
        overwrite=overwrite,
    ).layers
    polygons = read_polygons(outlines.path)
    buildings = polygons.geometries[polygons.columns["class"] == "building"]
    with Source(truth) as source:
        grid = source.grid()
    path = truth.with_name("synthetic_register.gpkg")
    return outlines, write_register(path, buildings, grid, overwrite)


def _preview(image: Path, result: Segmentation) -> Image.Image:
    """The photo with the polygons' outlines."""
    with Source(image) as source:
        grid = source.grid()
        picture = Image.fromarray(source.read([1, 2, 3], grid.box).transpose(1, 2, 0))
    pen = ImageDraw.Draw(picture)
    for layer in result.layers:
        polygons = read_polygons(f"{layer.path}:{layer.layer}").geometries
        colour = tuple(min(255, round(1.4 * value) + 40) for value in layer.classes[0].rgb)
        for ring in shapely.get_rings(shapely.transform(polygons, grid.to_pixels)):
            pen.line(list(ring.coords), colour, width=2, joint="curve")
    pen.text((12, 12), CAPTION, "white", font_size=24, stroke_width=3, stroke_fill="black")
    return picture
