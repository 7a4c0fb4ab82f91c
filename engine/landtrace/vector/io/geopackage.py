"""Sharing a GeoPackage with the user's own layers."""

import hashlib
import marshal
import re
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from landtrace.core.staging import ProtectedOutputError
from landtrace.errors import InputError, LandtraceError
from landtrace.vector.io.record import EDITED, edited

_STYLE_TABLE = """
CREATE TABLE IF NOT EXISTS layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30),
    update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
)"""
RESERVED_PREFIXES = ("gpkg", "rtree_", "sqlite_", "layer_styles")
ROWS = 4096
"""How many rows are hashed at a time. Changing it changes every layer's checksum."""
ATTEMPTS = 3
STEP_PAGES = 12
"""Fewer than the smallest GeoPackage has, so that no backup ends in its first step."""
WAIT_SECONDS = 30


class _ChangedError(sqlite3.OperationalError):
    """Another program wrote to the GeoPackage after it was copied."""


def is_geopackage(path: Path) -> bool:
    """Whether the file is an SQLite database, and so may hold layers to keep."""
    if not path.is_file():
        return False
    # Not by reading its header: closing a file drops all of this process's locks on it.
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            return bool(database.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB


def check_names(layers: Iterable[str]) -> None:
    for layer in layers:
        if layer.casefold().startswith(RESERVED_PREFIXES):
            raise InputError(f"A GeoPackage cannot have a layer named {layer!r}. Rename the class.")


def seal(path: Path, layer: str, holds_edits: bool) -> None:
    """Mark a layer as Landtrace's, with a checksum of all that is in it, or else as edited."""
    with closing(sqlite3.connect(path)) as database, database:
        checksum = EDITED if holds_edits else _checksum(database, layer)
        database.execute(
            "UPDATE gpkg_contents SET description = ? WHERE table_name = ? COLLATE NOCASE",
            [f"{_mark(layer)}, checksum {checksum}", layer],
        )


def check_layers(
    path: Path, layers: Iterable[str], overwrite: bool, copy: Path | None = None
) -> None:
    """Refuse to write `layers` if that would replace the user's work. A `copy` may stand in."""
    try:
        with closing(sqlite3.connect(copy or path, timeout=WAIT_SECONDS)) as database:
            tables = database.execute(
                "SELECT name, description FROM sqlite_master"
                " LEFT JOIN gpkg_contents ON name = table_name COLLATE NOCASE"
            ).fetchall()
            replaced = {layer.casefold() for layer in layers}
            for name, description in tables:
                if name.casefold() in replaced:
                    _check_layer(database, path, name, description or "", overwrite)
    except sqlite3.Error as error:
        raise unusable(path, error) from error


def unusable(path: Path, cause: object) -> ProtectedOutputError:
    return ProtectedOutputError(
        f"{path} exists and cannot be used as a GeoPackage ({cause}). Choose another name."
    )


def _check_layer(
    database: sqlite3.Connection, path: Path, layer: str, description: str, overwrite: bool
) -> None:
    own = re.fullmatch(rf"{re.escape(_mark(layer))}(?:, checksum (\w+))?", description, re.I)
    if own and own[1]:
        if own[1] != _checksum(database, layer):
            raise edited(f"The layer {layer!r} in {path}")
    elif own and _changed_after_styling(database, layer):
        raise edited(f"The layer {layer!r} in {path}")
    elif not overwrite:
        whose = "an earlier Landtrace wrote, and that you may have edited"
        raise ProtectedOutputError(
            f"{path} already has a layer {layer!r} that"
            f" {whose if own else 'Landtrace did not write'}. Rename that layer, choose another"
            " file, or give --overwrite to replace it."
        )


def _mark(layer: str) -> str:
    """It holds the name, so a renamed layer is the user's."""
    return f"{layer}: written by Landtrace"


def _checksum(database: sqlite3.Connection, layer: str) -> str:
    """Of a layer's CRS, fields and rows."""
    digest = hashlib.sha256()
    table = '"' + layer.replace('"', '""') + '"'
    queries = [
        ("SELECT srs_id FROM gpkg_geometry_columns WHERE table_name = ? COLLATE NOCASE", [layer]),
        ("SELECT name, type FROM pragma_table_info(?)", [layer]),
        (f"SELECT * FROM {table} ORDER BY rowid", []),  # nosec B608
    ]
    database.text_factory = bytes
    for query, parameters in queries:
        cursor = database.execute(query, parameters)
        while rows := cursor.fetchmany(ROWS):
            digest.update(marshal.dumps(rows, 2))  # later formats depend on objects' identity
    database.text_factory = str
    return digest.hexdigest()[:32]


def _changed_after_styling(database: sqlite3.Connection, layer: str) -> bool:
    """Landtrace 0.1.0 left no checksum, but GDAL dates each edit, and the style came last."""
    if not database.execute("SELECT 1 FROM pragma_table_info('layer_styles')").fetchone():
        return False
    later = database.execute(
        "SELECT 1 FROM gpkg_contents JOIN layer_styles ON table_name = f_table_name"
        " WHERE table_name = ? AND styleName = 'Landtrace' AND last_change > update_time",
        [layer],
    )
    return later.fetchone() is not None


def update(path: Path, draft: Path, write: Callable[[Path], None]) -> None:
    """Apply `write` to a copy of a GeoPackage, then copy that back in one transaction.

    Unlike renaming a file over it, this is safe while QGIS has the GeoPackage open. If another
    program writes to it meanwhile, the update starts again from a new copy.
    """
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _update_once(path, draft, write)
            return
        except sqlite3.Error as error:
            if attempt == ATTEMPTS or not isinstance(error, _ChangedError):
                raise LandtraceError(f"Cannot update {path}: {error}. It is as it was.") from error


def _update_once(path: Path, draft: Path, write: Callable[[Path], None]) -> None:
    """The check for others' commits is made under the lock that the copying back then holds."""
    draft.unlink(missing_ok=True)
    with (
        closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as original,
        closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as reader,
    ):
        wal = original.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        watcher = reader if wal else original
        version = watcher.execute("PRAGMA data_version").fetchall()

        def verify() -> None:
            if watcher.execute("PRAGMA data_version").fetchall() != version:
                raise _ChangedError("another program keeps changing it")

        def after_step(status: int, remaining: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise sqlite3.OperationalError("another program keeps it locked")
            if wal and status != sqlite3.SQLITE_DONE and total - remaining <= STEP_PAGES:
                verify()

        with closing(sqlite3.connect(draft)) as copy:
            original.backup(copy)
        write(draft)
        if not wal:  # in this mode the lock outlives the transaction
            original.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
            verify()
        # With a write-ahead log, a backup locks out writers, but not readers, from its first step.
        with closing(sqlite3.connect(draft)) as copy:
            copy.backup(original, pages=STEP_PAGES, progress=after_step)


def set_style(path: Path, layer: str, geometry_name: str, qml: str) -> None:
    """Store a layer's style. It is the default unless the user has saved one of their own."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(_STYLE_TABLE)
        database.execute(
            "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id)"
            " VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
        )
        database.execute(
            "DELETE FROM layer_styles WHERE f_table_name = ? AND styleName = 'Landtrace'", [layer]
        )
        database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name,"
            " f_geometry_column, styleName, styleQML, useAsDefault) VALUES ('', '', :layer, :geom,"
            " 'Landtrace', :qml, NOT EXISTS (SELECT 1 FROM layer_styles WHERE f_table_name = :layer"
            " AND useAsDefault))",
            {"layer": layer, "geom": geometry_name, "qml": qml},
        )
