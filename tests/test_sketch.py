import numpy as np
import pytest

from tooling.sketch import SKETCHES, read_sketch, sketched_mask


def test_a_stroke_grows_to_its_ponds_shore_and_leaves_that_unknown():
    pixels = np.full((3, 200, 200), 120, np.uint8)
    pond = np.hypot(*np.mgrid[-100:100, -100:100]) < 26
    pixels[:, pond] = 30
    sketch = {"width": 100, "rest": "land", "strokes": ["10: 50 50,50 51"], "unknown": ["0 0,9 9"]}
    mask = sketched_mask(sketch, pixels)
    assert (mask[pond] == 2).mean() > 0.85 and not (mask[pond] == 0).any()
    assert not (mask[~pond] == 2).any()
    assert (mask[:18, :18] == 255).all() and (mask[140:] == 0).all()


def test_the_ends_of_a_long_pond_are_not_called_land():
    pixels = np.full((3, 200, 200), 120, np.uint8)
    pond = np.hypot(*np.mgrid[-100:100, -100:100] / np.array([9, 48])[:, None, None]) < 1
    pixels[:, pond] = 30
    mask = sketched_mask({"width": 200, "rest": "land", "strokes": ["10: 60 100,140 100"]}, pixels)
    assert not (mask[pond] == 0).any()


@pytest.mark.parametrize("name", [path.stem for path in sorted(SKETCHES.glob("*.toml"))])
def test_each_sketch_labels_something(name):
    sketch = read_sketch(name)
    shapes = {"water", "land", "unknown", "strokes", "lookalikes"}
    assert sketch.keys() <= {"width", "rest", "chips", *shapes}
    assert (sketched_mask(sketch, np.zeros((3, 200, 200), np.uint8)) == 0).any()
