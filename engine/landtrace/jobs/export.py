"""`export`: a model as ONNX, with the metadata that Deepness reads."""

import json
import logging
import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.jobs.verb import verb
from landtrace.models.card import METADATA_KEY, WHITE, Card, is_onnx, model_path
from landtrace.models.file import Model, load_model
from landtrace.models.standardise import Standardiser
from landtrace.options import OutputOptions

OPSET = 18


@dataclass(frozen=True)
class Export:
    """What `export` wrote."""

    output: Path

    def summary(self) -> str:
        return f"{self.output}: {self.output.stat().st_size / 1e6:.1f} MB"


class Standalone(nn.Module):
    """Pixels from 0 to 1 in, probabilities or else logits out."""

    def __init__(self, model: Model, *, softmax: bool = True) -> None:
        super().__init__()
        self.softmax = softmax
        self.standardise = Standardiser(model.card)
        self.network = model.network.fold()

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.network(self.standardise(pixels * WHITE, None).contiguous())
        logits = logits[:, : self.network.classes]  # Deepness would take the outline for a class
        return logits.softmax(1) if self.softmax else logits


@verb(OutputOptions)
def export(
    model: str | Path, output: str | Path, *, progress: Progress = silent, **options: Any
) -> Export:
    """Write a model as one ONNX file that takes one tile at a time.

    Args:
        model: A starter's name, or a `.safetensors` file.
        output: The `.onnx` file to write.
        progress: Never called; every verb takes it.

    Returns:
        The file that was written.

    Raises:
        InputError: The model cannot be read, the `onnx` extra is not installed, or the output
            would replace a file of yours.

    Example:
        >>> import landtrace
        >>> landtrace.export("msnet", "msnet.onnx").output.name
        'msnet.onnx'
    """
    settings = OutputOptions(**options)
    path = model_path(model)
    output = Path(output)
    if is_onnx(path) or not is_onnx(output):
        raise InputError(
            f"Expected a .safetensors model and an .onnx output, not {path.name} and {output.name}."
        )
    if not find_spec("onnxscript"):
        raise InputError("Exporting needs Landtrace's 'onnx' extra: pip install onnx onnxscript.")
    with Staging([path], settings.overwrite) as staging:
        draft = staging.draft(output)
        loaded = load_model(path)
        card = replace(loaded.card, outline=False)
        example = torch.zeros(1, len(card.bands), card.tile_size, card.tile_size)
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                Standalone(loaded).eval(),
                (example,),
                input_names=["pixels"],
                output_names=["probabilities"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this computer's paths
        program.model.metadata_props.update(_metadata(card))
        program.save(draft, external_data=False)
    return Export(output)


def _metadata(card: Card) -> dict[str, str]:
    """Each value is JSON text. The graph standardises by itself, so Deepness need not."""
    values = {
        "model_type": "Segmentor",
        "class_names": {index: entry.name for index, entry in enumerate(card.classes)},
        "tile_size": card.tile_size,
        "tiles_size": card.tile_size,  # Deepness's code and its manual disagree on the name
        "tiles_overlap": 15,
        "standardization_mean": [0.0] * len(card.bands),
        "standardization_std": [1.0] * len(card.bands),
        "seg_thresh": 0.0,
        "seg_small_segment": 0,
        **({"resolution": card.pixel_size * 100} if card.pixel_size else {}),
    }
    return {key: json.dumps(value) for key, value in values.items()} | {
        METADATA_KEY: card.to_json()
    }
