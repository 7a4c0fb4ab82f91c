"""What a mapping job knows of the ground round a building, for drawing its polygon."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from landtrace.inference.plan import Plan
from landtrace.inference.store import BlockStore
from landtrace.raster.grid import Box
from landtrace.raster.scene import Scene
from landtrace.vector.regularise.evidence import Evidence

CACHED_BLOCKS = 6


def evidence_of(scene: Scene, plan: Plan, store: BlockStore, outline: bool) -> Evidence:
    """The scene's own pixels, and the network's output as the stored blocks have it."""

    @lru_cache(CACHED_BLOCKS)
    def stored(block: Box) -> NDArray[np.uint8] | None:
        found = store.load(block)
        return found.raster("evidence") if found.record["counts"].any() else None

    def network(box: Box) -> NDArray[np.uint8]:
        planes = np.zeros((1 + int(outline), *box.shape), np.uint8)
        for block in _blocks_under(box, plan):
            if store.has(block) and (values := stored(block)) is not None:
                part = block.clipped(box)
                planes[:, *part.within(box)] = values[:, *part.within(block)]
        return planes

    def photo(box: Box) -> NDArray[Any]:
        return scene.imagery.read(box)[0]

    return Evidence(photo, network)


def _blocks_under(box: Box, plan: Plan) -> list[Box]:
    window = plan.window
    side = plan.block_size
    cells = box.clipped(window).relative_to(window).aligned(side, side).split(side, side)
    origin = Box(-window.top, -window.left, 0, 0)
    return [cell.relative_to(origin).clipped(window) for cell in cells]
