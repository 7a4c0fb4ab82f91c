"""Labels, a teacher's output and outlines, as the loss gets them."""

import numpy as np
import pytest
import shapely
import torch
from affine import Affine

from landtrace.raster.grid import Box, Grid
from landtrace.vector.io.area import burn
from landtrace.vector.io.read import Polygons
from landtrace_training.data.cache import (
    EMPTY,
    IGNORED,
    OFF_OUTLINE,
    ON_OUTLINE,
    OUTLINE_UNKNOWN,
)
from landtrace_training.data.outlines import OutlineLabeller
from landtrace_training.data.sampling import Batch
from landtrace_training.data.targets import make_targets, one_hot
from landtrace_training.losses import marginalised, segmentation_loss
from landtrace_training.recipe import OptimiserTable

ADVICE = [0.2, 0.2, 0.6]


@pytest.mark.parametrize(
    ("label", "water_labelled", "distil", "expected"),
    [
        (IGNORED, True, 0, ADVICE),
        (0, True, 0, [1, 0, 0]),
        (0, True, 1, [0.6, 0.1, 0.3]),
        (0, False, 0, [0.25, 0, 0.75]),
        (1, False, 0, [0, 1, 0]),
        (EMPTY, True, 1, [0, 0, 0]),
    ],
)
def test_a_teacher_fills_what_the_labels_leave_open(label, water_labelled, distil, expected):
    batch = Batch(
        pixels=torch.zeros(1, 1, 1, 3),
        labels=torch.tensor([[[label]]], dtype=torch.uint8),
        outline=torch.zeros(1, 1, 1, dtype=torch.uint8),
        teacher=(torch.tensor(ADVICE) * 255).round().byte().view(1, 1, 1, 3),
        unlabelled=torch.tensor([[False, False, not water_labelled]]),
    )
    targets = make_targets(batch, background=0, distil=distil)
    assert targets.classes.flatten().tolist() == pytest.approx(expected, abs=1e-6)


def test_background_says_nothing_of_a_class_that_it_may_hide():
    truth = one_hot(torch.zeros(1, 8, 8, dtype=torch.uint8), 3)
    hidden = torch.tensor([False, False, True])[None, :, None, None].expand(1, 3, 8, 8)

    def loss(seen):
        logits = 20 * one_hot(torch.full((1, 8, 8), seen), 3)
        return segmentation_loss(*marginalised(logits, truth, hidden, 0), OptimiserTable(dice=1))

    assert loss(0) == pytest.approx(0, abs=1e-5) == loss(2)
    assert loss(1) > 10


@pytest.mark.parametrize("footprints", ["given", "none", "of another place"])
def test_party_walls_come_from_footprints_and_are_unknown_in_a_mask(footprints):
    box = Box(0, 0, 40, 80)
    pair = np.array([shapely.box(10, 10, 30, 30), shapely.box(30, 10, 50, 30)])
    given = {"given": pair, "none": pair[:0], "of another place": [shapely.box(40, 0, 80, 20)]}
    polygons = Polygons("footprints", np.array(given[footprints], object), None)
    labeller = OutlineLabeller(1, [polygons], Grid(40, 80, Affine.identity(), None))
    row = labeller.label(burn(pair, box).astype(np.uint8), box)[25]
    walls = [9, 10, 29, 30, 49, 50] if footprints == "given" else [9, 10, 49, 50]
    assert np.flatnonzero(row == ON_OUTLINE).tolist() == walls
    assert (row[5], row[20]) == (
        OFF_OUTLINE,
        OFF_OUTLINE if footprints == "given" else OUTLINE_UNKNOWN,
    )
