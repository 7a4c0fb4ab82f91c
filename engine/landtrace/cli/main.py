"""The `landtrace` command. Each command imports its job only when it runs."""

import os
import sys
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

import typer

import landtrace
from landtrace.cli.command import Result, command
from landtrace.cli.running import leave
from landtrace.options import (
    AssessOptions,
    CompareOptions,
    DeviceOptions,
    SegmentOptions,
    VectoriseOptions,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

VECTOR_FORMATS = ".gpkg, .fgb, .geojson or .shp"
MODEL_HELP = "msnet, mfpinet, or a .safetensors or .onnx file."


def _output(metavar: str, help: str) -> Any:
    return typer.Option("--output", "-o", metavar=metavar, help=help)


def _argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def _aoi(help: str) -> Any:
    return typer.Option(metavar="FILE[:LAYER]", help=help)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"landtrace {landtrace.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Map buildings and water from orthophotos."""


@app.command()
@command()
def demo(
    output: Annotated[Path, _output("DIR", "The folder to write to.")] = Path("landtrace-demo"),
    model: Annotated[str, typer.Option(metavar="NAME|FILE", help=MODEL_HELP)] = "msnet",
    **options: Any,
) -> Result:
    """Map a synthetic town, and draw a preview."""
    return landtrace.demo(output, model=model, **options)


@app.command()
@command(SegmentOptions)
def segment(
    inputs: Annotated[
        list[str], _argument("INPUT...", "A raster or URL; several, or a folder, are one mosaic.")
    ],
    output: Annotated[Path, _output("CLASSES.tif", "The class raster to write.")],
    vectors: Annotated[
        Path | None,
        typer.Option(metavar="OUT.gpkg", help=f"Also write polygons: {VECTOR_FORMATS}."),
    ] = None,
    probabilities: Annotated[
        Path | None, typer.Option(metavar="P.tif", help="Also write each class's probability.")
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME|FILE", help=MODEL_HELP)] = "msnet",
    aoi: Annotated[str | None, _aoi("Map only inside these polygons.")] = None,
    **options: Any,
) -> Result:
    """Map imagery to a class raster and polygons."""
    return landtrace.segment(
        inputs,
        output,
        vectors=vectors,
        probabilities=probabilities,
        model=model,
        aoi=aoi,
        **options,
    )


@app.command()
@command(VectoriseOptions)
def vectorise(
    raster: Annotated[str, _argument("CLASSES.tif", "Any class raster.")],
    output: Annotated[Path, _output("OUT.gpkg", f"The polygons to write: {VECTOR_FORMATS}.")],
    **options: Any,
) -> Result:
    """Turn a class raster into polygons."""
    return landtrace.vectorise(raster, output, **options)


@app.command()
@command(AssessOptions)
def assess(
    prediction: Annotated[str, _argument("PREDICTION", "A class raster, polygons, or a model.")],
    reference: Annotated[
        str, _argument("REFERENCE", "A class raster or polygons; for a model, a data set's folder.")
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="R.html", help="Also write a report.")
    ] = None,
    aoi: Annotated[str | None, _aoi("Score only inside these polygons.")] = None,
    split: Annotated[
        str,
        typer.Option(metavar="NAME", help="The official split of a data set: train, val or test."),
    ] = "test",
    **options: Any,
) -> Result:
    """Score a map against a reference."""
    return landtrace.assess(prediction, reference, report=report, aoi=aoi, split=split, **options)


@app.command()
@command(CompareOptions)
def compare(
    found: Annotated[str, _argument("FOUND", "The buildings that were mapped, as FILE[:LAYER].")],
    register: Annotated[str, _argument("REGISTER", "The buildings on record, as FILE[:LAYER].")],
    output: Annotated[Path, _output("CHANGES.gpkg", f"The changes to write: {VECTOR_FORMATS}.")],
    aoi: Annotated[str | None, _aoi("Compare only inside these polygons, or this raster.")] = None,
    **options: Any,
) -> Result:
    """List the buildings that are new, missing or changed."""
    return landtrace.compare(found, register, output, aoi=aoi, **options)


@app.command()
@command()
def info(model: Annotated[str, _argument("MODEL", MODEL_HELP)], **options: Any) -> Result:
    """Describe a model."""
    return landtrace.info(model, **options)


@app.command()
@command()
def export(
    model: Annotated[str, _argument("MODEL", "msnet, mfpinet, or a .safetensors file.")],
    output: Annotated[Path, _output("M.onnx", "The ONNX file to write.")],
    **options: Any,
) -> Result:
    """Write a model as ONNX, with the metadata that Deepness reads."""
    return landtrace.export(model, output, **options)


@app.command()
@command(DeviceOptions)
def doctor(
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Download MFPI-Net's base weights, for offline use.")
    ] = False,
    **options: Any,
) -> Result:
    """Check the installation and the GPU."""
    return landtrace.doctor(fetch=fetch, **options)


for entry in entry_points(group="landtrace.commands"):
    app.command(entry.name)(entry.load())


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":  # GDAL takes file names as UTF-8
        os.execv(sys.executable, [sys.executable, "-Xutf8", "-m", "landtrace", *sys.argv[1:]])  # nosec B606
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="landtrace")
    except SystemExit as end:
        if end.code:
            raise
        sys.stdout.flush()
        leave(0)  # taking torch's modules apart would take up to a second
