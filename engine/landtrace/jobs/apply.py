"""`apply`: a copy of the register, with the changes that a review has accepted."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rasterio.crs import CRS

from landtrace.core.files import has_content
from landtrace.core.progress import Progress, silent
from landtrace.core.staging import Staging
from landtrace.errors import InputError
from landtrace.jobs.verb import verb
from landtrace.options import OutputOptions
from landtrace.raster.source import gdal_settings
from landtrace.register.buildings import BUILDINGS, read_buildings
from landtrace.register.change_list import ChangeList
from landtrace.register.ground import check_listed
from landtrace.register.update import ACTIONS, plan_update
from landtrace.register.updated import (
    LOG_CLASSES,
    REGISTER_CLASSES,
    update_log,
    updated_register,
)
from landtrace.style import CHANGE_LIST_FIELDS
from landtrace.vector.io.layers import WrittenLayer
from landtrace.vector.io.read import LOG_LAYER, choose_layer, layer_types
from landtrace.vector.io.stored import read_stored
from landtrace.vector.io.write import VectorFile

log = logging.getLogger(__name__)

MAX_WARNINGS = 10


@dataclass(frozen=True)
class Update:
    """The register's layer and the log's, and how many accepted changes came to each action."""

    layers: list[WrittenLayer]
    counts: dict[str, int]

    def summary(self) -> str:
        counts = dict(self.counts)
        conflicts = counts.pop("conflict")
        done = ", ".join(f"{count:,} {action}" for action, count in counts.items())
        left = f"; {conflicts:,} in conflict and not applied" if conflicts else ""
        return f"{self.layers[0].path}: {done}{left}. The layer {LOG_LAYER} lists them."


@verb(OutputOptions)
def apply(
    changes: str | Path,
    register: str | Path,
    output: str | Path,
    *,
    progress: Progress = silent,
    **options: Any,
) -> Update:
    """Write a copy of a register with the accepted changes, and a log of them.

    A change to a building that has been altered since the comparison is logged, not applied.

    Args:
        changes: A change list of `compare`'s, as `FILE[:LAYER]`, with decisions in it.
        register: The buildings on record, as `FILE[:LAYER]`. It is only read.
        output: The `.gpkg` to write. The register is its first layer, and the log its second.
        progress: Called with a stage's name and the fraction of it that is done.

    Returns:
        The layers that were written, and how many changes came to each action.

    Raises:
        InputError: The list is not of this register, a file cannot be used, or the output would
            replace your work.
        LandtraceError: The job failed, for instance on a full disk.

    Example:
        >>> import landtrace
        >>> truth = landtrace.demo("town").truth
        >>> _ = landtrace.vectorise(truth, "register.gpkg", classes={1: "building"})
        >>> _ = landtrace.compare("town/polygons.gpkg", "register.gpkg", "changes.gpkg")
        >>> landtrace.apply("changes.gpkg", "register.gpkg", "updated.gpkg").counts["added"]
        0
    """
    settings = OutputOptions(**options)
    output = Path(output)
    if output.suffix.lower() != ".gpkg":
        raise InputError(f"The output {output} is written as a GeoPackage. End its name in .gpkg.")
    list_path, list_layer = choose_layer(changes, ["changes"])
    path, layer = choose_layer(register, BUILDINGS)
    with gdal_settings(), Staging([list_path, path], settings.overwrite) as staging:
        listed = ChangeList.read(read_stored(list_path, list_layer))
        if lacking := [n for n in CHANGE_LIST_FIELDS if n not in listed.fields.column_names]:
            raise InputError(
                f"{changes} has no field {lacking[0]}, so it is not a change list that can be"
                " applied. Make one with compare, and review that."
            )
        buildings = read_buildings(register)
        stored = read_stored(path, layer)
        crs = CRS.from_user_input(stored.crs) if stored.crs else None
        file = VectorFile(output, [layer, LOG_LAYER], crs, staging)
        _check_alone(output, layer)
        check_listed(listed, buildings)
        progress("Applying", 0.4)
        steps = plan_update(listed, buildings, stored)
        progress("Applying", 0.7)
        suffix = Path(list_path).suffix.lower()
        file.write(
            [
                updated_register(layer, stored, listed, steps, suffix),
                update_log(stored, buildings, listed, steps),
            ]
        )
    if not steps:
        log.warning("No change in %s is accepted, so the register is copied as it is.", changes)
    conflicts = [step for step in steps if step.action == "conflict"]
    for step in conflicts[:MAX_WARNINGS]:
        assert listed.shapes.ids is not None
        log.warning("Change %d is not applied. %s", listed.shapes.ids[step.change], step.note)
    counts = Counter(step.action for step in steps)
    features = len(stored.ids) + counts["added"] - counts["removed"]
    return Update(
        [
            WrittenLayer(output, layer, REGISTER_CLASSES, features),
            WrittenLayer(output, LOG_LAYER, LOG_CLASSES, len(steps)),
        ],
        {action: counts[action] for action in ACTIONS},
    )


def _check_alone(output: Path, layer: str) -> None:
    """Programs that open a file's first layer must get the register."""
    held = layer_types(output) if has_content(output) else {}
    if others := [name for name in held if name not in (layer, LOG_LAYER)]:
        raise InputError(
            f"{output} has the layer {others[0]!r}, and the register must be its first. Choose a"
            " file of its own."
        )
