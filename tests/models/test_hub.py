"""Base weights that came with an offline bundle."""

import torch
from safetensors.torch import save_file

from landtrace.core.files import checksum
from landtrace.models import hub
from landtrace.models.card import BaseWeights


def test_bundled_weights_are_found_without_a_download(tmp_path, monkeypatch):
    file = tmp_path / "downloaded.safetensors"
    save_file({"w": torch.arange(3)}, file)
    base = BaseWeights("nobody/tiny", "a" * 40, checksum(file))
    monkeypatch.setattr(hub, "BUNDLED", tmp_path / "hub")
    monkeypatch.setattr(hub, "_download", lambda hub_id, revision: file)
    assert hub.cached(base) is None
    hub.copy_into(tmp_path / "hub", base)
    file.unlink()
    assert hub.fetch(base)["w"].tolist() == [0, 1, 2]
    assert hub.pin("nobody/tiny") == base
