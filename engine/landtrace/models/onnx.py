"""Running ONNX segmentation models that follow Deepness's conventions."""

import logging
import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from landtrace.core.files import FileStamp, file_stamp
from landtrace.errors import InputError
from landtrace.legend import legend
from landtrace.models.card import (
    MAX_BANDS,
    MAX_TILE_SIZE,
    METADATA_KEY,
    RGB,
    WHITE,
    Card,
    parse_card,
)
from landtrace.models.onnx_metadata import Metadata
from landtrace.models.onnx_output import output_of

try:
    import onnxruntime
except ImportError as error:
    raise InputError(
        "ONNX models need Landtrace's 'onnx' extra: pip install onnxruntime."
    ) from error

log = logging.getLogger(__name__)

USUAL_MEAN, USUAL_DEVIATION = (0.4, 0.41, 0.39), 0.2
"""An ONNX file does not say how bright its training imagery was; most orthophotos are like this."""
DEFAULT_TILE = 512
MAX_FIXED_BATCH = 64
BLIND, SEEING = 0.25, 2.0
"""A model sees next to nothing, or much, if imagery moves its log-probabilities by this much."""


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
        return self._meaning.probabilities(torch.from_numpy(self._run(pixels)).to(batch.device))

    def _run(self, pixels: NDArray[Any]) -> NDArray[np.float32]:
        """Scores (N, channels, H, W), in batches of the size that the file takes."""
        size = self._batch or len(pixels)
        padded = np.resize(pixels, (math.ceil(len(pixels) / size) * size, *pixels.shape[1:]))
        outputs = [
            self._session.run([self._output], {self._input: padded[start : start + size]})[0]
            for start in range(0, len(padded), size)
        ]
        scores = np.concatenate(outputs)[: len(pixels)].astype(np.float32, copy=False)
        return scores.reshape(len(pixels), -1, *pixels.shape[2:])

    def _inspect(self) -> Card:
        metadata = Metadata(self._session.get_modelmeta().custom_metadata_map)
        if str(kind := metadata.get("model_type", "Segmentor")).capitalize() != "Segmentor":
            raise ValueError(f"its model_type is {kind}, not Segmentor")
        bands, tile = self._inspect_input(metadata.get("tile_size") or metadata.get("tiles_size"))
        own_mean = _by_band(metadata.get("standardization_mean", 0), bands)
        own_std = _by_band(metadata.get("standardization_std", 1), bands)
        if own_mean.max() > 1:  # they are in values from 0 to 255
            own_mean, own_std = own_mean / np.float32(WHITE), own_std / np.float32(WHITE)
        trial = (_trial_tile(bands, tile) - own_mean) / own_std
        scores = self._inspect_output(trial)
        own_card = metadata.texts.get(METADATA_KEY)
        standardised = own_mean.any() or (own_std != 1).any()
        if not (own_card or standardised) and self._takes_bytes(trial, scores):
            log.info("The model hardly responds to values from 0 to 1, so it is given 0 to 255.")
            own_std = own_std / np.float32(WHITE)
            scores = self._run(trial * WHITE)
        self._meaning = output_of(scores, metadata.class_names, metadata.threshold)
        if own_card:
            card = parse_card(own_card)
        else:
            card = _card_from(metadata, self._meaning.names, bands, tile)
        if (len(card.bands), len(card.classes)) != (bands, len(self._meaning.names)):
            raise ValueError("its card does not fit its input and output")
        self._gain = _by_band(card.std, bands) / own_std
        self._offset = (_by_band(card.mean, bands) - own_mean) / own_std
        return replace(card, tile_size=tile, fixed_tile=True)

    def _takes_bytes(self, trial: NDArray[Any], scores: NDArray[np.float32]) -> bool:
        """Whether the model sees a `trial` from 0 to 1 as black, and from 0 to 255 as imagery."""
        if (scores == scores.round()).all():  # class ids show no small change
            return False
        black = self._run(np.zeros_like(trial))

        def response(seen: NDArray[np.float32]) -> float:
            both = np.stack([seen, black])
            if both.min() >= 0 and both.max() <= 1:
                both = both.astype(np.float64).clip(1e-30, 1 - 1e-7)
                both = np.log(both / (1 - both))
            return float(np.percentile(abs(both[0] - both[1]), 99))

        return response(scores) < BLIND and response(self._run(trial * WHITE)) > SEEING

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

    def _inspect_output(self, trial: NDArray[Any]) -> NDArray[np.float32]:
        """Choose the first output that has the tile's size, and give its scores for the trial."""
        batch = trial.repeat(self._batch or 1, axis=0)
        results = [np.asarray(result) for result in self._session.run(None, {self._input: batch})]
        tile = trial.shape[-2:]
        maps = [
            (output.name, scores)
            for output, scores in zip(self._session.get_outputs(), results, strict=True)
            if scores.dtype.kind in "fiub" and scores.ndim in (3, 4) and scores.shape[-2:] == tile
        ]
        if not maps:
            shapes = ", ".join(f"{result.dtype} {list(result.shape)}" for result in results)
            raise ValueError(
                f"it gives {shapes}; expected class scores of [batch, classes, {tile[0]},"
                f" {tile[1]}]"
            )
        self._output, scores = min(maps, key=lambda found: found[1].dtype.kind != "f")
        return scores[:1].astype(np.float32).reshape(1, -1, *tile)


def _by_band(values: Any, bands: int) -> NDArray[np.float32]:
    return np.resize(np.array(values, np.float32), bands)[:, None, None]


def _trial_tile(bands: int, tile: int) -> NDArray[np.float32]:
    """Grainy squares of many colours (1, bands, tile, tile), from 0 to 1."""
    generator = np.random.default_rng(0)
    square = np.arange(tile) * 16 // tile
    colours = generator.random((1, bands, 16, 16), np.float32)[..., square[:, None], square]
    return 0.9 * colours + 0.1 * generator.random(colours.shape, np.float32)


def _card_from(metadata: Metadata, names: dict[int, str], bands: int, tile: int) -> Card:
    resolution = metadata.get("resolution")
    if not resolution:
        log.warning("The model states no resolution, so it sees imagery at any pixel size.")
    colours = RGB if bands >= 3 else ()
    return Card(
        network="onnx",
        settings={},
        classes=legend(names),
        bands=(*colours, *(f"band {n + 1}" for n in range(len(colours), bands))),
        mean=tuple(np.resize(USUAL_MEAN, bands).tolist()),
        std=(USUAL_DEVIATION,) * bands,
        pixel_size=float(resolution) / 100 if resolution else None,
        tile_size=tile,
    )
