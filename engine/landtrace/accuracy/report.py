"""Self-contained HTML reports. Every name in them is escaped, so it stays text."""

import base64
import datetime
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import landtrace
from landtrace.core.ownership import sealed
from landtrace.legend import BACKGROUND, NODATA

ERROR_COLOURS = {
    "Background in both": "#f4f2ec",
    "Same class in both": "#8d99a6",
    "Missed: only in the reference": "#0072b2",
    "Extra: only in the map": "#e69f00",
    "Another class": "#b8327f",
    "Not scored": "#ffffff",
}


def write_report(
    path: Path, template: str, package: str = "landtrace.accuracy", **values: Any
) -> None:
    """Fill a template from `package`'s templates folder, which may extend the engine's."""
    loaders = [jinja2.PackageLoader(name) for name in (package, "landtrace.accuracy")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["count"] = "{:,}".format
    page = environment.get_template(template).render(
        version=landtrace.__version__, today=datetime.date.today(), **values
    )
    path.write_bytes(sealed(page.encode()))


def picture(pixels: NDArray[np.uint8], colours: Sequence[str] | None = None) -> str:
    """A data URI of RGB pixels (H, W, 3), or of indices (H, W) into `colours`."""
    image = Image.fromarray(pixels)
    encoded = io.BytesIO()
    if colours:
        palette = b"".join(bytes.fromhex(colour[1:]) for colour in colours)
        image.putpalette(palette.ljust(768, b"\xff"))
    kind = "png" if colours else "jpeg"
    image.save(encoded, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def error_map(true: NDArray[np.uint8], found: NDArray[np.uint8], names: Sequence[str]) -> str:
    """Where two maps of class indices agree, and how they do not, in `ERROR_COLOURS`."""
    background = names.index(BACKGROUND) if BACKGROUND in names else NODATA
    cases = [true == NODATA, (true == found) & (true == background), true == found]
    cases += [found == background, true == background]
    return picture(np.select(cases, [5, 0, 1, 2, 3], 4).astype(np.uint8), [*ERROR_COLOURS.values()])
