"""`demo`: map a synthetic town and draw a preview."""

from dataclasses import dataclass
from pathlib import Path

import shapely
from PIL import Image, ImageDraw

from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.jobs.segment import Segmentation, segment
from landtrace.raster.source import Source
from landtrace.synthetic import write_town
from landtrace.vector.io.read import read_polygons

CAPTION = "Synthetic town, drawn by Landtrace: not real imagery"


@dataclass(frozen=True)
class Demo:
    """What `demo` wrote."""

    image: Path
    truth: Path
    preview: Path
    map: Segmentation

    def summary(self) -> str:
        return f"{self.image}: a synthetic town\n{self.preview}: a preview\n{self.map.summary()}"


def demo(
    folder: str | Path = "landtrace-demo",
    *,
    model: str | Path = "msnet",
    progress: Progress = silent,
) -> Demo:
    """Leave the synthetic scene, its truth, the class raster, polygons and a preview in
    `folder`.
    """
    folder = Path(folder)
    image, truth = folder / "synthetic_town.tif", folder / "synthetic_truth.tif"
    with Staging() as staging:
        write_town(staging.draft(image, [f"{image.name}.aux.xml"]), staging.draft(truth))
    result = segment(
        image,
        folder / "classes.tif",
        vectors=folder / "polygons.gpkg",
        model=model,
        progress=progress,
    )
    with Staging() as staging:
        _preview(image, result).save(staging.draft(folder / "preview.png"))
    return Demo(image, truth, folder / "preview.png", result)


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
