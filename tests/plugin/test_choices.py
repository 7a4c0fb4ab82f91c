"""A choice is given by its word, or by the number that `qgis_process help` lists."""

import numpy as np
import pytest
import shapely

from tests.scenes import features, write


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["pixel", 1])
def test_a_choice_is_a_word_or_its_number(shape, qgis, tmp_path):
    rows, cols = np.indices((60, 60))
    raster = write(tmp_path / "a.tif", (abs(rows - 30) + abs(cols - 30) < 20).astype(np.uint8))
    output = tmp_path / "a.gpkg"
    qgis.run("vectorise", INPUT=raster, CLASSES="1=building", SHAPE=shape, OUTPUT=output)
    (outline,) = features(output)[0]
    assert shapely.get_num_coordinates(outline) > 150  # every step of the diamond's stairs
