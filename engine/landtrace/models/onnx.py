"""Running ONNX segmentation models that follow Deepness's conventions."""

import json
import logging
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from landtrace.core.files import FileStamp, file_stamp
from landtrace.errors import InputError, LandtraceError
from landtrace.legend import BACKGROUND, legend
from landtrace.models.card import MAX_BANDS, MAX_TILE_SIZE, METADATA_KEY, Card, parse_card

try:
    import onnxruntime
except ImportError as error:
    raise InputError(
        "ONNX models need Landtrace's 'onnx' extra: pip install onnxruntime."
    ) from error

log = logging.getLogger(__name__)

USUAL_MEAN, USUAL_DEVIATION = 0.4, 0.2
"""An ONNX file does not say how bright its training imagery was; most orthophotos are like this."""
DEFAULT_TILE = 512
MAX_FIXED_BATCH = 64


def onnx_card(path: Path) -> Card:
    """A card made from an ONNX file's metadata and from a trial run."""
    return _card(file_stamp(path))


@lru_cache(maxsize=4)
def _card(stamp: FileStamp) -> Card:
    return OnnxPredictor(stamp.path, torch.device("cpu")).card


class OnnxPredictor:
    """Takes tiles standardised by `card`, and gives the file what it expects."""

    def __init__(self, path: Path, device: torch.device) -> None:
        providers: list[Any] = ["CPUExecutionProvider"]
        if (
            device.type == "cuda"
            and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        ):
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index}))
        elif device.type == "cuda":
            log.warning("The ONNX network runs on the CPU: onnxruntime-gpu is not installed.")
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level = 4
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, settings, providers)
            self.card = self._inspect()
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            reason = str(error).strip().splitlines()[0].rstrip(".")
            raise InputError(f"{path} cannot be used as a segmentation model: {reason}.") from error

    def __call__(self, batch: Tensor) -> Tensor:
        pixels = batch.cpu().contiguous().numpy() * self._gain + self._offset
        size = self._batch or len(pixels)
        padded = np.resize(pixels, (-(-len(pixels) // size) * size, *pixels.shape[1:]))
        outputs = [self._run(padded[i : i + size]) for i in range(0, len(padded), size)]
        scores = torch.from_numpy(np.concatenate(outputs)[: len(pixels)]).to(batch.device)
        if not scores.isfinite().all():
            raise LandtraceError("The ONNX model's output is not finite.")
        if scores.shape[1] > 1:
            return (
                scores.softmax(1) if self._logits else scores / scores.sum(1, True).clamp(min=1e-9)
            )
        found = scores.sigmoid() if self._logits else scores
        odds = torch.cat([(1 - found) * self._threshold, found * (1 - self._threshold)], dim=1)
        return odds / odds.sum(1, keepdim=True)

    def _run(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        (scores,) = self._session.run([self._output], {self._input: pixels})
        return np.asarray(scores, np.float32).reshape(len(pixels), -1, *pixels.shape[2:])

    def _inspect(self) -> Card:
        metadata = self._session.get_modelmeta().custom_metadata_map

        def setting(key: str, default: Any = None) -> Any:
            text = metadata.get(key)
            return default if text is None else text if text.isalpha() else json.loads(text)

        if (kind := setting("model_type", "Segmentor")) != "Segmentor":
            raise ValueError(f"its model_type is {kind}, not Segmentor")
        bands, tile = self._inspect_input(setting("tile_size") or setting("tiles_size"))
        channels = self._inspect_output(bands, tile)
        self._threshold = min(max(float(setting("seg_thresh", 0.5)) or 0.5, 1e-3), 1 - 1e-3)
        if METADATA_KEY in metadata:
            card = parse_card(metadata[METADATA_KEY])
        else:
            resolution = setting("resolution")
            if not resolution:
                log.warning("The model states no resolution, so it sees imagery at any pixel size.")
            names = ("red", "green", "blue") if bands >= 3 else ()
            card = Card(
                network="onnx",
                settings={},
                classes=legend(_class_names(setting("class_names"), channels)),
                bands=(*names, *(f"band {n + 1}" for n in range(len(names), bands))),
                mean=(USUAL_MEAN,) * bands,
                std=(USUAL_DEVIATION,) * bands,
                pixel_size=float(resolution) / 100 if resolution else None,
                tile_size=tile,
            )
        if (len(card.bands), len(card.classes)) != (bands, max(2, channels)):
            raise ValueError("its card does not fit its input and output")
        mean, std, own_mean, own_std = (
            np.resize(np.array(values, np.float32), bands)[:, None, None]
            for values in (
                card.mean,
                card.std,
                setting("standardization_mean", 0),
                setting("standardization_std", 1),
            )
        )
        self._gain, self._offset = std / own_std, (mean - own_mean) / own_std
        return replace(card, tile_size=tile, fixed_tile=True)

    def _inspect_input(self, stated_tile: int | None) -> tuple[int, int]:
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type != "tensor(float)" or len(inputs[0].shape) != 4:
            found = ", ".join(f"{i.type} {i.shape}" for i in inputs)
            raise ValueError(
                f"it takes {found}; expected one float32 input of [batch, bands, height, width]"
            )
        self._input = inputs[0].name
        self._batch, bands, height, width = (
            n if isinstance(n, int) else 0 for n in inputs[0].shape
        )
        tile = height or int(stated_tile or DEFAULT_TILE)
        if not (
            height == width
            and 32 <= tile <= MAX_TILE_SIZE
            and bands <= MAX_BANDS
            and self._batch <= MAX_FIXED_BATCH
        ):
            raise ValueError(
                f"it takes {inputs[0].shape}; expected [batch, bands, height, width] with"
                " square tiles"
            )
        return bands or 3, tile

    def _inspect_output(self, bands: int, tile: int) -> int:
        trial = np.random.default_rng(0).random((self._batch or 1, bands, tile, tile), np.float32)
        results = self._session.run(None, {self._input: trial})
        for output, result in zip(self._session.get_outputs(), results, strict=True):
            scores = np.asarray(result)
            if (
                scores.dtype.kind == "f"
                and scores.ndim in (3, 4)
                and scores.shape[-2:] == (tile, tile)
            ):
                self._output = output.name
                self._logits = bool(scores.min() < -1e-4 or scores.max() > 1 + 1e-4)
                return int(scores.size // (len(trial) * tile * tile))
        shapes = ", ".join(f"{np.asarray(r).dtype} {list(np.shape(r))}" for r in results)
        raise ValueError(
            f"it gives {shapes}; expected class scores of [batch, classes, {tile}, {tile}]"
        )


def _class_names(stated: Any, channels: int) -> dict[int, str]:
    """Names by class id. One channel is class 1 against the background."""
    if isinstance(stated, list):  # one entry an output, or plain names
        stated = stated[0] if stated and isinstance(stated[0], dict) else dict(enumerate(stated))
    names = {int(index): str(name).strip("_ ") for index, name in (stated or {}).items()}
    if channels == 1:
        return {0: BACKGROUND, 1: names.get(1) or names.get(0) or "class_1"}
    if len(names) > channels:
        raise ValueError(f"it names {len(names)} classes but gives {channels}")
    return {i: names.get(i) or (f"class_{i}" if i else BACKGROUND) for i in range(channels)}
