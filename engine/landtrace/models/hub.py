"""Pretrained encoder weights from the model hub."""

import logging
import shutil
import sys
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor

from landtrace.core.files import checksum
from landtrace.errors import LandtraceError
from landtrace.models.card import STARTERS, BaseWeights
from landtrace.models.open import read_card

log = logging.getLogger(__name__)

FILENAME = "model.safetensors"
LONGEST_WAIT = 86_400
"""In seconds. The hub client fails to connect with a timeout of more than 24 days."""
BUNDLED = Path(sys.prefix, "hub")
"""Where the plugin's installer puts an offline bundle's weights, laid out as the hub's cache."""


def starter_bases() -> list[BaseWeights]:
    """The weights that the starter models need."""
    return [base for name in STARTERS if (base := read_card(name).base)]


def pin(hub_id: str) -> BaseWeights:
    """Name the hub's current weights by revision and checksum."""
    path = cached(BaseWeights(hub_id, "main", "")) or _download(hub_id, "main")
    return BaseWeights(hub_id, path.parent.name, checksum(path))


def cached(base: BaseWeights) -> Path | None:
    """The weights' file, if it is on this computer."""
    for cache in (BUNDLED, None):
        found = try_to_load_from_cache(base.hub_id, FILENAME, cache, base.revision)
        if isinstance(found, str):
            return Path(found)
    return None


def fetch(base: BaseWeights) -> dict[str, Tensor]:
    """The checked weights, downloaded at first use and cached after it."""
    return load_file(_checked(base))


def copy_into(cache: Path, base: BaseWeights) -> None:
    """Add the weights to a folder laid out as the hub's cache, with no links, which FAT lacks."""
    repository = cache / f"models--{base.hub_id.replace('/', '--')}"
    snapshot = repository / "snapshots" / base.revision
    snapshot.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_checked(base), snapshot / FILENAME)
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / "main").write_text(base.revision)


def _checked(base: BaseWeights) -> Path:
    path = cached(base) or _download(base.hub_id, base.revision)
    if checksum(path) != base.sha256:
        raise LandtraceError(
            f"The base weights in {path} do not match the model's checksum. Delete the folder"
            f" {path.parents[2]} and run again to download them afresh."
        )
    return path


def _download(hub_id: str, revision: str) -> Path:
    log.info("Fetching the base weights %s from huggingface.co; this happens once.", hub_id)
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
    try:
        return Path(hf_hub_download(hub_id, FILENAME, revision=revision))
    except Exception as error:  # the hub client lets its HTTP library's errors through
        raise LandtraceError(
            f"This model needs the base weights {hub_id}, which are not on this computer and"
            f" could not be downloaded from huggingface.co ({type(error).__name__}). Go online"
            " for one run, copy the Hugging Face cache from another computer, or use MSNet,"
            " which needs no download."
        ) from error
