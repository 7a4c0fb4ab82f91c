"""The outlines that are proposed for the register. All lengths are ground metres."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.vector.io.read import repaired
from landtrace.vector.parallel import in_parts

SLIVER_METRES = 0.5
"""Half the width of the narrowest part that cutting may leave of a building."""
GAP_METRES = 0.05

Shapes = NDArray[Any]


def united(shapes: Shapes, owners: NDArray[np.int64], count: int) -> Shapes:
    """For each of `count` owners, the union of its shapes."""
    unions = np.full(count, shapely.Polygon(), object)
    unions[owners] = shapes
    order = owners.argsort(kind="stable")
    sizes = np.bincount(owners, minlength=count)
    ends = sizes.cumsum()
    for owner in np.flatnonzero(sizes > 1):
        unions[owner] = shapely.union_all(shapes[order[ends[owner] - sizes[owner] : ends[owner]]])
    return unions


def patched(old: Shapes, roofs: Shapes, differences: Shapes, tolerance: float) -> Shapes:
    """The `old` outlines, redrawn as the `roofs` are only round the `differences`.

    That suits a house whose roof runs on over its neighbours, or beyond the mapped ground.
    """
    reach = _grown(differences, 1.25 * tolerance + GAP_METRES)
    both = shapely.union(
        shapely.difference(old, reach), repaired(shapely.intersection(roofs, reach))
    )
    return _tidied(both, old)


def clear_of(proposed: Shapes, own: NDArray[np.int64], neighbours: Shapes) -> Shapes:
    """The outlines less what they cover of the `neighbours`, each but the one that is its `own`."""
    row, other = shapely.STRtree(neighbours).query(proposed, "intersects")
    foreign = other != own[row]
    cut = np.unique(row[foreign])
    beneath = united(neighbours[other[foreign]], row[foreign], len(proposed))[cut]
    cleared = proposed.copy()
    cleared[cut] = _tidied(in_parts(shapely.difference, proposed[cut], beneath), proposed[cut])
    return cleared


def _tidied(shapes: Shapes, otherwise: Shapes) -> Shapes:
    """Without hairline gaps and slivers; `otherwise` where that leaves nothing."""

    def tidy(shapes: Shapes) -> Shapes:
        core = _grown(_grown(shapes, GAP_METRES), -GAP_METRES - SLIVER_METRES)
        plain: Shapes = shapely.simplify(_grown(core, SLIVER_METRES), 0.01)
        return plain

    parts, owners = shapely.get_parts(in_parts(tidy, shapes), return_index=True)
    areas = shapely.area(parts)
    kept = areas > 0.1 * np.bincount(owners, areas, len(shapes))[owners]
    tidied = united(parts[kept], owners[kept], len(shapes))
    return np.where(shapely.is_empty(tidied), otherwise, tidied)


def _grown(shapes: Shapes, metres: float) -> Shapes:
    """Mitred corners can cross one another."""
    return repaired(shapely.buffer(shapes, metres, join_style="mitre"))
