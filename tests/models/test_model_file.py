import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import landtrace
from landtrace.models.card import STARTERS, model_path
from landtrace.models.file import load_model
from tests.scenes import names_in


def altered(path, weights=None, **changes):
    with safe_open(model_path("msnet"), "pt") as file:
        card = json.loads(file.metadata()["landtrace"]) | changes
    save_file(
        load_file(model_path("msnet")) | (weights or {}), path, {"landtrace": json.dumps(card)}
    )
    return path


def test_starters_are_small_and_credit_their_data():
    assert sum(model_path(name).stat().st_size for name in STARTERS) <= 24_000_000
    for name in STARTERS:
        card = landtrace.info(name)
        assert [(c.id, c.name) for c in card.classes] == [
            (0, "background"),
            (1, "building"),
            (2, "water"),
        ]
        assert any("OpenStreetMap" in credit for credit in card.credits)


@pytest.mark.parametrize("starter", ["mfpinet", "dino"])
def test_a_frozen_encoder_is_named_and_not_stored(starter):
    base = landtrace.info(starter).base
    assert (len(base.revision), len(base.sha256)) == (40, 64)
    assert not [name for name in load_file(model_path(starter)) if name.endswith("qkv.weight")]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 99}, "newer format version 99.*Upgrade"),
        ({"network": "alexnet"}, "unknown network"),
        ({"settings": {"width": 1.0}}, "damaged"),
        ({"settings": {"width": 0.5, "compact": True, "efa": False}}, "do not fit its card"),
        ({"settings": {"depth": 3}}, "damaged"),
        ({"std": [0, 0, 0]}, "positive deviation"),
        ({"tile_size": 10**6}, "tile size"),
        ({"classes": []}, "two or more classes"),
        ({"weights": {"head.bias": torch.full([4], torch.nan)}}, "not finite"),
    ],
)
def test_a_model_that_is_not_sound_is_refused(changes, message, tmp_path):
    with pytest.raises(landtrace.InputError, match=message):
        load_model(altered(tmp_path / "model.safetensors", **changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"settings": {"width": 300}},
        {"settings": {"width": 1e9}},
        {"network": "mfpinet", "settings": {"encoder": "swin_t", "widths": [30_000] * 5}},
    ],
)
def test_an_absurd_network_is_refused_before_its_memory_is_touched(changes, tmp_path, monkeypatch):
    filled, fill = [0], torch.nn.init.kaiming_uniform_
    monkeypatch.setattr(
        torch.nn.init, "kaiming_uniform_", lambda t, **k: filled.append(t.numel()) or fill(t, **k)
    )
    with pytest.raises(landtrace.InputError, match="damaged"):
        load_model(altered(tmp_path / "model.safetensors", **changes))
    assert sum(filled) < 10e6


@pytest.mark.parametrize(
    "content", [b"", b"not a model", model_path("msnet").read_bytes()[:-1000]], ids=len
)
def test_a_damaged_file_is_refused_and_leaves_nothing(content, town, tmp_path):
    (tmp_path / "bad.safetensors").write_bytes(content)
    with pytest.raises(landtrace.InputError, match=r"bad\.safetensors is damaged"):
        landtrace.segment(town[0], tmp_path / "map.tif", model=tmp_path / "bad.safetensors")
    assert names_in(tmp_path) == ["bad.safetensors"]


def test_offline_and_without_base_weights_the_message_says_what_to_do(town, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    without_a_bundles_weights = (
        "from landtrace.cli.main import main; from landtrace.models import hub;"
        " hub.BUNDLED = None; main()"
    )
    arguments = ["segment", town[0], "-o", tmp_path / "map.tif", "--model", "mfpinet"]
    command = [sys.executable, "-c", without_a_bundles_weights, *arguments]
    run = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert run.returncode == 1
    assert "could not be downloaded" in run.stderr and "MSNet" in run.stderr
    assert "Traceback" not in run.stderr
    assert not [name for name in names_in(tmp_path) if "map" in name]


def test_a_model_that_changes_on_disk_is_loaded_again(town, tmp_path):
    model = shutil.copy(model_path("msnet"), tmp_path / "model.safetensors")
    assert landtrace.segment(town[0], tmp_path / "map.tif", model=model).pixels["background"] > 0
    altered(model, {"head.bias": torch.tensor([0.0, 0.0, 1000.0, 0.0])})
    assert landtrace.segment(town[0], tmp_path / "map.tif", model=model).pixels["background"] == 0
