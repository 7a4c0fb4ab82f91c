"""The options of each job, written once for the command line, Python and the QGIS plugin.

The plugin loads this module inside QGIS, so it imports only the standard library.
"""

from dataclasses import dataclass
from typing import Literal

from .option_fields import (
    Option,
    Options,
    choice_option,
    flag_option,
    number_option,
    option_field,
    parse_bands,
    parse_classes,
    parse_device,
    parse_names,
    parse_nodata,
    parse_value_range,
    text_option,
)

DEFAULT_MODEL = "mfpinet"


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """What an output may replace."""

    overwrite: bool = flag_option(
        "Replace files that Landtrace did not write",
        "Let an output replace a file that Landtrace did not write. Landtrace's own untouched"
        " outputs are always replaced, and layers that you have edited never are.",
    )


@dataclass(frozen=True, kw_only=True)
class CrsOptions(Options):
    """Corrections to where a raster says that it lies."""

    crs: str | None = option_field(
        None,
        Option(
            "CRS of the input, if missing or wrong",
            "The input's CRS, where the file has none or a wrong one. Nothing is reprojected.",
            "crs",
            "a CRS, such as EPSG:32633",
            str,
            "CRS",
        ),
    )
    pixel_size: float | None = number_option(
        None,
        "Ground size of the input's pixels (m)",
        "The ground size of the input's pixels. By default, from its georeferencing.",
        "METRES",
        (0.001, 100_000.0),
    )


@dataclass(frozen=True, kw_only=True)
class ReadOptions(CrsOptions):
    """Corrections to what a raster says about itself."""

    bands: tuple[int, ...] | None = text_option(
        "Bands, in the model's order",
        "The bands to read, in the model's order. By default, by band name, else colour"
        " interpretation.",
        "3,2,1",
        "band numbers from 1, such as 3,2,1",
        parse_bands,
    )
    value_range: tuple[float, float] | None = text_option(
        "Values of black and white (low,high)",
        "The pixel values of black and of white. By default, from the file's metadata or values.",
        "LOW,HIGH",
        "two rising numbers, such as 0,4095",
        parse_value_range,
    )
    nodata: float | Literal["none"] | None = text_option(
        "Nodata value (a number, or none)",
        "The value of empty pixels. 'none' ignores the file's nodata value, and keeps flat fill"
        " and stray values as imagery.",
        "VALUE|none",
        "a number or none",
        parse_nodata,
    )
    any_imagery: bool = flag_option(
        "Map imagery that is unlike the model's",
        "Take the imagery as it is, even if it looks nothing like what the model was trained on.",
    )


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(Options):
    """How polygons are drawn."""

    shape: Literal["auto", "pixel", "square"] = choice_option(
        "Outlines",
        "'auto' fits straight walls to buildings and smooths other classes; 'pixel' follows"
        " pixel edges exactly; 'square' is like 'auto' with every building's corner a right angle.",
        "auto",
        "pixel",
        "square",
        advanced=False,
    )
    min_area: float = number_option(
        4.0,
        "Smallest polygon (m²)",
        "Leave out polygons whose traced area is smaller.",
        "M2",
        (0.0, 1e9),
        advanced=False,
    )
    tolerance: float | None = number_option(
        None,
        "Most that an outline may move (m)",
        "How far an outline may lie from the pixels' edges. By default, four pixels of the model"
        " or of the input, whichever are larger.",
        "METRES",
        (0.0, 100.0),
    )


@dataclass(frozen=True, kw_only=True)
class ClassOptions(Options):
    """What the values of a class raster mean."""

    classes: dict[int, str] | None = option_field(
        None,
        Option(
            "Classes (such as 1=building,2=water)",
            "The values of a class raster, and their names. A coloured one has #rrggbb for values.",
            "text",
            "different values with different names, such as 1=building,2=water",
            parse_classes,
            "1=building,2=water",
            advanced=False,
        ),
    )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ClassOptions):
    """How labels are read."""

    class_field: str | None = text_option(
        "Class field",
        "The field that holds each polygon's class. By default, a field named 'class', or else the"
        " layer's name.",
        "FIELD",
        "a field's name",
        str,
    )


@dataclass(frozen=True, kw_only=True)
class AssessOptions(OutputOptions, LabelOptions):
    """The options of `landtrace assess`."""

    ignore: tuple[str, ...] | None = text_option(
        "Classes to ignore",
        "Leave out the pixels that have these values or class names in the reference.",
        "IDS",
        "class values or names, such as 0,5",
        parse_names,
    )
    title: str | None = option_field(
        None,
        Option(
            "Title of the report",
            "The report's heading. By default, 'Accuracy statement'.",
            "text",
            "a text",
            str,
            "TEXT",
            advanced=False,
        ),
    )


@dataclass(frozen=True, kw_only=True)
class CompareOptions(OutputOptions):
    """The options of `landtrace compare`."""

    tolerance: float = number_option(
        2.0,
        "Roof lean to tolerate (m)",
        "How far a roof may lie off its footprint.",
        "METRES",
        (0.0, 50.0),
    )
    min_area: float = number_option(
        10.0,
        "Smallest change (m²)",
        "Smaller buildings are not called new or missing, nor smaller differences changes.",
        "M2",
        (0.0, 1e9),
        advanced=False,
    )
    id_field: str | None = text_option(
        "The register's id field",
        "The register's field to report as register_id. By default 'id', or else the feature id.",
        "FIELD",
        "a field's name",
        str,
    )


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """Where and how the network runs."""

    device: str = option_field(
        "auto",
        Option(
            "Device (auto, cpu, cuda, cuda:N or all)",
            "Where the network runs. 'auto' takes a CUDA GPU if one works, else the CPU; 'all'"
            " takes every GPU.",
            "text",
            "auto, cpu, cuda, cuda:N or all",
            parse_device,
            "D",
        ),
    )
    precision: Literal["auto", "fp32"] = choice_option(
        "Precision",
        "'auto' uses half precision where the hardware gains from it. On other Intel and AMD"
        " processors, transformers predict in 8-bit integers.",
        "auto",
        "fp32",
    )


@dataclass(frozen=True, kw_only=True)
class SegmentOptions(OutputOptions, DeviceOptions, ReadOptions, ShapeOptions):
    """The options of `landtrace segment`."""

    min_confidence: float = number_option(
        0.6,
        "Least confidence of a polygon",
        "Leave out polygons whose pixels' mean probability is lower. The class raster keeps them.",
        "0..1",
        (0.0, 1.0),
        advanced=False,
    )
    tile_size: int | None = number_option(
        None,
        "Tile size (model pixels)",
        "The side of the tiles that the network sees, in the model's pixels. By default, the"
        " model's own.",
        "PX",
        (64, 4096),
    )
    overlap: int | None = number_option(
        None,
        "Tile overlap (model pixels)",
        "The least overlap of neighbouring tiles, in the model's pixels. By default, a share of"
        " the tile that suits the network.",
        "PX",
        (0, 3072),
    )
    block_size: int | None = number_option(
        None,
        "Block size (input pixels)",
        "The side of the blocks held in memory, in the input's pixels. It does not change the map.",
        "PX",
        (32, 16384),
    )
    tta: bool = flag_option(
        "Average flips and turns (8 times the work)",
        "Average the predictions for all flips and quarter turns: eight times the work.",
    )
    compile: Literal["auto", "always", "never"] = choice_option(
        "Compile for the GPU",
        "'always' compiles the network, which takes minutes at first; 'auto' does not. It needs"
        " Triton, and does nothing on the CPU.",
        "auto",
        "always",
        "never",
    )
    scheduler: str | None = text_option(
        "Dask scheduler's address",
        "Run the blocks on this Dask cluster, whose workers share the input's and"
        " output's storage.",
        "ADDRESS",
        "an address, such as tcp://127.0.0.1:8786",
        str,
    )


@dataclass(frozen=True, kw_only=True)
class VectoriseOptions(OutputOptions, CrsOptions, ShapeOptions, ClassOptions):
    """The options of `landtrace vectorise`."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(OutputOptions, DeviceOptions, ReadOptions, LabelOptions):
    """The options of `landtrace train`."""

    minutes: float | None = number_option(
        None,
        "Time budget (minutes)",
        "Fit the schedule to this many minutes.",
        "N",
        (0.01, 1e6),
        advanced=False,
    )
    steps: int | None = number_option(
        None, "Steps", "Train for this many steps. By default, the recipe's.", "N", (1, 10**9)
    )
    labelling: Literal["auto", "sparse", "complete"] = choice_option(
        "How much is labelled",
        "'complete' teaches ground with no polygon as background; 'sparse' leaves it as the"
        " starting model sees it. 'auto' tells them apart by what that model sees.",
        "auto",
        "sparse",
        "complete",
        advanced=False,
    )
    seed: int = number_option(0, "Seed", "The seed of all random choices.", "N", (0, 2**31 - 1))
    freeze_encoder: bool = flag_option(
        "Freeze the encoder", "Train only the decoder, which is quicker and needs fewer labels."
    )
    processes: int | None = number_option(
        None,
        "Processes",
        "Train in so many processes on this computer. By default, one a device.",
        "N",
        (1, 64),
    )
