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


@pytest.mark.parametrize("name", [path.stem for path in sorted(SKETCHES.glob("*.toml"))])
def test_each_sketch_labels_something(name):
    sketch = read_sketch(name)
    assert sketch.keys() <= {"width", "rest", "chips", "water", "land", "unknown", "strokes"}
    assert (sketched_mask(sketch, np.zeros((3, 200, 200), np.uint8)) == 0).any()
