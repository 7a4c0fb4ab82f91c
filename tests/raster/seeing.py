"""What a model is shown of a raster, without running it."""

from functools import cache

import numpy as np

from landtrace.models.open import read_card
from landtrace.options import ReadOptions
from landtrace.raster.grid import Box
from landtrace.raster.scene import Scene
from landtrace.synthetic import draw_town


@cache
def _town():
    return draw_town(Box(256, 256, 768, 768))[0]


def town_pixels(times=1):
    """A synthetic photograph, `times` 512 pixels a side."""
    return np.tile(_town(), (1, times, times))


def seen(path, card=None, block=4096, training=False, **options):
    """The pixels and the valid ones, read in blocks of this size."""
    card = card or read_card("msnet")
    with Scene([path], ReadOptions(**options), card, training=training) as scene:
        pixels = np.empty((len(card.bands), *scene.grid.box.shape), np.float32)
        valid = np.ones(scene.grid.box.shape, bool)
        for box in scene.grid.box.split(block, block):
            pixels[:, *box.slices], shown = scene.imagery.read(box)
            assert np.array_equal(shown, scene.imagery.valid(box))
            valid[box.slices] = True if shown is None else shown
    return pixels, valid
