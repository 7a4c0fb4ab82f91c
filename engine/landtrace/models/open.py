"""The card of a model in any of its forms."""

from pathlib import Path

from landtrace.models.card import Card, is_onnx, model_path, read_safetensors_card


def read_card(model: str | Path) -> Card:
    """The card of a starter's name, a `.safetensors` file or an ONNX file."""
    path = model_path(model)
    if is_onnx(path):
        from landtrace.models.onnx import onnx_card  # ONNX Runtime is optional

        return onnx_card(path)
    return read_safetensors_card(path)
