"""An ONNX model's metadata, read as Deepness reads it."""

import ast
import json
from collections.abc import Mapping
from typing import Any


class Metadata:
    """The values of a file's metadata, each of which is JSON, a Python literal or plain text."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self.texts:
            return default
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(self.texts[key])
            except (ValueError, SyntaxError):
                continue
        return self.texts[key]

    @property
    def class_names(self) -> dict[int, str]:
        """Names by output channel, or by class id."""
        stated = self.get("class_names") or self.get("names") or {}
        if isinstance(stated, list | tuple):  # one entry an output, or plain names
            stated = stated[0] if isinstance(stated[0], dict) else dict(enumerate(stated))
        if not isinstance(stated, dict):
            raise ValueError(f'its class names are {stated!r}; expected {{"0": "name", ...}}')
        return {int(index): str(name).strip("_ ") for index, name in stated.items()}

    @property
    def threshold(self) -> float:
        """The probability from which a sigmoid's class is found."""
        return min(max(float(self.get("seg_thresh", 0.5)) or 0.5, 1e-3), 1 - 1e-3)
