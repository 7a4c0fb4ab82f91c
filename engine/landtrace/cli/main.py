"""The `landtrace` command. Each command imports its job only when it runs."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import landtrace
from landtrace.cli.command import Result, command
from landtrace.cli.running import TRAINING_GRACE, leave
from landtrace.options import (
    DEFAULT_MODEL,
    AssessOptions,
    CompareOptions,
    DeviceOptions,
    OutputOptions,
    SegmentOptions,
    TrainOptions,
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
MODEL_HELP = "mfpinet, msnet, dino, or a .safetensors or .onnx file."
SPLIT_HELP = "Divide buildings along the boundaries of these parcels."
DATA_HELP = "Rasters with --labels, folders with images/ and masks/, or a known data set's folder."
LABELS_HELP = (
    "Polygons of one class, polygons with a class field, or a label raster. May be repeated."
)


def _output(metavar: str, help: str) -> Any:
    return typer.Option("--output", "-o", metavar=metavar, help=help)


def _argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def _polygons(help: str) -> Any:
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
@command(OutputOptions)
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
    model: Annotated[str, typer.Option(metavar="NAME|FILE", help=MODEL_HELP)] = DEFAULT_MODEL,
    aoi: Annotated[str | None, _polygons("Map only inside these polygons.")] = None,
    split_by: Annotated[str | None, _polygons(SPLIT_HELP)] = None,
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
        split_by=split_by,
        **options,
    )


@app.command()
@command(VectoriseOptions)
def vectorise(
    raster: Annotated[str, _argument("CLASSES.tif", "Any class raster.")],
    output: Annotated[Path, _output("OUT.gpkg", f"The polygons to write: {VECTOR_FORMATS}.")],
    imagery: Annotated[
        str | None,
        typer.Option(
            metavar="PHOTO", help="The photo, whose edges give buildings their directions."
        ),
    ] = None,
    split_by: Annotated[str | None, _polygons(SPLIT_HELP)] = None,
    **options: Any,
) -> Result:
    """Turn a class raster into polygons."""
    return landtrace.vectorise(raster, output, imagery=imagery, split_by=split_by, **options)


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
    aoi: Annotated[str | None, _polygons("Score only inside these polygons.")] = None,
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
    aoi: Annotated[
        str | None, _polygons("Compare only inside these polygons, or this raster.")
    ] = None,
    probabilities: Annotated[
        str | None,
        typer.Option(
            metavar="P.tif", help="The map's probabilities, which rank the changes better."
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="R.html", help="Also write a report.")
    ] = None,
    imagery: Annotated[
        str | None, typer.Option(metavar="PHOTO", help="The photo, for the report's pictures.")
    ] = None,
    **options: Any,
) -> Result:
    """List the buildings that are new, missing or changed, best first."""
    files: dict[str, Any] = {"probabilities": probabilities, "report": report, "imagery": imagery}
    return landtrace.compare(found, register, output, aoi=aoi, **files, **options)


@app.command()
@command(OutputOptions)
def apply(
    changes: Annotated[str, _argument("CHANGES", "A reviewed change list, as FILE[:LAYER].")],
    register: Annotated[str, _argument("REGISTER", "The buildings on record, as FILE[:LAYER].")],
    output: Annotated[Path, _output("UPDATED.gpkg", "The updated register to write.")],
    **options: Any,
) -> Result:
    """Write a copy of a register with the accepted changes."""
    return landtrace.apply(changes, register, output, **options)


@app.command()
@command()
def info(model: Annotated[str, _argument("MODEL", MODEL_HELP)], **options: Any) -> Result:
    """Describe a model."""
    return landtrace.info(model, **options)


@app.command()
@command(OutputOptions)
def export(
    model: Annotated[str, _argument("MODEL", "mfpinet, msnet, dino, or a .safetensors file.")],
    output: Annotated[Path, _output("M.onnx", "The ONNX file to write.")],
    **options: Any,
) -> Result:
    """Write a model as ONNX, with the metadata that Deepness reads."""
    return landtrace.export(model, output, **options)


@app.command()
@command(DeviceOptions)
def doctor(
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Download the starters' base weights, for offline use.")
    ] = False,
    **options: Any,
) -> Result:
    """Check the installation and the GPU."""
    return landtrace.doctor(fetch=fetch, **options)


@app.command()
@command(TrainOptions, TRAINING_GRACE)
def train(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help=DATA_HELP)],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="MODEL.safetensors", help="The model to write."),
    ],
    labels: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE[:LAYER]", help=LABELS_HELP)
    ] = None,
    val: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DATA",
            help="Validate on this. By default, a sixth of DATA is held out by place.",
        ),
    ] = None,
    footprints: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE[:LAYER]",
            help="Single buildings, for the outlines where labels are masks. May be repeated.",
        ),
    ] = None,
    aoi: Annotated[
        str | None,
        typer.Option(metavar="FILE[:LAYER]", help="The polygons in which the labels are complete."),
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Start a new model, such as mfpinet, msnet, dino or unet."
        ),
    ] = None,
    from_model: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune a starter or a model file."),
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Also learn from this model, even on imagery with no labels."
        ),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.toml",
            help="How to train. By default, 'fine-tune' with --from, else 'default'.",
        ),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change one key of the recipe. May be repeated."
        ),
    ] = None,
    **options: Any,
) -> Result:
    """Train a model, or fine-tune one, on labelled imagery."""
    lists: dict[str, Any] = {
        "labels": labels or (),
        "val": val or (),
        "footprints": footprints or (),
        "changes": changes or (),
    }
    models: dict[str, Any] = {"arch": arch, "from_model": from_model, "teacher": teacher}
    run: Result = landtrace.train(
        data, output, aoi=aoi, recipe=recipe, **models, **lists, **options
    )
    return run


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8":  # GDAL takes file names as UTF-8
        os.execv(sys.executable, [sys.executable, "-Xutf8", "-m", "landtrace", *sys.argv[1:]])  # nosec B606
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they would have its code page
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="landtrace")
    except SystemExit as end:
        if end.code:
            raise
        sys.stdout.flush()
        leave(0)  # taking torch's modules apart would take up to a second
