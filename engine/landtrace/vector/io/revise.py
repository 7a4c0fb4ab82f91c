"""Replacing a layer that the user has worked in, by one that takes that work over."""

from collections.abc import Callable, Collection
from pathlib import Path

from rasterio.crs import CRS

from landtrace.core.files import FileStamp, file_stamp, has_content
from landtrace.core.staging import Staging
from landtrace.errors import LandtraceError
from landtrace.vector.io import geopackage
from landtrace.vector.io.stored import StoredLayer, field_names, read_stored
from landtrace.vector.io.write import Layer, VectorFile

Revision = Callable[[StoredLayer | None], Layer]
"""Makes the new layer from the one that it replaces, if there is one."""


class RevisedFile(VectorFile):
    """The one way past the guard on edited layers, for a layer with all of the `marks` as fields.

    The earlier layer is read only as the new one is published, and again if it is saved
    meanwhile. Any other layer is guarded as usual.
    """

    PUBLISHES_LATE = True

    def __init__(
        self, path: Path, layer: str, crs: CRS | None, staging: Staging, marks: Collection[str]
    ) -> None:
        self._marks = set(marks)
        self._revision: Revision | None = None
        super().__init__(path, [layer], crs, staging)

    def revise(self, revision: Revision) -> None:
        self._revision = revision

    @property
    def _layer(self) -> str | None:
        return self._names[0] if self._driver == "GPKG" else None

    def _is_revisable(self, path: Path) -> bool:
        return has_content(path) and self._marks <= set(field_names(path, self._layer))

    def _check_package(self) -> None:
        if not self._is_revisable(self._final):
            super()._check_package()

    def _check_files(self) -> None:
        if not self._is_revisable(self._final):
            super()._check_files()

    def _update(self) -> bool:
        if self._shared:
            geopackage.update(self._final, self._draft, self._revise_copy)
            return True
        for _ in range(geopackage.ATTEMPTS):
            stamps = self._stamps()
            self._draft.unlink(missing_ok=True)
            self._write_revision(self._final, self._draft)
            if stamps == self._stamps():
                return False
        raise LandtraceError(
            f"Cannot update {self._final}: another program keeps changing it. It is as it was."
        )

    def _revise_copy(self, copy: Path) -> None:
        if not self._is_revisable(copy):
            geopackage.check_layers(self._final, self._names, self._overwrite, copy)
        self._write_revision(copy, copy)

    def _write_revision(self, source: Path, target: Path) -> None:
        assert self._revision is not None
        earlier = read_stored(source, self._layer) if self._is_revisable(source) else None
        self._write_layers(target, [self._revision(earlier)])

    def _stamps(self) -> list[FileStamp]:
        return [file_stamp(path) for path in self._files_of(self._final) if path.exists()]
