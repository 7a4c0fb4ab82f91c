"""Three houses and a pond, at 0.5 m."""

import numpy as np
import shapely

from tests.scenes import on_map


def plot(left, top, width, height):
    """A rectangle of the village's pixels, on the map."""
    return on_map(shapely.box(left, top, left + width, top + height))


HOUSES = [plot(20, 20, 40, 30), plot(150, 30, 40, 30), plot(40, 100, 30, 30)]
POND = plot(150, 150, 70, 50)
VILLAGE = np.zeros((256, 256), np.uint8)
VILLAGE[20:50, 20:60] = VILLAGE[30:60, 150:190] = VILLAGE[100:130, 40:70] = 1
VILLAGE[150:200, 150:220] = 2
