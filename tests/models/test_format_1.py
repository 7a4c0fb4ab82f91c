"""Files of model format 1 open, and give what they gave.

Those in format1/ were written by the release that had that format. Beside each model are the logits
that this release computed from `PIXELS`, at every sixteenth pixel.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from landtrace.models.file import load_model, save_model
from landtrace_training.recipe import load_recipe

FOLDER = Path(__file__).parent / "format1"
PIXELS = (torch.arange(3 * 288 * 256) * 0.37).sin().view(1, 3, 288, 256)
PIXELS = PIXELS * torch.linspace(0.2, 2, 256)


@pytest.mark.parametrize("name", ["msnet", "mfpinet"])
@torch.no_grad()
def test_a_model_keeps_its_function_also_when_it_is_saved_again(name, tmp_path):
    model = load_model(FOLDER / f"{name}.safetensors")
    save_model(model, tmp_path / "again.safetensors")
    for network in (model.network, load_model(tmp_path / "again.safetensors").network):
        logits = network(PIXELS)[0, :, ::16, ::16]
        np.testing.assert_allclose(logits, np.load(FOLDER / f"{name}.npy"), atol=2e-4)


def test_a_recipe_with_every_key_opens_whole():
    recipe = load_recipe(FOLDER / "every-key.toml")
    assert (recipe.model.blend, recipe.model.lean) == (0.25, {"water": 0.5})
    assert (recipe.augmentation.roofs, recipe.augmentation.jpeg) == (0.3, 0.5)
    assert (recipe.optimiser.distil, recipe.sampling.places["north*"]) == (2, 0.5)
