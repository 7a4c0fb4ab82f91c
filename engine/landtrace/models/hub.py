"""Pretrained encoder weights from the model hub."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor

from landtrace.core.files import checksum
from landtrace.errors import LandtraceError
from landtrace.models.card import BaseWeights

log = logging.getLogger(__name__)

FILENAME = "model.safetensors"


def pin(hub_id: str) -> BaseWeights:
    """Name the hub's current weights by revision and checksum."""
    path = cached(BaseWeights(hub_id, "main", "")) or _download(hub_id, "main")
    return BaseWeights(hub_id, path.parent.name, checksum(path))


def cached(base: BaseWeights) -> Path | None:
    """The weights' file, if it is on this computer."""
    found = try_to_load_from_cache(base.hub_id, FILENAME, revision=base.revision)
    return Path(found) if isinstance(found, str) else None


def fetch(base: BaseWeights) -> dict[str, Tensor]:
    """The checked weights, downloaded at first use and cached after it."""
    path = cached(base) or _download(base.hub_id, base.revision)
    if checksum(path) != base.sha256:
        raise LandtraceError(
            f"The base weights in {path} do not match the model's checksum. Delete the folder"
            f" {path.parents[2]} and run again to download them afresh."
        )
    return load_file(path)


def _download(hub_id: str, revision: str) -> Path:
    log.info("Fetching the base weights %s from huggingface.co; this happens once.", hub_id)
    try:
        return Path(hf_hub_download(hub_id, FILENAME, revision=revision))
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise LandtraceError(
            f"This model needs the base weights {hub_id}, which are not on this computer and"
            f" could not be downloaded from huggingface.co ({type(error).__name__}). Go online"
            " for one run, copy the Hugging Face cache from another computer, or use MSNet,"
            " which needs no download."
        ) from error
