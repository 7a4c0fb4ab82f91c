"""`landtrace train`, which joins the engine's command line through an entry point."""

from pathlib import Path
from typing import Annotated, Any

import typer

from landtrace.cli.command import Result, command
from landtrace.cli.running import TRAINING_GRACE
from landtrace.options import TrainOptions
from landtrace_training.architectures import ARCHITECTURES

DATA_HELP = "Rasters with --labels, folders with images/ and masks/, or a known data set's folder."
LABELS_HELP = (
    "Polygons of one class, polygons with a class field, or a label raster. May be repeated."
)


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
    aoi: Annotated[
        str | None,
        typer.Option(metavar="FILE[:LAYER]", help="The polygons in which the labels are complete."),
    ] = None,
    arch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"Start a new model: {', '.join(ARCHITECTURES)}."),
    ] = None,
    from_model: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune msnet, mfpinet or a model file."),
    ] = None,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="Also learn from this model, even on unlabelled ground."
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
    from landtrace_training.job import train

    lists: dict[str, Any] = {"labels": labels or (), "val": val or (), "changes": changes or ()}
    models: dict[str, Any] = {"arch": arch, "from_model": from_model, "teacher": teacher}
    return train(data, output, aoi=aoi, recipe=recipe, **models, **lists, **options)
