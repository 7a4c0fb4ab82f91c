"""How sure each change is, and the reason for it in words. All areas are square metres."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from landtrace.register.changes import Changes, Floats
from landtrace.register.evidence import log_odds, mean_log_odds
from landtrace.vector.io.read import Polygons
from landtrace.vector.parallel import in_parts

HALF = 15
"""The strength, in log-odds times metres, that scores 0.5."""
LARGEST = 150
"""A larger change is no surer."""
USUAL_CONFIDENCE = 0.85
"""Stands in where neither probabilities nor the found buildings' confidence are known."""
BESIDE_METRES = 1
LOSS_WEIGHT = 0.4
"""A network's log-odds for bare ground are much larger than those for a roof."""
CHANGED_WEIGHT = 0.5
"""A part of a roof is more often mapped wrongly than a whole one."""


@dataclass(frozen=True)
class Ranking:
    """A value for each row of the changes. `status` overrules theirs."""

    status: NDArray[Any]
    score: Floats
    reason: list[str]
    gained: Floats
    lost: Floats

    @property
    def order(self) -> NDArray[np.intp]:
        """The rows, best first; of equal scores, the larger change."""
        return np.lexsort((-(self.gained + self.lost).round(), -self.score))


def rank(
    changes: Changes,
    found: Polygons,
    register: Polygons,
    confidence: Floats,
    probabilities: str | Path | None,
    least_area: float,
) -> Ranking:
    """A change's strength is its mean log-odds times the root of its area.

    `confidence` is that of each row's found building, or NaN. A building on record is not missing
    if it is smaller than `least_area`, or if the `probabilities` show it.
    """
    status = changes.status.astype(object)
    status[(status == "missing") & (changes.area < least_area)] = "unchanged"
    gains, losses = _differences(changes, status, register)
    gained = shapely.area(gains)
    lost = shapely.area(losses)
    gain_odds = log_odds(np.nan_to_num(confidence, nan=USUAL_CONFIDENCE))
    loss_odds = _usual_loss_odds(changes, status, losses, found)
    if probabilities:
        rows = np.flatnonzero(status != "unchanged")
        parts = Polygons(register.name, np.append(gains[rows], losses[rows]), register.crs)
        on_gains, on_losses = mean_log_odds(probabilities, parts).reshape(2, -1)
        gain_odds[rows] = np.where(np.isnan(on_gains), gain_odds[rows], on_gains)
        loss_odds[rows] = np.where(np.isnan(on_losses), loss_odds[rows], -on_losses)
        seen = (status == "missing") & (loss_odds < 0)
        status[seen] = "unchanged"
        lost[seen] = 0
    loss_odds *= LOSS_WEIGHT
    strength = np.maximum(
        gain_odds * np.sqrt(gained.clip(max=LARGEST)), loss_odds * np.sqrt(lost.clip(max=LARGEST))
    ).clip(min=0)
    strength[status == "changed"] *= CHANGED_WEIGHT
    score = (strength / (strength + HALF)).clip(min=0.001) * (status != "unchanged")
    facts = (status, changes.found >= 0, changes.area, gained, lost)
    reasons = list(map(partial(_reason, least_area), *(fact.tolist() for fact in facts)))
    return Ranking(status, score.round(3), reasons, gained, lost)


def _differences(
    changes: Changes, status: NDArray[Any], register: Polygons
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The ground that each row's building gains, and that it loses."""
    nothing = shapely.Polygon()
    old = np.append(register.geometries, nothing)[changes.register]
    gains = np.where(status == "new", changes.proposed, nothing)
    losses = np.where(status == "missing", old, nothing)
    changed = status == "changed"
    gains[changed] = in_parts(shapely.difference, changes.proposed[changed], old[changed])
    losses[changed] = in_parts(shapely.difference, old[changed], changes.proposed[changed])
    return gains, losses


def _usual_loss_odds(
    changes: Changes, status: NDArray[Any], losses: NDArray[Any], found: Polygons
) -> Floats:
    """With no probabilities. A missing building beside a found one is often a part of its roof."""
    odds = log_odds(np.full(len(status), USUAL_CONFIDENCE))
    missing = np.flatnonzero(status == "missing")
    beside = shapely.STRtree(losses[missing]).query(found.geometries, "dwithin", BESIDE_METRES)[1]
    odds[missing] *= 2 * (1 - changes.overlap[missing])
    odds[missing[np.unique(beside)]] /= 2
    return odds


def _reason(
    least_area: float, status: str, found: bool, area: float, gained: float, lost: float
) -> str:
    if status == "new":
        return f"A building of {gained:,.0f} m² was found where none is on record."
    if status == "missing":
        return f"No building was found on the {area:,.0f} m² on record."
    if status == "changed":
        parts = [
            f"{verb} {amount:,.0f} m²"
            for verb, amount in (("gained", gained), ("lost", lost))
            if amount >= 1
        ]
        change = " and ".join(parts) or "another size in the map"
        return f"Against the {area:,.0f} m² on record, the building has {change}."
    if found:
        return "Found as on record."
    if area < least_area:
        return "Not found, but too small to be called missing."
    return "It has no outline in the map, but the probabilities show a building."
