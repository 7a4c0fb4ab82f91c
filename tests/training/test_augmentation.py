import pytest
import torch

from landtrace.raster.grid import Box
from landtrace.synthetic import draw_town
from landtrace_training.data.augmentation import augment
from landtrace_training.data.cache import EMPTY
from landtrace_training.data.targets import one_hot
from landtrace_training.recipe import AugmentationTable, load_recipe
from tests.scenes import blobs

KEYS = ["background", "building", "water"]
STILL = {"flips": False, "turns": False}


@pytest.fixture(scope="module")
def crops():
    """Nine crops of the synthetic town, and one of nothing but water."""
    pixels, labels = (torch.from_numpy(a) for a in draw_town(Box(0, 0, 480, 480), 3))
    pixels = pixels.unfold(1, 160, 160).unfold(2, 160, 160).flatten(1, 2).transpose(0, 1) / 255
    labels = labels.unfold(0, 160, 160).unfold(1, 160, 160).flatten(0, 1)
    lake = torch.tensor([0.1, 0.15, 0.2])[:, None, None].expand_as(pixels[:1])
    return torch.cat([pixels, lake]), torch.cat([labels, torch.full_like(labels[:1], 2)])


def augmented(pixels, labels, *settings):
    return augment(pixels, labels, one_hot(labels, 3), *settings)[:2]


def changed(crops, **chances):
    torch.manual_seed(0)
    return augmented(*crops, 160, AugmentationTable(**STILL, **chances), KEYS)


@pytest.mark.parametrize(("warp", "agreement"), [(0.0, 1.0), (1.0, 0.97)])
def test_labels_move_with_their_pixels(warp, agreement):
    labels = torch.from_numpy(blobs((128, 128))).expand(16, -1, -1)
    pixels = torch.nn.functional.one_hot(labels.long()).permute(0, 3, 1, 2).float()
    torch.manual_seed(0)
    moved, truth = augmented(pixels, labels, 96, AugmentationTable(warp=warp))
    assert (moved.argmax(1) == truth)[truth != EMPTY].float().mean() >= agreement
    assert len(truth.unique(dim=0)) > 4


@pytest.mark.parametrize(
    "key", ["repaint", "seasons", "haze", "colour", "coarsen", "blur", "jpeg", "posterise"]
)
def test_a_change_of_looks_moves_nothing(key, crops):
    pixels, labels = changed(crops, **{key: 1.0})

    def error(shift):
        edges = (t.mean(1).diff(dim=2).diff(dim=1).abs() for t in (pixels, crops[0]))
        return -(next(edges).roll(shift, (1, 2)) * next(edges)).mean()

    assert torch.equal(labels, crops[1])
    assert 0.001 < (pixels - crops[0]).abs().mean() < 0.2
    assert min([(0, 0), (2, 0), (-2, 0), (0, 2), (0, -2)], key=error) == (0, 0)


def test_shade_leaves_the_ground_dark_and_faint_but_in_place(crops):
    pixels, labels = changed(crops, shade=1.0)
    before, after = (t[:9].mean(1).diff(dim=2).flatten() for t in (crops[0], pixels))
    assert torch.equal(labels, crops[1])
    assert pixels[:9].mean() < 0.8 * crops[0][:9].mean()
    assert after.std() < 0.7 * before.std()
    assert torch.cosine_similarity(before, after, dim=0) > 0.8


@pytest.mark.parametrize(("key", "value"), [("roofs", 1), ("silt", 2)])
def test_a_class_changes_its_colour_alone(key, value, crops):
    moved = (changed(crops, **{key: 1.0})[0] - crops[0]).abs().amax(1)
    own = crops[1] == value
    near = torch.nn.functional.max_pool2d(own.float(), 3, 1, 1) > 0
    assert moved[own].mean() > 0.02
    assert moved[~near].max() == 0


def test_only_wide_fields_turn_green():
    soil = torch.tensor([0.6, 0.5, 0.4])[:, None, None].expand(2, 3, 160, 160)
    labels = torch.zeros(2, 160, 160, dtype=torch.uint8)
    labels[0, :20], labels[1, :140] = 1, 1
    pixels, _ = changed((soil, labels), fields=1.0)
    assert (pixels[0, :, 20:].argmax(0) == 1).all()
    assert torch.equal(pixels[0, :, :20], soil[0, :, :20])
    assert torch.equal(pixels[1], soil[1])


def lawns(colour=(0.3, 0.45, 0.25)):
    """A house stands in the first of every four, and a lake lies in the second."""
    pixels = torch.tensor(colour)[:, None, None].expand(32, 3, 160, 160)
    labels = torch.zeros(32, 160, 160, dtype=torch.uint8)
    labels[::4, 60:100, 60:100], labels[1::4, 60:100, 60:100] = 1, 2
    return pixels, labels


def test_silt_reaches_the_shore():
    pixels, labels = lawns()
    pixels = pixels.masked_fill(labels[:, None] == 2, 0.1)
    gained = (changed((pixels, labels), silt=1.0)[0] - pixels)[1::4].mean((0, 1))
    assert gained[80, 61] > 0.9 * gained[80, 70] > 0.05


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_any_bands_and_crop_sizes_will_do(bands):
    table = load_recipe("starter-teacher").augmentation
    pixels, labels = augmented(
        torch.rand(2, bands, 99, 99), torch.zeros(2, 99, 99).byte(), 67, table
    )
    assert (pixels.shape, labels.shape) == ((2, bands, 67, 67), (2, 67, 67))
    assert 0 <= pixels.min() < pixels.max() <= 1
