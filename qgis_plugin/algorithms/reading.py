"""Running a job on raster layers, fetching the pixels of those that the engine cannot read."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..client import EngineError
from ..handover.rasters import RasterInput

Result = TypeVar("Result")


def with_rasters(
    rasters: Sequence[RasterInput],
    fetch: Callable[[RasterInput], str],
    job: Callable[[list[str]], Result],
) -> Result:
    """Call `job` with the rasters' locations. Only the engine knows which formats it lacks."""
    locations = [raster.location or fetch(raster) for raster in rasters]
    while True:
        try:
            return job(locations)
        except EngineError as failure:
            unread = [
                n
                for n, r in enumerate(rasters)
                if r.location == locations[n] and locations[n] in str(failure)
            ]
            if failure.kind != "UnknownFormatError" or not unread:
                raise
            locations[unread[0]] = fetch(rasters[unread[0]])
