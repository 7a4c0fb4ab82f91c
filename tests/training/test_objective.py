import pytest
import torch

from landtrace_training.data.cache import EMPTY
from landtrace_training.data.targets import one_hot
from landtrace_training.losses import segmentation_loss
from landtrace_training.recipe import OptimiserTable

LABELS = torch.zeros(2, 100, 100, dtype=torch.uint8)
LABELS[0, :80], LABELS[1, :20, :20] = 1, 1  # a lake, and a pond


def dice_loss(found, labels=LABELS, **weights):
    logits, truth = 20 * one_hot(found, 2), one_hot(labels, 2)
    with_it, without = (
        segmentation_loss(logits, truth, OptimiserTable(**w)) for w in (weights, {})
    )
    return float(with_it - without)


def missing(crop):
    found = LABELS.clone()
    found[crop, :20, :20] = 0
    return found


def test_a_missed_pond_costs_more_than_as_much_of_a_lake_only_by_crop():
    assert dice_loss(missing(1), dice=1) == pytest.approx(dice_loss(missing(0), dice=1), abs=1e-5)
    assert dice_loss(missing(1), crop_dice=1) > 5 * dice_loss(missing(0), crop_dice=1) > 0


def test_unlabelled_crops_cost_nothing():
    labels = LABELS.clone()
    labels[1] = EMPTY
    assert dice_loss(missing(1), labels, dice=1, crop_dice=1) == pytest.approx(0, abs=1e-5)
